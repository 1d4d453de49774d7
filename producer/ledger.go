package producer

import (
	"context"
	"slices"
	"sync"
	"unsafe"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/bufpool"
)

const (
	slotsPerPage = 32

	// What the bookkeeping costs the budget. Without it, tiny records or a slow
	// callback could hold many times BufferBytes.
	pageCost    = int(unsafe.Sizeof(page{}))
	receiptCost = int(unsafe.Sizeof(receipt{}) + unsafe.Sizeof(outcome{}) + unsafe.Sizeof(recordBatch{}))
)

// An ackChain holds a writer's OnAck hooks, in the order in which they run.
type ackChain []func(context.Context, client.Result)

// A slot says who is waiting for the results of some records in a row. A loop
// that sends with one context and one callback fills a slot per millisecond, not
// per record, which spares it a cache miss each time.
type slot struct {
	ctx        context.Context
	done       Callback
	acks       *ackChain
	millis     int64
	index, end int32 // of the records in their receipt
}

func (s *slot) wanted() bool { return s.done != nil || s.acks != nil }

// sameAs compares addresses, because == refuses functions and may panic on a context.
func (s *slot) sameAs(other *slot) bool {
	return s.millis == other.millis && s.acks == other.acks &&
		*(*unsafe.Pointer)(unsafe.Pointer(&s.done)) == *(*unsafe.Pointer)(unsafe.Pointer(&other.done)) &&
		*(*[2]unsafe.Pointer)(unsafe.Pointer(&s.ctx)) == *(*[2]unsafe.Pointer)(unsafe.Pointer(&other.ctx))
}

type page struct {
	used  int
	next  *page
	slots [slotsPerPage]slot
}

// A receipt is what outlives a batch's bytes: the slots of its records. The
// partition's lock guards it while the batch is open. After that only the
// callback goroutine touches it.
type receipt struct {
	topic       string
	partition   int32
	number      uint64
	count       int32 // records, with or without a slot
	first, last *page
	reported    int32 // records that have had their result
	cursor      int   // the next slot of first to report to
}

func (r *receipt) hasRoomFor(s *slot) bool {
	return !s.wanted() || r.last != nil && r.last.used < slotsPerPage
}

// add counts a record, for which the receipt must have room.
func (r *receipt) add(s *slot) {
	index := r.count
	if r.count++; !s.wanted() {
		return
	}
	p := r.last
	if p.used > 0 {
		if last := &p.slots[p.used-1]; last.end == index && last.sameAs(s) {
			last.end++
			return
		}
	}
	s.index, s.end = index, r.count
	p.slots[p.used] = *s
	p.used++
}

// A ledger knows which receipts are outstanding, so that Flush can wait for
// those that came before it while new ones keep coming.
type ledger struct {
	receipts bufpool.Values[receipt]
	pages    bufpool.Values[page]

	mu          sync.Mutex
	opened      uint64
	outstanding int
	barriers    []*barrier
	closed      bool
}

type barrier struct {
	lastNumber uint64
	remaining  int
	passed     chan struct{}
}

func (l *ledger) open(topic string, partition int32) (*receipt, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil, errClosed
	}
	l.opened++
	l.outstanding++
	r := l.receipts.Get()
	*r = receipt{topic: topic, partition: partition, number: l.opened}
	return r, nil
}

func (l *ledger) addPage(r *receipt) {
	p := l.pages.Get()
	if r.last == nil {
		r.first = p
	} else {
		r.last.next = p
	}
	r.last = p
}

func (l *ledger) dropFirstPage(r *receipt) {
	p := r.first
	r.first, r.cursor = p.next, 0
	clear(p.slots[:p.used])
	p.used, p.next = 0, nil
	l.pages.Put(p)
}

func (l *ledger) settle(r *receipt) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outstanding--
	l.barriers = slices.DeleteFunc(l.barriers, func(b *barrier) bool {
		if r.number <= b.lastNumber {
			b.remaining--
		}
		if b.remaining == 0 {
			close(b.passed)
		}
		return b.remaining == 0
	})
	l.receipts.Put(r)
}

// await returns once every receipt opened so far is settled.
func (l *ledger) await(ctx context.Context) error {
	l.mu.Lock()
	if l.outstanding == 0 {
		l.mu.Unlock()
		return nil
	}
	b := &barrier{lastNumber: l.opened, remaining: l.outstanding, passed: make(chan struct{})}
	l.barriers = append(l.barriers, b)
	l.mu.Unlock()

	select {
	case <-b.passed:
		return nil
	case <-ctx.Done():
		l.mu.Lock()
		defer l.mu.Unlock()
		l.barriers = slices.DeleteFunc(l.barriers, func(other *barrier) bool { return other == b })
		return context.Cause(ctx)
	}
}

func (l *ledger) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
}
