package consumer

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/consumer/internal/fetch"
)

// A serial handles one record or one batch at a time, on the goroutine that polls. It
// reads nothing ahead, so commits, seeks and rebalances work just as they do for Poll.
type serial[K, V any] struct {
	// Fixed at construction.
	*Consumer[K, V]
	run    *run
	size   int
	wait   time.Duration
	handle func(context.Context, []client.Received[K, V]) error

	term atomic.Pointer[term]

	// Owned by the goroutine that polls.
	slab     []client.Received[K, V]
	limit    int  // of the batch that is out
	suspects int  // how many more records are handed over singly
	failing  bool // the run may have setbacks
	rewound  bool // a failed CommitWith has sent the consumer back since the last dead letter
	troubles int  // ridden out in a row
}

// A term is the context of handlers, until one has to be cut short.
type term struct {
	context.Context
	end    context.CancelCauseFunc
	tenure context.Context
}

func (s *serial[K, V]) loop(gather func(context.Context) (Batch[K, V], error)) (err error) {
	s.renewTerm()
	var supervisor sync.WaitGroup
	supervisor.Go(s.supervise)
	defer func() {
		s.giveBack() // nothing is out, unless the handler has ended its goroutine
		s.run.abort(nil)
		supervisor.Wait()
	}()
	for err == nil {
		s.run.fate.Store(undecided)
		var batch Batch[K, V]
		if batch, err = gather(s.run.stop); err == nil {
			s.troubles, err = 0, s.work(batch.Records)
		} else if err == io.EOF { //nolint:errorlint // a wrapped EOF is a broken connection
			return nil
		} else {
			err = s.overcome(err)
		}
	}
	return s.noted(err)
}

// supervise cuts short a handler that has kept a rebalance waiting for the grace.
func (s *serial[K, V]) supervise() {
	var overdue <-chan time.Time
	for {
		changed := s.gate.changed.Next()
		if _, blocked := s.gate.contention(); !blocked {
			overdue = nil
		} else if overdue == nil {
			overdue = time.After(s.run.grace)
		}
		select {
		case <-changed:
		case <-overdue:
			overdue = nil
			s.term.Load().end(errGraceSpent)
		case <-s.run.work.Done():
			return
		}
	}
}

// renewTerm returns a term that has not ended, unless the run's work has.
func (s *serial[K, V]) renewTerm() *term {
	t := s.term.Load()
	if t != nil && t.Err() == nil && t.tenure.Err() == nil {
		return t
	}
	t = &term{tenure: s.ctx}
	if s.session != nil {
		t.tenure = s.session.holdings.currentTenure()
	}
	t.Context, t.end = context.WithCancelCause(s.run.work)
	release := context.AfterFunc(t.tenure, func() { t.end(ErrLost) })
	context.AfterFunc(t.Context, func() { release() })
	s.term.Store(t)
	return t
}

// gather returns the next record or batch.
func (s *serial[K, V]) gather(ctx context.Context) (Batch[K, V], error) {
	for {
		if err := s.await(ctx, s.size > 1); err != nil {
			return Batch[K, V]{}, err
		}
		if s.limit = s.size; s.suspects > 0 {
			s.limit = 1
		} else if s.cfg.Commit.kind == everyRecords {
			s.limit = min(s.limit, s.batchLimit()-s.uncommitted)
		}
		s.beginTaking()
		n := s.fillSlab(ctx, 0)
		if n > 0 && n < s.limit {
			n = s.topUp(ctx, n)
		}
		if ctx.Err() != nil || !s.reader.Intact() {
			s.reader.Unread()
			continue
		}
		switch n, err := s.taken(ctx, n); {
		case err != nil:
			return Batch[K, V]{}, err
		case n > 0:
			records := s.slab[:n:n]
			if !s.cfg.ReuseBuffers {
				s.slab = s.slab[n:]
			}
			return Batch[K, V]{Records: records}, nil
		}
	}
}

// fillSlab adds to the n records at the slab's start what can be had without waiting.
func (s *serial[K, V]) fillSlab(ctx context.Context, n int) int {
	if len(s.slab) == n {
		s.slab = slices.Grow(s.slab, max(recordsPerSlab, min(s.reader.Buffered(s.limit), s.limit-n)))
		s.slab = s.slab[:cap(s.slab)]
	}
	return n + s.fill(ctx, s.slab[n:min(len(s.slab), s.limit)])
}

// topUp waits for a batch that has n records to fill.
func (s *serial[K, V]) topUp(ctx context.Context, n int) int {
	patience, cancel := context.WithTimeout(ctx, s.wait)
	defer cancel()
	defer s.gate.excuse()()
	for n < s.limit && patience.Err() == nil && !s.gate.pressing() && s.reader.Intact() {
		switch err := s.reader.AwaitMore(patience); {
		case err == nil:
			n = s.fillSlab(ctx, n)
		case !errors.Is(err, fetch.ErrInterrupted):
			return n
		}
	}
	return n
}

// overcome returns nil if the run can go on after an error from polling.
func (s *serial[K, V]) overcome(err error) error {
	bad, ok := news[*ReadError](err)
	switch {
	case s.run.ridesOut(err):
		s.troubles++
		s.rest(s.renewTerm(), s.cluster.Backoff.After(s.troubles))
		return nil
	case !ok || bad.Record == nil || s.run.mailbox == nil:
		return err
	}
	// The record counts as out while its letter is written, so that a rebalance waits.
	if err = s.gate.enter(s.run.stop); err != nil {
		return s.overcome(s.explain(s.run.stop, err))
	}
	s.gate.occupy()
	term := s.renewTerm()
	if !s.reader.DeliverRejected() {
		return nil
	}
	tp, state := bad.Record.TopicPartition(), setback{offset: bad.Offset, err: bad.Err, final: true}
	s.run.note(tp, state)
	defer s.run.clear(place{tp, bad.Offset})
	if bad.Err = s.post(term, bad.Record, state); bad.Err == nil {
		return nil
	}
	if s.reader.Unread(); term.Err() != nil {
		return nil // the record comes again
	}
	return bad
}
