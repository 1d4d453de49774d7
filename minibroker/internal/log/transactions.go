package log

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/sluice/sluice/internal/batch"
	"github.com/sluice/sluice/internal/wire"
)

// transactions is what a log knows of them, beyond each producer's own state.
type transactions struct {
	// unsettled has those whose marker is not below the high watermark, by first offset.
	unsettled []transaction
	aborted   []abort // by marker
}

type transaction struct {
	ProducerID int64
	First      int64
	Marker     int64 // never, while it is open
}

// An abort has the fields of an entry in .txnindex.
type abort struct {
	ProducerID    int64
	First, Marker int64
	// Stable is where the oldest open transaction began, once this one had ended.
	// No later abort reaches back before it.
	Stable int64
}

func (t *transactions) open(producerID, first int64) {
	t.unsettled = append(t.unsettled, transaction{producerID, first, never})
}

func (t *transactions) end(ended transaction, commit bool) {
	stable := ended.Marker + 1
	for i, u := range t.unsettled {
		if u.First == ended.First {
			t.unsettled[i] = ended
		} else if u.Marker == never {
			stable = min(stable, u.First)
		}
	}
	if !commit {
		t.aborted = append(t.aborted, abort{ended.ProducerID, ended.First, ended.Marker, stable})
	}
}

func (t *transactions) settle(highWatermark int64) {
	t.unsettled = slices.DeleteFunc(t.unsettled, func(u transaction) bool { return u.Marker < highWatermark })
}

// abortedFrom returns the index of the first abort whose marker is at or after offset.
func (t *transactions) abortedFrom(offset int64) int {
	return sort.Search(len(t.aborted), func(i int) bool { return t.aborted[i].Marker >= offset })
}

// rewind goes back to when the log ended at end, and had these producers.
func (t *transactions) rewind(end int64, then producers) {
	t.aborted = t.aborted[:t.abortedFrom(end)]
	t.unsettled = slices.DeleteFunc(t.unsettled, func(u transaction) bool { return u.Marker >= end })
	for _, p := range then {
		if p.isOpen() {
			t.open(p.ID, p.OpenedAt)
		}
	}
	slices.SortFunc(t.unsettled, func(a, b transaction) int { return cmp.Compare(a.First, b.First) })
}

// dropBefore forgets the aborts whose markers have been deleted.
func (t *transactions) dropBefore(offset int64) {
	t.aborted = slices.Delete(t.aborted, 0, t.abortedFrom(offset))
}

// markerIn returns the marker in the batch b, or nil.
func markerIn(b []byte, h *batch.Header) *batch.Marker {
	if !h.Attributes.Has(batch.Control) {
		return nil
	}
	if m, ok := batch.ParseMarker(b[batch.HeaderSize:]); ok {
		return &m
	}
	return nil
}

// Stable returns the last stable offset: every record below it is on all in-sync
// replicas, and so is the marker of its transaction, if it has one.
func (l *Log) Stable() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stable()
}

func (l *Log) stable() int64 {
	if len(l.txns.unsettled) == 0 {
		return l.highWatermark
	}
	return min(max(l.txns.unsettled[0].First, l.start), l.highWatermark)
}

// An Ending is a marker, and the producer whose transaction it ends.
type Ending struct {
	ProducerID    int64
	ProducerEpoch int16
	batch.Marker
}

// End appends a marker, unless its producer or its coordinator has a successor here.
func (l *Log) End(e Ending, leaderEpoch int32, now time.Time) (Receipt, error) {
	b := e.Build(e.ProducerID, e.ProducerEpoch, now.UnixMilli())
	h, err := batch.ParseHeader(b)
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.producers[e.ProducerID]
	if err := cmp.Or(err, l.writable(), p.checkEpoch(e.ProducerEpoch)); err != nil {
		return Receipt{}, err
	}
	if p != nil && e.CoordinatorEpoch < p.CoordinatorEpoch {
		return Receipt{}, fmt.Errorf("%w: the coordinator is at epoch %d, not %d", wire.TransactionCoordinatorFenced, p.CoordinatorEpoch, e.CoordinatorEpoch)
	}
	return l.place(b, &h, leaderEpoch, now)
}

// ReadCommitted is Read, and also lists the aborted transactions that the span may
// have batches of. The limit must not be above the last stable offset.
func (l *Log) ReadCommitted(offset, limit int64, maxBytes int, atLeastOne bool) (Span, []batch.Abort, error) {
	for {
		l.mu.Lock()
		removals, anyAborted := l.removals, l.txns.abortedFrom(offset) < len(l.txns.aborted)
		l.mu.Unlock()
		span, before, err := l.read(offset, limit, maxBytes, atLeastOne, anyAborted)
		// Kafka lists them even where a limit of 0 leaves no room for records.
		if listed := span.Size > 0 || span.Withheld && maxBytes == 0; !listed || !anyAborted {
			return span, nil, err
		}
		if aborts, current := l.abortsBetween(offset, before, removals); current {
			return span, aborts, nil
		}
		span.Release() // the list may no longer have what the span does
	}
}

func (l *Log) abortsBetween(offset, before int64, removals int) (aborts []batch.Abort, current bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range l.txns.aborted[l.txns.abortedFrom(offset):] {
		if a.First < before {
			aborts = append(aborts, batch.Abort{ProducerID: a.ProducerID, FirstOffset: a.First})
		}
		if a.Stable >= before {
			break
		}
	}
	return aborts, l.removals == removals
}
