package consumer

import (
	"context"
	"errors"
	"hash/maphash"
	"io"
	"sync"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/consumer/internal/backlog"
	"github.com/sluice/sluice/consumer/internal/fetch"
)

// A pool handles records in parallel.
//
//	dispatcher: reader → copy → decode → ledger, queue      (intake.go)
//	workers:    queue → handler → retry, dead letter, ledger (worker.go)
//
// The dispatcher is the goroutine that called Run. It waits for no handler, so it can
// attend to rebalances, seeks and pauses, all of which reach it as the gate's interrupt.
type pool[K, V any] struct {
	// Fixed at construction.
	*Consumer[K, V]
	run    *run
	opts   RunOptions
	handle func(context.Context, *client.Received[K, V]) error
	seed   maphash.Seed
	began  time.Time

	// Owned by the dispatcher.
	intake    []*task[K, V]
	byteShare int // of MaxPendingBytes, for each partition

	// The fetcher's, the gate's and the ledgers' locks may be taken under mu.
	mu       sync.Mutex
	runnable sync.Cond
	queue    backlog.Queue[job[K, V]]
	shares   map[client.TopicPartition]*share[K, V]
	alarm    *time.Timer // for the next retry, or the end of the breaker's cooldown
	handover handover    // that the steward is waiting for or making
	overdue  *time.Timer // ends the handover's grace
	failure  error
}

// A share is one partition's part of a pool.
type share[K, V any] struct {
	tasks  backlog.Partition[job[K, V]]
	ledger *fetch.Ledger // of the latest records
	ctx    context.Context
	cancel context.CancelCauseFunc
	held   bool
}

type job[K, V any] struct {
	record  client.Received[K, V]
	ticket  backlog.Ticket
	ledger  *fetch.Ledger
	share   *share[K, V]
	setback *setback // nil until something goes wrong
}

type task[K, V any] = backlog.Task[job[K, V]]

func newPool[K, V any](c *Consumer[K, V], r *run, opts RunOptions, handle func(context.Context, *client.Received[K, V]) error) *pool[K, V] {
	p := &pool[K, V]{
		Consumer: c, run: r, opts: opts, handle: handle, seed: maphash.MakeSeed(), began: time.Now(),
		shares: make(map[client.TopicPartition]*share[K, V]),
	}
	p.runnable.L = &p.mu
	p.alarm, p.overdue = time.AfterFunc(maxBackoff, p.ring), time.AfterFunc(maxBackoff, p.cutShort)
	p.overdue.Stop()
	return p
}

func (p *pool[K, V]) dispatch() (err error) {
	p.reader.Finish()
	p.gate.setPooled(true)
	var workers sync.WaitGroup
	for range p.opts.Workers {
		workers.Go(p.work)
	}
	defer func() {
		p.windDown()
		workers.Wait()
		p.alarm.Stop()
		p.overdue.Stop()
		p.reader.Recall()
		p.beginTaking() // what was lost meanwhile is no concern of a later Commit
		p.gate.setPooled(false)
		if p.failure != nil {
			err = p.failure
		}
		err = p.noted(err)
	}()
	for err = p.attend(); err == nil; {
		err = p.step(p.run.stop)
	}
	if err == io.EOF { //nolint:errorlint // a wrapped EOF is a broken connection
		return nil
	}
	return err
}

// step waits for one thing to happen, and deals with it.
func (p *pool[K, V]) step(ctx context.Context) error {
	select {
	case <-p.gate.interrupt:
		return p.attend()
	default:
	}
	if p.handover.all {
		return p.standBy(ctx)
	}
	err := p.explain(ctx, publicError(p.reader.Await(ctx)))
	bad, unreadable := news[*ReadError](err)
	switch {
	case err == nil:
		p.read(ctx)
		return nil
	case errors.Is(err, fetch.ErrInterrupted):
		return p.attend()
	case err == io.EOF && p.busyWith(nil): //nolint:errorlint // a wrapped EOF is a broken connection
		return p.standBy(ctx)
	case unreadable && bad.Record != nil:
		p.admitRejected(bad)
		return nil
	case unreadable && p.busyWith(&client.TopicPartition{Topic: bad.Topic, Partition: bad.Partition}):
		return nil // it comes back, and can be skipped only when what precedes it is finished
	default:
		return err
	}
}

func (p *pool[K, V]) standBy(ctx context.Context) error {
	select {
	case <-p.gate.interrupt:
		return p.attend()
	case <-ctx.Done():
		return p.explain(ctx, context.Cause(ctx))
	}
}

// busyWith reports whether a partition, or any if it is nil, has records still to handle.
func (p *pool[K, V]) busyWith(only *client.TopicPartition) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for tp, s := range p.shares {
		if (only == nil || tp == *only) && (s.tasks.Pending() > 0 || s.held) {
			return true
		}
	}
	return false
}

// attend is a pool's sign of life.
func (p *pool[K, V]) attend() error {
	p.review()
	if err := p.gate.report(); err != nil && !p.run.ridesOut(err) {
		return err
	}
	return nil
}

// review brings every share up to date, and lets a handover go on once no handler is in
// its way. It returns how many are running.
func (p *pool[K, V]) review() (running int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if h := p.gate.handoverWanted(); h.serial != p.handover.serial {
		if p.handover = h; h.serial != 0 {
			p.overdue.Reset(p.run.grace)
		}
	}
	p.byteShare = p.opts.MaxPendingBytes / max(p.fetcher.Count(), 1)
	inTheWay := false
	for tp, s := range p.shares {
		if s.ledger.Void() {
			p.retire(s)
		}
		if s.held && (p.halfEmpty(s) || s.ledger.Paused()) {
			p.unhold(s)
		}
		leaving := p.handover.covers(tp)
		p.queue.Block(&s.tasks, leaving || s.ledger.Paused())
		running += s.tasks.Running()
		inTheWay = inTheWay || leaving && s.tasks.Running() > 0
		if s.ledger.Void() && s.tasks.Pending() == 0 {
			s.cancel(nil)
			delete(p.shares, tp)
		}
	}
	if p.handover.serial != 0 && !inTheWay {
		p.overdue.Stop()
		p.gate.consent(p.handover)
	}
	p.rouse()
	return running
}

// retire drops the records that a seek or the partition's loss has overtaken.
func (p *pool[K, V]) retire(s *share[K, V]) {
	p.queue.Purge(&s.tasks)
	p.run.forget(func(at place) bool { return at.TopicPartition == s.ledger.Partition() })
	if s.held {
		p.unhold(s)
	}
	if s.ledger.Removed() {
		s.cancel(ErrLost)
	}
}

func (p *pool[K, V]) unhold(s *share[K, V]) {
	s.held = false
	p.reader.Unhold(s.ledger)
}

func (p *pool[K, V]) halfEmpty(s *share[K, V]) bool {
	return s.tasks.Pending() <= p.opts.MaxPending/2 && s.tasks.Size() <= p.byteShare/2
}

// cutShort ends the contexts of the handlers that a handover is waiting for.
func (p *pool[K, V]) cutShort() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for tp, s := range p.shares {
		if p.handover.covers(tp) {
			s.cancel(errGraceSpent)
		}
	}
}

// windDown starts no more handlers, and waits for those that are running.
func (p *pool[K, V]) windDown() {
	p.run.halt(nil)
	defer p.gate.excuse()()
	for p.review() > 0 {
		<-p.gate.interrupt
	}
	p.runnable.Broadcast()
}
