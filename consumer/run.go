package consumer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/consumer/internal/fetch"
	"github.com/sluice/sluice/internal/cluster"
)

var (
	errNoHandler  = fmt.Errorf("%w: the handler is nil", client.ErrConfig)
	errGraceSpent = errors.New("the handler did not finish within its Grace")
)

// Run calls handle for each record, until ctx ends, the consumer is closed or a record
// cannot be got past. Under StopAtEnd it returns nil once all are finished. A record is
// finished, and so can be committed, when handle has returned nil or its dead letter is
// acknowledged.
//
// The handler's context has ctx's values and those of the OnProcess hooks. It ends when
// the record's partition is lost, and when [RunOptions.Grace] has passed since a
// revocation or the end of the run. An error after that is no failure: the record comes
// again, here or to the next owner. Run returns only when every handler has.
//
// A record that is given up on, with no dead letter, comes back in a [ReadError]. The
// next Run or Poll goes on with what is unfinished, that record included unless the caller
// uses Skip or CommitWith or CommitBeforeWork has committed it. Of the errors that Poll
// would return, Run logs and rides out [ErrStalled] and the failures of a coordinator or
// an offset store.
func (c *Consumer[K, V]) Run(ctx context.Context, opts RunOptions, handle func(context.Context, *client.Received[K, V]) error) error {
	if handle == nil {
		return errNoHandler
	}
	if err := opts.complete(&c.cfg); err != nil {
		return err
	}
	return c.runWith(ctx, opts.OnFailure, opts.Grace, opts.Workers > 1, func(r *run) error {
		if r.parallel {
			return newPool(c, r, opts, handle).dispatch()
		}
		s := &serial[K, V]{Consumer: c, run: r, size: 1}
		s.handle = func(ctx context.Context, records []client.Received[K, V]) error {
			return c.chain.process(ctx, 0, &records[0], handle)
		}
		return s.loop(s.gather)
	})
}

// RunBatches is Run for a handler that takes one batch at a time. A batch is handed over
// when it is full, when its first record has waited long enough, or sooner for a
// rebalance, a record that cannot be read, the end under StopAtEnd or the memory bound.
// The handler may call [Consumer.CommitWith], to do each batch's work exactly once.
//
// A batch is retried whole. If it is given up on and there is a dead-letter topic, its
// records are handed over again one by one, so that only those at fault go there.
// Without one, the [ReadError] has the position of the batch's first record. A batch that
// is committed already, by CommitWith or CommitBeforeWork, is never read again, so all of
// it becomes dead letters.
func (c *Consumer[K, V]) RunBatches(ctx context.Context, opts BatchOptions, handle func(context.Context, Batch[K, V]) error) error {
	if handle == nil {
		return errNoHandler
	}
	if err := opts.complete(&c.cfg); err != nil {
		return err
	}
	return c.runWith(ctx, opts.OnFailure, opts.Grace, false, func(r *run) error {
		s := &serial[K, V]{Consumer: c, run: r, size: opts.Records, wait: opts.Wait}
		s.handle = func(ctx context.Context, records []client.Received[K, V]) error {
			return handle(ctx, Batch[K, V]{Records: records})
		}
		return s.loop(func(ctx context.Context) (Batch[K, V], error) { return c.chain.poll(ctx, 0, s.gather) })
	})
}

// A run is one call of Run or RunBatches, and has what a serial and a pool share.
//
//	running ── halt ──→ stopping ── Grace ──→ handlers' contexts end ──→ done
type run struct {
	// Fixed at construction.
	stop     context.Context // once it ends, no handler starts
	halt     context.CancelCauseFunc
	work     context.Context // the parent of handlers' contexts
	abort    context.CancelCauseFunc
	done     chan struct{}
	grace    time.Duration
	parallel bool
	judge    *judge
	mailbox  *mailbox
	cluster  *cluster.Cluster

	fate atomic.Int32 // of a serial's records that are out

	mu       sync.Mutex // innermost
	setbacks map[place]setback
}

// The fates that a handler's first CommitWith can give its records.
const (
	undecided int32 = iota
	stored          // with their work, which reading them again could do twice
	rewound         // the consumer has gone back to what the store holds
)

