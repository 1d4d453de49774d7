package consumer

import (
	"context"
	"errors"
	"time"
)

var errExited = errors.New("the handler ended its goroutine")

// An outcome is what came of a worker's turn with a record.
type outcome struct {
	finished bool
	pause    time.Duration // before the next turn
	fatal    error
}

// work is one worker.
func (p *pool[K, V]) work() {
	var t *task[K, V]
	defer func() {
		if t != nil { // the handler called runtime.Goexit, as a test's Fatal does
			p.settle(t, outcome{fatal: errExited})
		}
	}()
	for {
		var ctx context.Context
		var permit permit
		if t, ctx, permit = p.next(); t == nil {
			return
		}
		p.settle(t, p.turn(ctx, &t.Value, permit))
	}
}

// next waits for a task that may start, or returns nil when the run stops.
func (p *pool[K, V]) next() (*task[K, V], context.Context, permit) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.run.stop.Err() == nil {
		t := p.queue.Peek()
		switch {
		case t == nil:
			p.runnable.Wait()
			continue
		case t.Value.ledger.Void() || t.Value.ledger.Paused():
			p.queue.Block(&t.Value.share.tasks, true) // until the dispatcher has seen to it
			p.gate.interrupt.Raise()
			continue
		}
		permit := permit(unguarded)
		if s := t.Value.setback; s == nil || !s.final {
			permit = p.run.judge.allow()
		}
		if permit == nil {
			p.setAlarm()
			p.runnable.Wait()
			continue
		}
		p.queue.Start()
		p.rouse()
		s := t.Value.share
		if s.ctx.Err() != nil {
			s.ctx, s.cancel = context.WithCancelCause(p.run.work)
		}
		return t, s.ctx, permit
	}
	return nil, nil, nil
}

// rouse wakes a worker if there is a task for it. That one wakes the next.
func (p *pool[K, V]) rouse() {
	if p.queue.Peek() != nil {
		p.runnable.Signal()
	}
}

// turn calls the handler once, and writes a dead letter if that was the last time.
func (p *pool[K, V]) turn(ctx context.Context, j *job[K, V], permit permit) outcome {
	var pause time.Duration
	if j.setback == nil || !j.setback.final {
		err := p.call(ctx, j)
		switch {
		case err == nil:
			permit(nil)
			return outcome{finished: true}
		case ctx.Err() != nil || j.ledger.Void():
			permit(errNoVerdict)
			return outcome{}
		case j.setback == nil:
			j.setback = &setback{offset: j.ticket.Offset}
		}
		pause = p.run.judge.failed(j.setback, permit, err)
	}
	if p.run.note(j.ledger.Partition(), *j.setback); !j.setback.final {
		return outcome{pause: pause}
	}
	err := p.run.mailbox.post(ctx, &j.record.Raw, *j.setback)
	if err != nil && ctx.Err() != nil {
		return outcome{}
	}
	return outcome{finished: err == nil, fatal: err}
}

func (p *pool[K, V]) call(ctx context.Context, j *job[K, V]) (err error) {
	defer p.gate.endCall(p.gate.beginCall())
	defer p.run.rescue(&err)
	return p.chain.process(ctx, 0, &j.record, p.handle)
}

// settle acts on an outcome, and tells the dispatcher if it may be waiting for that.
func (p *pool[K, V]) settle(t *task[K, V], o outcome) {
	j, s := &t.Value, t.Value.share
	tp := j.ledger.Partition()
	if o.finished {
		j.ledger.Finish(&j.ticket)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if o.fatal != nil && p.failure == nil {
		p.failure = givenUp(tp, j.ticket.Offset, &j.record.Raw, o.fatal)
		p.run.halt(p.failure)
	}
	if o.finished || j.ledger.Void() {
		if p.queue.Remove(t); j.setback != nil {
			p.run.clear(place{tp, j.ticket.Offset})
		}
	} else {
		if p.run.judge.outage.Load() != nil {
			p.queue.Demote(t) // or one that always fails would be the breaker's every trial
		}
		p.queue.Delay(t, time.Since(p.began)+o.pause)
		p.setAlarm()
	}
	awaited := p.handover.serial != 0 || p.run.stop.Err() != nil
	if s.tasks.Pending() == 0 || s.held && p.halfEmpty(s) || awaited && s.tasks.Running() == 0 {
		p.gate.interrupt.Raise()
	}
}

// setAlarm readies the retries that are due, and has ring called when more can start.
func (p *pool[K, V]) setAlarm() {
	now := time.Since(p.began)
	next, delayed := p.queue.Wake(now)
	if cooling := p.run.judge.cooling(); cooling > 0 {
		p.alarm.Reset(cooling)
	} else if delayed {
		p.alarm.Reset(next - now)
	}
}

func (p *pool[K, V]) ring() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.run.stop.Err() == nil {
		p.setAlarm()
		p.rouse()
	}
}
