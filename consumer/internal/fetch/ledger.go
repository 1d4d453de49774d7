package fetch

import (
	"sync"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/consumer/internal/backlog"
	"github.com/sluice/sluice/internal/cluster"
	"github.com/sluice/sluice/internal/offsets"
)

// A Ledger lets a stretch's records be finished in any order, by any goroutine.
// Records move to it between Deliver and Finish, so they are never unaccounted for:
//
//	Ledger, then { Next, Ticket }…, Deliver, Open…, Finish
type Ledger struct {
	stretch *stretch

	mu      sync.Mutex // innermost
	tracker backlog.Tracker
}

// Ledger returns that of the chunk which is being read.
func (r *Reader) Ledger() *Ledger { return &r.chunk.run.stretch.ledger }

// Ticket returns one for the record that Next last returned.
func (r *Reader) Ticket() backlog.Ticket {
	return backlog.Ticket{Offset: r.lastOffset(), Epoch: r.epoch}
}

// DeliverRejected is Deliver for the record that Await has just reported.
func (r *Reader) DeliverRejected() bool {
	r.from = r.rejected.Offset
	r.lend()
	r.chunk.run.epoch.Store(r.epoch)
	return r.chunk.run.next.CompareAndSwap(r.rejected.Offset, r.rejected.Next)
}

// Open keeps a delivered record unfinished until the ledger's Finish.
func (l *Ledger) Open(ticket *backlog.Ticket) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tracker.Open(ticket)
}

// Finish lets a record be committed.
func (l *Ledger) Finish(ticket *backlog.Ticket) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tracker.Finish(ticket)
}

// Partition returns the one that the records come from.
func (l *Ledger) Partition() client.TopicPartition { return l.stretch.cursor.TopicPartition }

// Void reports that a seek or the partition's removal has overtaken the records.
// Options.Interrupt tells of a change to it, to Removed and to Paused.
func (l *Ledger) Void() bool { return l.stretch.void.Load() }

// Removed reports that the partition was given up.
func (l *Ledger) Removed() bool { return l.stretch.cursor.removed.Load() }

// Paused reports that the application has paused the partition.
func (l *Ledger) Paused() bool { return l.stretch.cursor.paused.Load() }

func (l *Ledger) open() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tracker.Len()
}

// holdBack takes the open records out of what p has as finished.
func (l *Ledger) holdBack(p *Progress) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if oldest := l.tracker.Oldest(); oldest != nil && oldest.Offset < p.Finished.Offset {
		p.Done = p.Done.With(offsets.Done{Spans: l.tracker.Beyond(p.Finished.Offset), Epoch: p.Delivered.Epoch})
		p.Finished = Place{oldest.Offset, oldest.Epoch}
	}
}

// Recall takes back the records that are open in any ledger. They are delivered
// again, and those that were finished between them are not.
func (r *Reader) Recall() {
	for s := range r.parked {
		r.Unhold(&s.ledger)
	}
	f := r.fetcher
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range f.ordered {
		s := c.stretch
		if s.held.Store(false); s.ledger.open() == 0 {
			continue
		}
		p := c.progress(c.run.next.Swap(ended))
		s.setDone(p.Done)
		s.recalledIn = p.Delivered.Epoch
		c.begin(p.Finished.Offset, p.Finished.Epoch)
		s.ledger.mu.Lock()
		s.ledger.tracker = backlog.Tracker{}
		s.ledger.mu.Unlock()
	}
	f.changed()
}

func (s *stretch) finished() offsets.Done {
	if done := s.done.Load(); done != nil {
		return *done
	}
	return offsets.Done{}
}

// setDone needs the fetcher's lock.
func (s *stretch) setDone(done offsets.Done) {
	if s.vouchedIn = cluster.NoEpoch; len(done.Spans) == 0 {
		s.done.Store(nil)
	} else {
		s.done.Store(&done)
	}
}

// doubtsDone reports that records ahead would be passed over, and that this leader has
// yet to say that they are the ones which were finished.
func (c *cursor) doubtsDone() bool {
	return c.stretch.vouchedIn != c.leadership.Epoch && c.offset < c.stretch.finished().End()
}

// vouched keeps as finished only what this leader's log shares with the one that was
// read. The records' own epochs cannot tell: an election can bring older ones back.
func (c *cursor) vouched(q *cluster.Query) {
	done := c.stretch.finished()
	if q.Epoch != done.Epoch {
		done = offsets.Done{}
	}
	c.stretch.setDone(done.Before(q.Offset))
	c.stretch.vouchedIn = c.leadership.Epoch
}
