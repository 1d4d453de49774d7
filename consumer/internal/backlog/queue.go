package backlog

import (
	"container/heap"
	"slices"
	"time"
)

// A Task is one record in a Queue.
//
//	Add → behind its key → ready → Start → Remove
//	                         ↑       │
//	                         └ Wake ← Delay
type Task[T any] struct {
	Value T
	Size  int
	// Tasks of a partition that are Ordered and have the same Key run one at a time,
	// in the order in which they were added.
	Ordered bool
	Key     uint64

	partition *Partition[T]
	serial    int64
	rank      int64    // in whichever heap it is
	next      *Task[T] // of its key
}

// A Partition is a Queue's tasks from one source. The zero value is ready.
type Partition[T any] struct {
	ready   taskHeap[T]        // oldest first, which keeps the gaps in a commit few
	lanes   map[uint64]lane[T] // by key
	blocked bool
	inTurn  bool

	pending, running, size int
}

// A lane is the tasks of one key. Only its first is ever ready, delayed or running.
type lane[T any] struct{ first, last *Task[T] }

// Pending returns how many tasks have been added and not removed.
func (p *Partition[T]) Pending() int { return p.pending }

// Size returns the sum of their sizes.
func (p *Partition[T]) Size() int { return p.size }

// Running returns how many of them are started.
func (p *Partition[T]) Running() int { return p.running }

// A Queue decides which task runs next. Partitions take turns. The zero value is ready.
type Queue[T any] struct {
	turns   []*Partition[T] // those that may have a task ready, from turn on
	turn    int
	delayed taskHeap[T] // soonest first
	added   int64
}

// Add queues a task.
func (q *Queue[T]) Add(p *Partition[T], t *Task[T]) {
	q.added++
	t.partition, t.serial = p, q.added
	p.pending++
	p.size += t.Size
	if t.Ordered {
		if p.lanes == nil {
			p.lanes = make(map[uint64]lane[T])
		}
		if l, busy := p.lanes[t.Key]; busy {
			l.last.next, p.lanes[t.Key] = t, lane[T]{l.first, t}
			return
		}
		p.lanes[t.Key] = lane[T]{t, t}
	}
	q.makeReady(t)
}

func (q *Queue[T]) makeReady(t *Task[T]) {
	t.rank = t.serial
	heap.Push(&t.partition.ready, t)
	q.enlist(t.partition)
}

func (q *Queue[T]) enlist(p *Partition[T]) {
	if !p.inTurn {
		p.inTurn, q.turns = true, append(q.turns, p)
	}
}

// Peek returns the task that Start would, or nil if none can run.
func (q *Queue[T]) Peek() *Task[T] {
	for len(q.turns) > 0 {
		q.turn %= len(q.turns)
		p := q.turns[q.turn]
		if len(p.ready) > 0 && !p.blocked {
			return p.ready[0]
		}
		p.inTurn, q.turns = false, slices.Delete(q.turns, q.turn, q.turn+1)
	}
	return nil
}

// Start must follow a Peek that found a task. Remove or Delay must follow it.
func (q *Queue[T]) Start() *Task[T] {
	p := q.turns[q.turn]
	q.turn++
	p.running++
	return heap.Pop(&p.ready).(*Task[T])
}

// Remove ends a started task, and lets the next of its key run.
func (q *Queue[T]) Remove(t *Task[T]) {
	p := t.partition
	p.running--
	p.pending--
	p.size -= t.Size
	switch {
	case t.next != nil:
		p.lanes[t.Key] = lane[T]{t.next, p.lanes[t.Key].last}
		q.makeReady(t.next)
		t.next = nil
	case t.Ordered:
		delete(p.lanes, t.Key)
	}
}

// Delay has a started task run again later. Its key waits for it.
func (q *Queue[T]) Delay(t *Task[T], until time.Duration) {
	t.partition.running--
	t.rank = int64(until)
	heap.Push(&q.delayed, t)
}

// Demote has a started task, when it is next ready, go after all that have been added so far.
func (q *Queue[T]) Demote(t *Task[T]) {
	q.added++
	t.serial = q.added
}

// Wake readies the delayed tasks that are due, and says when the next one is. Times
// count from any one moment.
func (q *Queue[T]) Wake(now time.Duration) (next time.Duration, ok bool) {
	for len(q.delayed) > 0 {
		if next = time.Duration(q.delayed[0].rank); next > now {
			return next, true
		}
		q.makeReady(heap.Pop(&q.delayed).(*Task[T]))
	}
	return 0, false
}

// Block keeps a partition's tasks from starting, or lets them again.
func (q *Queue[T]) Block(p *Partition[T], blocked bool) {
	if p.blocked = blocked; !blocked && len(p.ready) > 0 {
		q.enlist(p)
	}
}

// Purge drops a partition's tasks that are not running. Those that are still keep
// later tasks of their keys waiting.
func (q *Queue[T]) Purge(p *Partition[T]) {
	idle := p.ready
	p.ready = nil
	q.delayed = slices.DeleteFunc(q.delayed, func(t *Task[T]) bool {
		if t.partition == p {
			idle = append(idle, t)
		}
		return t.partition == p
	})
	heap.Init(&q.delayed)
	for _, t := range idle {
		if p.forget(t); t.Ordered {
			delete(p.lanes, t.Key)
		}
	}
	for key, l := range p.lanes {
		p.forget(l.first.next)
		l.first.next, p.lanes[key] = nil, lane[T]{l.first, l.first}
	}
}

// forget stops counting a task and those behind it.
func (p *Partition[T]) forget(t *Task[T]) {
	for ; t != nil; t = t.next {
		p.pending--
		p.size -= t.Size
	}
}

type taskHeap[T any] []*Task[T]

func (h taskHeap[T]) Len() int           { return len(h) }
func (h taskHeap[T]) Less(i, j int) bool { return h[i].rank < h[j].rank }
func (h taskHeap[T]) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *taskHeap[T]) Push(t any)        { *h = append(*h, t.(*Task[T])) }

func (h *taskHeap[T]) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return t
}
