package txn

import (
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/minibroker/internal/coordinator/machine"
	"github.com/sluice/sluice/minibroker/internal/settings"
	. "github.com/sluice/sluice/minibroker/internal/testkit"
)

const id = "x"

var (
	nobody = Producer{None, None}
	t0, t1 = Partition{"t", 0}, Partition{"t", 1}
)

// A rig does for a table what a shard does, with the ID x.
type rig struct {
	*Table
	t       *testing.T
	now     time.Time
	wake    time.Time
	log     []machine.Record
	tasks   []any
	replies []machine.Reply
	full    bool // nothing can be stored
	spare   int64
}

func newRig(t *testing.T, version string) *rig {
	broker, err := settings.Parse(map[string]string{"transaction.version": version})
	Must(t, err)
	return &rig{Table: NewTable(&broker.Transactions), t: t, now: time.UnixMilli(1e12)}
}

func (r *rig) step(event func(*machine.Step)) {
	step := &machine.Step{Now: r.now, Asker: 1}
	event(step)
	if r.wake = machine.Earlier(r.wake, step.Wake); r.full {
		return
	}
	for _, record := range step.Records {
		Must(r.t, r.Apply(record))
	}
	r.log, r.tasks, r.replies = append(r.log, step.Records...), append(r.tasks, step.Tasks...), append(r.replies, step.Replies...)
}

func (r *rig) pass(d time.Duration) {
	until := r.now.Add(d)
	for !r.wake.IsZero() && !r.wake.After(until) {
		r.now, r.wake = r.wake, time.Time{}
		r.step(r.Tick)
	}
	r.now = until
}

func (r *rig) failOver() {
	r.Table, r.tasks, r.wake = NewTable(r.settings), nil, time.Time{}
	for _, record := range r.log {
		Must(r.t, r.Apply(record))
	}
	r.step(r.Resume)
}

// ask offers a spare producer ID only if the table calls for one.
func (r *rig) ask(event func(*machine.Step, int64) (Producer, error)) (p Producer, err error) {
	if r.step(func(s *machine.Step) { p, err = event(s, None) }); errors.Is(err, ErrNeedsID) {
		r.spare++
		r.step(func(s *machine.Step) { p, err = event(s, r.spare) })
	}
	return p, err
}

func (r *rig) init(holder Producer) string {
	return outcome(r.ask(func(s *machine.Step, spare int64) (Producer, error) { return r.Init(s, id, time.Minute, holder, spare) }))
}

func (r *rig) add(holder Producer, partitions ...Partition) string {
	return outcome(r.ask(func(s *machine.Step, _ int64) (Producer, error) {
		return holder, r.Add(s, id, holder, partitions, false)
	}))
}

func (r *rig) end(holder Producer, commit bool) string {
	return outcome(r.ask(func(s *machine.Step, _ int64) (Producer, error) { return holder, r.End(s, id, holder, commit) }))
}

func (r *rig) bump(holder Producer, commit bool) string {
	return outcome(r.ask(func(s *machine.Step, spare int64) (Producer, error) {
		return r.EndAndBump(s, id, holder, commit, spare)
	}))
}

func outcome(p Producer, err error) string {
	if code, ok := errors.AsType[wire.Code](err); ok {
		return code.Error()
	}
	return fmt.Sprint(p.ID, "/", p.Epoch)
}

// mark performs the one task that there must be.
func (r *rig) mark(p Producer, commit bool, partitions ...Partition) {
	r.t.Helper()
	Equal(r.t, "tasks", r.tasks, []any{Markers{id, p, commit, partitions}})
	r.tasks = nil
	r.step(func(s *machine.Step) { r.Marked(s, id) })
}

func (r *rig) want(got string, want any) {
	r.t.Helper()
	Equal(r.t, "outcome", got, fmt.Sprint(want))
}

func (r *rig) state() string {
	d, err := r.Describe(id)
	if err != nil {
		return err.Error()
	}
	return d.State
}

