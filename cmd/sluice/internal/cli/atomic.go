package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/producer"
)

// A stake is the transaction of an upload that commits whole or not at all.
type stake struct {
	abort   context.CancelCauseFunc // the first cause is the one that is reported
	timeout time.Duration
	clock   *time.Timer
}

// startClock is called for each record, since the broker's timeout runs from the first.
// Without it, a pipe that stays open would go on filling a transaction that is dead.
func (s *stake) startClock() {
	if s.clock == nil {
		s.clock = time.AfterFunc(s.timeout, func() {
			s.abort(fmt.Errorf("the input outlasted the transaction's timeout of %v, which -X transaction.timeout.ms raises", s.timeout))
		})
	}
}

func (s *stake) stopClock() {
	if s.clock != nil {
		s.clock.Stop()
	}
}

// sendAtomically says in its error whether anything may have been committed.
func (u *upload) sendAtomically(ctx context.Context, inputs []input) error {
	// A signal ends the wait to begin, but not a commit, whose outcome it would hide.
	deciding, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cancel(nil)
	shield := context.AfterFunc(ctx, func() { cancel(context.Cause(ctx)) })
	defer shield()

	err := u.out.producer.Transact(deciding, func(context.Context) error {
		shield()
		return u.fillTransaction(ctx, inputs)
	})
	switch {
	case err == nil:
		return nil
	case errors.Is(err, producer.ErrUnknownOutcome):
		return fmt.Errorf("either all of the input was committed or none, so look before sending it again: %w", err)
	default:
		return fmt.Errorf("nothing was committed: %w", err)
	}
}

func (u *upload) fillTransaction(ctx context.Context, inputs []input) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	u.stake = &stake{abort: abort, timeout: u.out.transactionTimeout}
	defer u.stake.stopClock()
	err := u.sendInputs(ctx, inputs)
	if err == nil || errors.Is(err, producer.ErrMustAbort) { // for which a result has the line's number
		err = cmp.Or(u.out.producer.Flush(ctx), err)
	}
	return cmp.Or(context.Cause(ctx), err)
}
