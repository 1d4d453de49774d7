package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/consumer/internal/fetch"
	"github.com/sluice/sluice/consumer/internal/group"
	"github.com/sluice/sluice/internal/cluster"
	"github.com/sluice/sluice/internal/hooks"
)

// leavePatience is the most that Close spends on leaving the group.
const leavePatience = 5 * time.Second

// A session is all that a consumer with a Group has beyond one without.
//
//	member ─ target → holdings ← steward: load, listener, last commit
//	                     ↑ marks     ↕ gate
//	                 committer ←── application
//
// Its goroutines start at the consumer's first use, not in New, so that a listener
// can refer to the consumer that New returns.
type session struct {
	// Fixed at construction.
	cfg        *Config
	cluster    *cluster.Cluster
	scout      *group.Scout
	gate       *gate
	hooks      commitHooks
	rebalances *atomic.Int64
	ctx        context.Context
	cancel     context.CancelCauseFunc
	member     *group.Member
	holdings   *holdings
	committer  *committer
	kafka      *kafkaStore
	mirror     *mirror

	startOnce  sync.Once
	membership sync.WaitGroup // the member's loop, which must end before it can leave
	goroutines sync.WaitGroup // the rest, some of which run the application's code
	stewarded  chan error     // receives the steward's last word

	solo    atomic.Bool // it reads chosen partitions, and does not join
	joins   atomic.Bool
	trouble atomic.Pointer[error] // of the last load

	// closeBegun is set before Close lets a waiting revocation go on, whose failure is
	// then Close's to report. The holdings learn of Close only after that.
	closeBegun atomic.Bool
}

func newSession(cfg *Config, c *cluster.Cluster, f *fetch.Fetcher, scout *group.Scout, g *gate) *session {
	s := &session{cfg: cfg, cluster: c, scout: scout, gate: g, stewarded: make(chan error, 1)}
	s.ctx, s.cancel = context.WithCancelCause(c.Context())
	s.member = group.NewMember(c, cfg.groupSettings(c), scout, s)
	s.holdings, s.committer, s.kafka, s.mirror = newHoldings(s.ctx, f), newCommitter(s), newKafkaStore(s), newMirror(s)
	return s
}

func (s *session) start() {
	s.startOnce.Do(func() {
		s.goroutines.Go(func() { s.stewarded <- s.steward() })
		s.membership.Go(func() { s.member.Run(s.ctx) })
		s.goroutines.Go(func() { s.committer.run(s.ctx) })
		s.goroutines.Go(func() { s.gate.watch(s.ctx, s.cfg.MaxPollInterval, s.member.SetStalled) })
		if s.cfg.Store != nil {
			s.goroutines.Go(func() { s.mirror.run(s.ctx) })
		}
	})
}

// Own implements group.Owner.
func (s *session) Own(target group.Target) {
	if target.Given {
		s.rebalances.Add(1)
	}
	// Under the holdings' lock, so that an idle member's empty target cannot follow Assign's.
	s.holdings.update(func() {
		if !s.solo.Load() && !s.holdings.closing {
			s.holdings.retarget(target)
		}
	})
}

// Lose implements group.Owner.
func (s *session) Lose(cause error) {
	had := len(s.holdings.partitions())
	s.holdings.lose(cause)
	if errors.Is(cause, ErrStalled) {
		s.complain(cause)
	}
	if had > 0 {
		s.cluster.Logger.Warn("Kafka consumer lost its partitions", "group", s.cfg.Group, "cause", cause)
	}
}

// Complain implements group.Owner.
func (s *session) Complain(err error, fatal bool) {
	if fatal {
		s.gate.fail(s.groupError(err))
	} else {
		s.complain(err)
	}
}

// complain has the next poll report err, unless that is nil.
func (s *session) complain(err error) {
	if err != nil && !s.gate.complain(&GroupError{Group: s.cfg.Group, Err: err}) {
		s.cluster.Logger.Debug("Kafka consumer has more to report", "group", s.cfg.Group, "error", err)
	}
}

func (s *session) groupError(err error) error {
	return &GroupError{Group: s.cfg.Group, Fatal: true, Err: err}
}

func (s *session) setTrouble(err error) { s.trouble.Store(&err) }

// explain says what is keeping the session from its partitions, if anything.
func (s *session) explain() error {
	if err := s.member.Trouble(); err != nil {
		return err
	}
	if err := s.trouble.Load(); err != nil {
		return *err
	}
	return nil
}

// await waits until the holdings meet a condition. It does not where that would
// never end: in the listener, and while the steward is waiting for the application.
func (s *session) await(ctx context.Context, condition func(*holdings) bool) error {
	s.start()
	for s.calledFrom(ctx) == fromApplication {
		held, gated := s.holdings.changed.Next(), s.gate.changed.Next()
		met := s.holdings.check(condition)
		if wanted, blocked := s.gate.contention(); blocked || met && !wanted {
			break
		}
		if err := s.gate.report(); err != nil {
			return err
		}
		select {
		case <-held:
		case <-gated:
		case <-s.ctx.Done():
			return context.Cause(s.ctx)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// callStore bounds a call to the OffsetStore.
func (s *session) callStore(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, s.cluster.RequestTimeout)
	defer cancel()
	if err := hooks.Call(func() error { return call(ctx) }); err != nil {
		return fmt.Errorf("%w: %w", errStore, err)
	}
	return nil
}

// close gives up the partitions and leaves the group. It keeps back a part of ctx's
// time for leaving, since otherwise the others would wait a whole session timeout.
func (s *session) close(ctx context.Context) (err error) {
	s.holdings.close()
	s.start()
	handover := ctx
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		handover, cancel = context.WithDeadline(ctx, deadline.Add(-min(time.Until(deadline)/4, leavePatience)))
		defer cancel()
	}
	select {
	case err = <-s.stewarded:
	case <-handover.Done():
		err = fmt.Errorf("the last commit was cut short: %w", cluster.Interrupted(handover, s.explain()))
	}
	s.cancel(fetch.ErrClosed)

	leaving, cancel := context.WithTimeout(ctx, leavePatience)
	defer cancel()
	s.membership.Wait()
	s.member.Leave(leaving)
	s.goroutines.Wait()
	s.kafka.hangUp()
	return err
}

// A caller says which of the consumer's own goroutines a context comes from, so
// that a call which would wait for that goroutine can do something else.
type caller int8

const (
	fromApplication caller = iota
	fromListener
	fromCommit
)

func (s *session) mark(ctx context.Context, from caller) context.Context {
	return context.WithValue(ctx, s, from)
}

func (s *session) calledFrom(ctx context.Context) caller {
	from, _ := ctx.Value(s).(caller)
	return from
}
