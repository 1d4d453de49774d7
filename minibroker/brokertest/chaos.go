package brokertest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/minibroker"
)

// faultsPerRestart is how often [Env.Chaos] stops and starts an application's consumers.
const faultsPerRestart = 3

// An App is an application on trial. It may use any Kafka client, and tells a [Witness]
// what it sends and handles.
//
//	faults ──────────→ healed
//	Produce ─────────→ returns
//	Consume ──→ Consume ──→ … groups catch up ──→ returns → logs are read → Verdict
//
// Its functions run on goroutines of their own, and either may be nil. Its topics must
// keep every record for the length of the run.
type App struct {
	// Produce sends until ctx ends, and returns once its records have their results.
	Produce func(ctx context.Context, w *Witness) error

	// Consume handles records until ctx ends. It is stopped and called again now and
	// then, as a deployment would, so it makes and closes its own consumers.
	Consume func(ctx context.Context, w *Witness) error

	// Groups has each group's topics. It must handle and commit all their records.
	Groups map[string][]string

	// Copies maps a topic to one that must get each of its IDs exactly once.
	Copies map[string]string

	// ID names a record, which no other of its topic may share: its value. It must be
	// safe for concurrent use.
	ID func(client.Record) string

	// Patience is how long groups have to catch up once the faults are over, and a
	// function has to return: 3m, which outlasts Kafka's default timeouts.
	Patience time.Duration
}

// Chaos runs an application through a schedule of faults. If there is any finding, it
// fails the test with the verdict, the seed and the schedule.
func (e *Env) Chaos(schedule minibroker.Chaos, app App) {
	e.t.Helper()
	if v := e.TryChaos(schedule, app); len(v.Findings) > 0 {
		e.t.Error(v)
	} else {
		e.t.Log(v)
	}
}

// TryChaos is [Env.Chaos], except that it leaves the verdict to the caller.
func (e *Env) TryChaos(schedule minibroker.Chaos, app App) Verdict {
	e.t.Helper()
	var faults []string
	var hits int
	v, err := app.Try(e.t.Context(), e.Client, func(ctx context.Context, restart func()) (err error) {
		watched := schedule
		watched.OnFault = func(fault string) {
			if faults = append(faults, fault); len(faults)%faultsPerRestart == 0 {
				restart()
			}
			if schedule.OnFault != nil {
				schedule.OnFault(fault)
			}
		}
		hits, err = e.Broker.RunChaos(ctx, watched)
		return err
	})
	v.Seed, v.Schedule, v.Hits = schedule.Seed, faults, hits
	if err != nil {
		e.t.Fatalf("no verdict on seed %d: %v\nits faults: %q", v.Seed, err, faults)
	}
	if hits == 0 {
		v.find(Untested, "no fault struck a request")
	}
	return v
}

// Try is [Env.TryChaos] for any cluster, with faults of the caller's making. The faults
// function heals the cluster before it returns, and may call restart to have Consume
// stopped and called again, if it has handled a record since the last time.
// An error means that no verdict could be reached.
func (a App) Try(ctx context.Context, cl *client.Client, faults func(ctx context.Context, restart func()) error) (Verdict, error) {
	if a.Patience < 0 || cl == nil || faults == nil {
		return Verdict{}, fmt.Errorf("%w: a trial needs a client, faults, and a Patience that is not negative", client.ErrConfig)
	}
	a.Patience = cmp.Or(a.Patience, 3*time.Minute)
	w := &Witness{id: a.ID}
	if a.ID == nil {
		w.id = func(r client.Record) string { return string(r.Value) }
	}
	producing, consuming := launch(ctx, "Produce", a.Produce, w), launch(ctx, "Consume", a.Consume, w)
	err := faults(ctx, func() {
		// A member that could not leave holds its group up for a session. Restarts during
		// that would leave more such, and keep the group idle through every fault.
		if w.stirred.Swap(false) {
			consuming.restart()
		}
	})
	crashes := []error{producing.stop(a.Patience)}
	var settled *history
	if err == nil {
		settled, err = a.settle(ctx, cl, w, consuming.done)
	}
	if crashes = append(crashes, consuming.stop(a.Patience)); err != nil {
		return Verdict{}, errors.Join(append(crashes, err)...)
	}

	// Work that was under way has ended by now. Commits made on closing do not count.
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	h, err := a.gather(ctx, cl, w)
	if err != nil {
		return Verdict{}, err
	}
	h.open, h.positions = settled.open, settled.positions
	v := judge(h)
	for _, crash := range crashes {
		if crash != nil {
			v.find(Crashed, "%v", crash)
		}
	}
	return v, nil
}

// settle waits until the groups and copies have caught up and no transaction is open, and returns
// the last history that it took.
func (a App) settle(ctx context.Context, cl *client.Client, w *Witness, consumed <-chan struct{}) (*history, error) {
	deadline := time.Now().Add(a.Patience)
	for pause := 100 * time.Millisecond; ; pause = min(3*pause, 5*time.Second) {
		hopeless := false
		select {
		case <-consumed:
			hopeless = true // nobody is left to advance the groups
		default:
		}
		bounded, cancel := context.WithTimeout(ctx, patience)
		h, err := a.gather(bounded, cl, w)
		cancel()
		if err == nil && h.open == nil && (hopeless || h.caughtUp()) || time.Now().After(deadline) {
			return h, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