type place struct {
	client.TopicPartition
	offset int64
}

func (c *Consumer[K, V]) runWith(ctx context.Context, policy FailurePolicy, grace time.Duration, parallel bool, engine func(*run) error) error {
	mailbox, err := newMailbox(policy.DeadLetter, c.cfg.Group)
	if err != nil {
		return err
	}
	if err = c.beginPolling(ctx); err != nil {
		return err
	}
	r := &run{
		done: make(chan struct{}), grace: grace, parallel: parallel, cluster: c.cluster,
		judge: newJudge(policy, c.cluster.Logger), mailbox: mailbox, setbacks: make(map[place]setback),
	}
	r.stop, r.halt = context.WithCancelCause(ctx)
	r.work, r.abort = context.WithCancelCause(context.WithValue(context.WithoutCancel(ctx), r, true))
	c.running.Store(r)
	var timekeeper sync.WaitGroup
	timekeeper.Go(func() { r.keepTime(c.ctx) })
	defer func() {
		r.halt(nil)
		r.abort(nil)
		timekeeper.Wait()
		c.reader.Dismiss() // it may have failed only because the run was ending
		c.running.Store(nil)
		c.gate.leave()
		c.polling.Store(false)
		close(r.done)
	}()
	return engine(r)
}

// keepTime ends the handlers' contexts when the run has been stopping for its grace.
func (r *run) keepTime(consumer context.Context) {
	select {
	case <-r.stop.Done():
	case <-consumer.Done():
		r.halt(context.Cause(consumer))
	}
	cluster.Sleep(r.work, r.grace)
	r.abort(errGraceSpent)
}

// handles reports whether ctx is that of one of the run's handlers.
func (r *run) handles(ctx context.Context) bool { return r != nil && ctx.Value(r) != nil }

// decide notes what came of a CommitWith, if a handler made it.
func (r *run) decide(ctx context.Context, err error) {
	switch {
	case !r.handles(ctx):
	case err == nil:
		r.fate.CompareAndSwap(undecided, stored)
	default:
		r.fate.CompareAndSwap(undecided, rewound)
	}
}

// drain waits for a run that Close has halted. It keeps back time for the last commit.
func (r *run) drain(ctx context.Context) {
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	select {
	case <-r.done:
	case <-r.work.Done():
	case <-ctx.Done():
		r.abort(fetch.ErrClosed)
	}
}

// rescue is deferred by whatever calls a handler, and makes a panic its error.
func (r *run) rescue(err *error) {
	if cause := recover(); cause != nil {
		r.cluster.Logger.Error("Kafka consumer's handler panicked", "panic", cause, "stack", string(debug.Stack()))
		*err = fmt.Errorf("%w: %v", errPanicked, cause)
	}
}

// ridesOut logs an error that tells of something which the consumer puts right by
// itself, and reports false for any other.
func (r *run) ridesOut(err error) bool {
	group, ok := news[*GroupError](err)
	if !ok || group.Fatal || !errors.Is(err, ErrStalled) && !errors.Is(err, errStore) && !cluster.Retriable(err) {
		return false
	}
	r.cluster.Logger.WarnContext(r.stop, "Kafka consumer met trouble, and goes on", "error", err)
	return true
}

// note records a setback, for Status and for when the record has to be read again.
func (r *run) note(tp client.TopicPartition, s setback) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.setbacks[place{tp, s.offset}] = s
}

func (r *run) forget(match func(place) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.setbacks, func(p place, _ setback) bool { return match(p) })
}

func (r *run) clear(p place) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.setbacks, p)
}

// givenUp returns the error for a record that stops the run.
func givenUp(tp client.TopicPartition, offset int64, record *client.Record, cause error) *ReadError {
	return &ReadError{Topic: tp.Topic, Partition: tp.Partition, Offset: offset, Next: offset + 1, Record: new(record.Clone()), Err: cause}
}

// noted has Status and Skip know of the error that a run ends with.
func (c *Consumer[K, V]) noted(err error) error {
	if bad, ok := news[*ReadError](err); ok {
		c.fetcher.Note(new(fetch.Fault(*bad)))
	}
	return err
}
