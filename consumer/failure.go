package consumer

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/cluster"
)

// errNoVerdict tells the breaker of a call that says nothing of what the handler depends on.
var errNoVerdict = errors.New("the call was cut short")

// A setback is what has gone wrong with a record or a batch so far.
type setback struct {
	offset   int64
	attempts int // that failed
	charged  int // those of them that were not put down to an outage
	err      error
	final    bool // there will be no more
}

// A judge applies a FailurePolicy. It is safe for concurrent use.
type judge struct {
	retries int
	backoff cluster.Backoff

	breaker  *gobreaker.TwoStepCircuitBreaker[struct{}] // nil without one
	outage   atomic.Pointer[outage]                     // nil while it is closed
	lastErr  atomic.Pointer[error]
	cooldown time.Duration
}

type outage struct {
	err   error
	until time.Time // when the next call is tried
}

func newJudge(policy FailurePolicy, logger *slog.Logger) *judge {
	j := &judge{retries: policy.Retries, backoff: cluster.Backoff{Min: policy.RetryBackoff, Max: policy.MaxRetryBackoff}}
	if policy.Breaker != nil {
		j.cooldown, j.breaker = policy.Breaker.Cooldown, j.newBreaker(*policy.Breaker, logger)
	}
	return j
}

func (j *judge) newBreaker(cfg client.Breaker, logger *slog.Logger) *gobreaker.TwoStepCircuitBreaker[struct{}] {
	return gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     cfg.Cooldown,
		ReadyToTrip: func(n gobreaker.Counts) bool { return int64(n.ConsecutiveFailures) >= int64(cfg.Failures) },
		IsExcluded:  func(err error) bool { return errors.Is(err, errNoVerdict) || isPermanent(err) },
		OnStateChange: func(_ string, from, to gobreaker.State) {
			switch to {
			case gobreaker.StateOpen:
				// It stays open up to and including the cooldown's last instant.
				j.outage.Store(&outage{*j.lastErr.Load(), time.Now().Add(j.cooldown + time.Millisecond)})
				if from == gobreaker.StateClosed {
					logger.Warn("Kafka consumer's handlers keep failing, so it waits", "error", *j.lastErr.Load())
				}
			case gobreaker.StateClosed:
				j.outage.Store(nil)
				logger.Info("Kafka consumer's handlers work again")
			case gobreaker.StateHalfOpen:
			}
		},
	})
}

// A permit lets one call start, and must be told how it went.
type permit func(error)

func unguarded(error) {}

// allow returns nil while the breaker is open, or is trying another call.
func (j *judge) allow() permit {
	if j.breaker == nil {
		return unguarded
	}
	done, err := j.breaker.Allow()
	if err != nil {
		return nil
	}
	return done
}

// cooling returns how much longer the breaker stays open, if it is.
func (j *judge) cooling() time.Duration {
	if o := j.outage.Load(); o != nil {
		return time.Until(o.until)
	}
	return 0
}

// failed notes a failed call, and returns the pause before the next, unless s is now final.
func (j *judge) failed(s *setback, p permit, err error) time.Duration {
	j.lastErr.Store(&err)
	p(err)
	s.attempts, s.err = s.attempts+1, err
	if j.outage.Load() == nil {
		s.charged++
	}
	s.final = isPermanent(err) || s.charged > j.retries
	return j.backoff.After(max(s.charged, 1))
}