// at starts with producer 1 in an epoch.
func (r *rig) at(epoch int16) Producer {
	r.want(r.init(nobody), "1/0")
	e := *r.entries[id]
	e.producer.Epoch = epoch
	r.step(func(s *machine.Step) { r.store(s, id, e) })
	return e.producer
}

func TestABumpCanBeRepeatedEvenAtANewCoordinator(t *testing.T) {
	r := newRig(t, "2")
	r.want(r.init(Producer{77, 5}), "1/0")
	r.want(r.init(Producer{1, 0}), "1/1")
	r.failOver()
	r.want(r.init(Producer{1, 0}), "1/1")
	r.want(r.init(Producer{2, 1}), wire.ProducerFenced)
	r.want(r.init(nobody), "1/2")
	r.want(r.init(Producer{1, 1}), wire.ProducerFenced)
}

func TestTheOldProtocolKeepsTheEpochAndRepeatsTheOutcome(t *testing.T) {
	r := newRig(t, "1")
	p := r.at(0)
	r.want(r.end(p, false), wire.InvalidTxnState)
	r.add(p, t1)
	r.add(p, t1, t0)
	stored := len(r.log)
	r.add(p, t0)
	Equal(t, "records for a partition that it has", len(r.log), stored)
	r.want(r.end(p, true), "1/0")
	for _, got := range []string{r.end(p, true), r.add(p, t0), r.init(nobody)} {
		r.want(got, wire.ConcurrentTransactions)
	}
	r.failOver()
	r.mark(p, true, t0, t1)
	r.want(r.end(p, true), "1/0")
	r.want(r.end(p, false), wire.InvalidTxnState)
	r.want(outcome(p, r.Verify(id, p, t0)), wire.TransactionAbortable)
}

func TestUnderKIP890ARepeatIsKnownByItsEpoch(t *testing.T) {
	r := newRig(t, "2")
	p := r.at(0)
	r.want(r.bump(p, true), wire.InvalidTxnState)
	r.want(r.bump(p, false), "1/1")
	r.mark(Producer{1, 1}, false)
	r.want(r.bump(p, false), "1/1")
	r.want(r.bump(p, true), wire.InvalidTxnState)
	r.add(Producer{1, 1}, t0)
	r.want(r.bump(p, false), wire.ProducerFenced)
	r.want(r.bump(Producer{2, 1}, false), wire.InvalidProducerIDMapping)
	r.want(r.state(), "Ongoing")
}

func TestAProducerWhoseEpochsRunOutGetsANewID(t *testing.T) {
	const last = math.MaxInt16 - 1
	r := newRig(t, "2")
	r.want(r.init(r.at(last-1)), "1/32766")
	for range 2 {
		r.want(r.init(Producer{1, last}), "2/0")
		r.failOver()
	}

	r = newRig(t, "2")
	p := r.at(last)
	r.add(p, t0)
	r.want(r.bump(p, true), "2/0")
	r.want(r.add(Producer{2, 0}, t0), wire.ConcurrentTransactions)
	r.failOver()
	r.mark(Producer{1, last + 1}, true, t0)
	r.want(r.bump(p, true), "2/0")
	r.want(r.add(Producer{2, 0}, t0), "2/0")

	r = newRig(t, "1")
	r.add(r.at(last), t0)
	r.want(r.init(nobody), wire.ConcurrentTransactions)
	r.mark(Producer{1, last + 1}, false, t0)
	r.want(r.init(nobody), "2/0")
}

// In the last epoch, a second timeout could not fence it, and it would commit half a transaction.
func TestAProducerThatTimesOutIsNeverGivenTheLastEpoch(t *testing.T) {
	const last = math.MaxInt16 - 1
	for _, goOn := range []func(*rig, Producer) string{(*rig).init, func(r *rig, p Producer) string { return r.bump(p, false) }} {
		r := newRig(t, "2")
		p := r.at(last)
		r.add(p, t0)
		r.pass(time.Minute)
		r.mark(Producer{1, last + 1}, false, t0)
		for range 2 {
			r.want(goOn(r, p), "2/0")
			r.failOver()
		}
	}
}

