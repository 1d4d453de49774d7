package batch

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// An Abort says where one of a producer's aborted transactions starts.
type Abort = kmsg.FetchResponseTopicPartitionAbortedTransaction

// An AbortFilter finds the batches of aborted transactions in one fetched run of a
// partition. Brokers send those too, and only list where each transaction starts.
// The zero value finds none.
type AbortFilter struct {
	ahead []Abort        // by first offset
	open  map[int64]bool // producers that are inside an aborted transaction
}

// NewAbortFilter sorts aborts, and keeps it.
func NewAbortFilter(aborts []Abort) AbortFilter {
	if len(aborts) == 0 {
		return AbortFilter{}
	}
	slices.SortFunc(aborts, func(a, b Abort) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return AbortFilter{ahead: aborts, open: make(map[int64]bool)}
}

// Hides reports whether a batch is a control batch or was aborted. It must see every
// batch, in order.
func (f *AbortFilter) Hides(h *Header, records []byte) bool {
	for len(f.ahead) > 0 && f.ahead[0].FirstOffset <= h.LastOffset() {
		f.open[f.ahead[0].ProducerID], f.ahead = true, f.ahead[1:]
	}
	if !h.Attributes.Has(Control) {
		return h.Attributes.Has(Transactional) && f.open[h.ProducerID]
	}
	if marker, ok := ParseMarker(records); ok && !marker.Commit {
		delete(f.open, h.ProducerID)
	}
	return true
}
