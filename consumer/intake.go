package consumer

import (
	"context"
	"errors"
	"hash/maphash"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/consumer/internal/fetch"
	"github.com/sluice/sluice/interceptors"
)

// maxIntake is how many records the dispatcher decodes before workers get them.
const maxIntake = 64

// read queues some records of the chunk that the reader has.
func (p *pool[K, V]) read(ctx context.Context) {
	if p.chain.guarded {
		defer p.chain.guard.Leave()
		if !p.chain.guard.Enter() {
			return
		}
	}
	ledger := p.reader.Ledger()
	records, bytes := p.room(ledger)
	var raw client.Record
	for len(p.intake) < records && bytes > 0 && p.reader.Next(&raw) {
		t := p.newTask(ledger, raw)
		t.Size = detach(&t.Value.record.Raw)
		if err := p.decodeSafely(ctx, &t.Value.record); errors.Is(err, interceptors.ErrDrop) {
			continue
		} else if err != nil {
			t.Value.setback = &setback{offset: t.Value.ticket.Offset, err: err, final: true}
		}
		p.intake, bytes = append(p.intake, t), bytes-t.Size
	}
	p.admit(ledger, p.reader.Deliver(len(p.intake) > 0))
}

// admitRejected queues a record that an interceptor refused. Like one that does not
// decode, it is given up on when its turn comes.
func (p *pool[K, V]) admitRejected(bad *ReadError) {
	ledger := p.reader.Ledger()
	t := p.newTask(ledger, *bad.Record)
	t.Size, t.Value.setback = sizeOf(bad.Record), &setback{offset: bad.Offset, err: bad.Err, final: true}
	p.intake = append(p.intake, t)
	p.admit(ledger, p.reader.DeliverRejected())
}

func (p *pool[K, V]) newTask(ledger *fetch.Ledger, raw client.Record) *task[K, V] {
	t := new(task[K, V])
	t.Value.record.Raw, t.Value.ledger, t.Value.ticket = raw, ledger, p.reader.Ticket()
	return t
}

func (p *pool[K, V]) decodeSafely(ctx context.Context, record *client.Received[K, V]) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = p.decodePanic(cause)
		}
	}()
	return p.decoder.decode(ctx, record)
}

// room says how much to read at once. It is never nothing: a partition that is full is
// held, and is then read only to the end of what its interceptors have seen.
func (p *pool[K, V]) room(ledger *fetch.Ledger) (records, bytes int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	records, bytes = p.opts.MaxPending, p.byteShare
	if s := p.shares[ledger.Partition()]; s != nil {
		records, bytes = records-s.tasks.Pending(), bytes-s.tasks.Size()
	}
	return min(max(records, 1), maxIntake), max(bytes, 1)
}

// admit hands the intake to the workers, unless a seek or a pause came first.
func (p *pool[K, V]) admit(ledger *fetch.Ledger, delivered bool) {
	defer func() {
		p.reader.Finish()
		p.intake = slices.Delete(p.intake, 0, len(p.intake))
	}()
	if !delivered || len(p.intake) == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.shareOf(ledger)
	for _, t := range p.intake {
		// Keys whose hashes collide only wait for each other.
		if key := t.Value.record.Raw.Key; p.opts.Order == ByKey && key != nil {
			t.Ordered, t.Key = true, maphash.Bytes(p.seed, key)
		} else {
			t.Ordered = p.opts.Order == ByPartition
		}
		t.Value.share = s
		ledger.Open(&t.Value.ticket)
		p.queue.Add(&s.tasks, t)
	}
	p.reader.Finish() // before a worker can finish one, and commit
	if s.tasks.Pending() >= p.opts.MaxPending || s.tasks.Size() >= p.byteShare {
		s.held = true
		p.reader.Hold(ledger)
	}
	p.rouse()
}

func (p *pool[K, V]) shareOf(ledger *fetch.Ledger) *share[K, V] {
	tp := ledger.Partition()
	s := p.shares[tp]
	if s == nil {
		s = &share[K, V]{ledger: ledger}
		s.ctx, s.cancel = context.WithCancelCause(p.run.work)
		p.shares[tp] = s
	} else if s.ledger != ledger {
		p.retire(s)
		s.ledger = ledger
	}
	p.queue.Block(&s.tasks, p.handover.covers(tp) || ledger.Paused())
	return s
}

// detach gives a record memory of its own, and returns its size. Any record may come to
// wait long, and would pin its neighbors. Copying only those that do would be too late:
// their decoded values may point into the fetch too.
func detach(r *client.Record) (size int) {
	size = sizeOf(r)
	own := make([]byte, 0, size)
	move := func(b []byte) []byte {
		if b == nil {
			return nil
		}
		own = append(own, b...)
		return own[len(own)-len(b) : len(own) : len(own)]
	}
	r.Key, r.Value, r.Headers = move(r.Key), move(r.Value), slices.Clone(r.Headers)
	for i := range r.Headers {
		r.Headers[i].Value = move(r.Headers[i].Value)
	}
	return size
}

func sizeOf(r *client.Record) int {
	size := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += len(h.Key) + len(h.Value)
	}
	return size
}
