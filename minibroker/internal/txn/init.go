package txn

import (
	"time"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/minibroker/internal/coordinator/machine"
)

// Init gives a transactional ID to a new holder, whose ID is None, or a new epoch to
// the present one (KIP-360). If a transaction is open it begins to abort that, and
// the caller has to ask again. The spare is an unused producer ID, or None.
func (t *Table) Init(step *machine.Step, id string, timeout time.Duration, holder Producer, spare int64) (Producer, error) {
	e := t.entries[id]
	if e == nil {
		// Whoever held the ID before it expired is as good as new.
		e, holder = &entry{producer: Producer{spare, None}, previousID: None}, Producer{None, None}
	}
	isNew := holder.ID == None
	switch {
	case e.producer.ID == None:
		return Producer{}, ErrNeedsID
	case e.isEnding():
		return Producer{}, wire.ConcurrentTransactions
	case !isNew && holder.ID != e.producer.ID && (holder.ID != e.previousID || !holder.isExhausted()):
		return Producer{}, wire.ProducerFenced
	case e.state == ongoing:
		t.fence(step, id, e)
		return Producer{}, wire.ConcurrentTransactions
	}
	next := entry{producer: e.producer, lastEpoch: holder.Epoch, previousID: e.previousID, nextID: None, timeout: timeout, started: None}
	switch bumps := isNew || holder.Epoch == e.producer.Epoch; {
	case !bumps && holder.Epoch != e.lastEpoch:
		return Producer{}, wire.ProducerFenced
	case !bumps && !e.producer.isSpent():
		// The holder missed the last bump, which was made for it.
	case !e.producer.isExhausted():
		next.producer.Epoch++
	case spare == None:
		return Producer{}, ErrNeedsID
	default:
		next.producer, next.previousID = Producer{spare, 0}, e.producer.ID
	}
	t.store(step, id, next)
	return next.producer, nil
}