func TestOnlyUnderKIP890CanAProducerGoOnAfterATimeout(t *testing.T) {
	for version, want := range map[string]any{"1": wire.ProducerFenced, "2": "1/1"} {
		r := newRig(t, version)
		p := r.at(0)
		r.add(p, t0)
		r.pass(30 * time.Second)
		r.add(p, t1)
		r.failOver()
		r.pass(30*time.Second - time.Millisecond)
		r.want(r.state(), "Ongoing")
		r.pass(time.Millisecond)
		r.mark(Producer{1, 1}, false, t0, t1)
		r.want(r.init(p), want)
	}
}

func TestWhatCouldNotBeStoredUnaskedIsTriedAgain(t *testing.T) {
	r := newRig(t, "2")
	r.add(r.at(0), t0)
	r.full = true
	r.pass(time.Minute + time.Second)
	r.want(r.state(), "Ongoing")
	r.full = false
	r.pass(retryDelay)
	r.full = true
	r.mark(Producer{1, 1}, false, t0)
	r.pass(time.Second)
	r.want(r.state(), "PrepareAbort")
	r.full = false
	r.pass(retryDelay)
	r.want(r.state(), "CompleteAbort")
}

func TestAnIdleIDExpires(t *testing.T) {
	r := newRig(t, "2")
	p := r.at(0)
	r.pass(7*24*time.Hour - time.Millisecond)
	r.want(r.state(), "Empty")
	r.pass(time.Second)
	Equal(t, "next wake", r.wake, time.Time{})
	r.failOver()
	r.want(r.state(), wire.TransactionalIDNotFound)
	r.want(r.add(p, t0), wire.InvalidProducerIDMapping)
}

func TestAWaitForTheMarkersEndsWithThemOrWithItsPatience(t *testing.T) {
	r := newRig(t, "1")
	p := r.at(0)
	r.add(p, t0)
	r.end(p, true)
	await := func(s *machine.Step) { r.AwaitEnd(s, id) }
	r.step(await)
	r.pass(Patience - time.Millisecond)
	r.step(await)
	Equal(t, "replies", len(r.replies), 0)
	r.pass(time.Millisecond)
	Equal(t, "replies", len(r.replies), 1)
	r.mark(p, true, t0)
	Equal(t, "replies", len(r.replies), 2)
}

func TestAListingIsFiltered(t *testing.T) {
	r := newRig(t, "2")
	r.add(r.at(0), t0)
	r.pass(time.Second)
	for i, c := range []struct {
		req  kmsg.ListTransactionsRequest
		want int
	}{
		{kmsg.ListTransactionsRequest{StateFilters: []string{"Ongoing"}, ProducerIDFilters: []int64{1}, DurationFilterMillis: 999, TransactionalIDPattern: new("|x")}, 1},
		{kmsg.ListTransactionsRequest{StateFilters: []string{"Nonsense"}}, 0},
		{kmsg.ListTransactionsRequest{ProducerIDFilters: []int64{2}}, 0},
		{kmsg.ListTransactionsRequest{DurationFilterMillis: 1000}, 0},
		{kmsg.ListTransactionsRequest{TransactionalIDPattern: new("y*")}, 0},
	} {
		f, err := ParseFilter(&c.req)
		Must(t, err)
		Equal(t, fmt.Sprint("listed in case ", i), len(r.List(&machine.Step{Now: r.now}, f)), c.want)
	}
	_, err := ParseFilter(&kmsg.ListTransactionsRequest{TransactionalIDPattern: new("(")})
	r.want(outcome(nobody, err), wire.InvalidRegularExpression)
}
