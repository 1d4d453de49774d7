package txn

import (
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/minibroker/internal/coordinator/machine"
	"github.com/sluice/sluice/minibroker/internal/settings"
)

// Topic is where transactions are stored.
const Topic = "__transaction_state"

// MaxIDLength is the longest transactional ID that a record's key can hold.
const MaxIDLength = math.MaxInt16

// ErrNeedsID asks for the same request again, with a spare producer ID. It is not
// given one every time, because issuing one can mean a write to the disk.
var ErrNeedsID = errors.New("a new producer ID is needed")

const (
	// retryDelay is how soon the table looks whether what it wrote unasked was stored.
	retryDelay = 100 * time.Millisecond
	// Records that are written together must fit in one batch.
	enoughBytes = 256 << 10
)

// A Table is a machine.Machine.
type Table struct {
	settings *settings.Transactions
	entries  map[string]*entry
	waiting  []waiter // by deadline
}

// NewTable returns a table with no IDs.
func NewTable(s *settings.Transactions) *Table {
	return &Table{settings: s, entries: map[string]*entry{}}
}

func (t *Table) ids() []string { return slices.Sorted(maps.Keys(t.entries)) }

// Resume implements machine.Machine. It takes up the transactions that were being ended.
func (t *Table) Resume(step *machine.Step) {
	for _, id := range t.ids() {
		if e := t.entries[id]; e.isEnding() {
			step.Tasks = append(step.Tasks, e.markers(id))
		} else {
			step.WakeAt(t.deadline(e))
		}
	}
}

// TopicsChanged implements machine.Machine. A deleted partition just gets no marker.
func (*Table) TopicsChanged(*machine.Step) {}

// deadline returns when a transaction times out, or an idle ID expires.
func (t *Table) deadline(e *entry) time.Time {
	switch {
	case e.isEnding():
		return time.Time{}
	case e.state == ongoing:
		return time.UnixMilli(e.started).Add(e.timeout)
	}
	return time.UnixMilli(e.updated).Add(t.settings.IDExpiry)
}

// Tick implements machine.Machine.
func (t *Table) Tick(step *machine.Step) {
	t.release(step, func(w waiter) bool { return step.Due(w.deadline) })
	var expired []string
	size := 0
	for id, e := range t.entries {
		switch deadline := t.deadline(e); {
		case !e.marked && !step.Due(deadline):
			step.WakeAt(deadline)
			continue
		case size > enoughBytes:
			continue
		case e.marked:
			t.complete(step, id, e)
		case e.state == ongoing:
			t.fence(step, id, e)
		default:
			expired = append(expired, id)
			continue
		}
		last := step.Records[len(step.Records)-1]
		size += len(last.Key) + len(last.Value)
	}
	// Tombstones may take several batches, and so be stored in part. They go alone.
	if size == 0 {
		for _, id := range expired {
			step.Write(keyOf(id), nil)
		}
	}
	if len(step.Records) > 0 {
		step.WakeAt(step.Now.Add(retryDelay))
	}
}
