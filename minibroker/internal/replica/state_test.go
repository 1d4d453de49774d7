package replica

import (
	"errors"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/minibroker/internal/controller"
	"github.com/sluice/sluice/minibroker/internal/log"
	. "github.com/sluice/sluice/minibroker/internal/testkit"
)

func led(by, epoch int32, inSync ...int32) controller.Partition {
	return controller.Partition{Leader: by, LeaderEpoch: epoch, Replicas: []int32{1, 2, 3}, InSync: inSync}
}

func wantIs(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func wantOutcome(t *testing.T, s *state, w *Write, wantDecided bool, wantErr error) {
	t.Helper()
	decided, err := s.outcome(w)
	Equal(t, "decided", decided, wantDecided)
	wantIs(t, err, wantErr)
}

const maxLag = 30 * time.Second

// A leader is node 1's state, with a clock.
type leader struct {
	state
	now time.Time
}

func newLeader(a controller.Partition) *leader {
	l := &leader{newState(1, maxLag, Position{}, 0), time.Unix(1e9, 0)}
	l.decide(a)
	return l
}

func (l *leader) decide(a controller.Partition) { l.assign(l.now, a, 2) }
func (l *leader) wait(d time.Duration)          { l.now = l.now.Add(d) }

func (l *leader) reached(node int32, offset int64) {
	if at := (Position{Stored: offset, End: offset}); node == l.self {
		l.moved(l.now, at)
	} else {
		l.reported(l.now, node, Report{Position: at})
	}
}

func TestHighWatermarkIsWhatEveryInSyncReplicaHolds(t *testing.T) {
	s := newLeader(led(1, 0, 1, 2, 3))
	for _, step := range []struct {
		event string
		do    func()
		want  int64
	}{
		{"the leader stores 10", func() { s.reached(1, 10) }, 0},
		{"2 stores 8", func() { s.reached(2, 8) }, 0},
		{"3 stores 5", func() { s.reached(3, 5) }, 5},
		{"3 drops out", func() { s.decide(led(1, 0, 1, 2)) }, 8},
		{"2 drops out, leaving too few", func() { s.decide(led(1, 0, 1)) }, 8},
		{"3 is back, behind", func() { s.decide(led(1, 0, 1, 3)) }, 8},
		{"2 stores 10, out of sync", func() { s.reached(2, 10) }, 8},
		{"a new epoch voids what 2 held", func() { s.decide(led(1, 1, 1, 2)) }, 8},
		{"2 stores 9", func() { s.reached(2, 9) }, 9},
	} {
		step.do()
		Equal(t, step.event, s.highWatermark, step.want)
	}
}

func TestAWriteIsAnsweredWhenItsAcksAreMet(t *testing.T) {
	l := newLeader(led(1, 0, 1, 2))
	s := &l.state
	one, all := &Write{Receipt: log.Receipt{Next: 5}, acks: AcksLeader}, &Write{Receipt: log.Receipt{Next: 5}, acks: AcksAll}
	wantOutcome(t, s, one, false, nil)
	l.reached(1, 5)
	wantOutcome(t, s, one, true, nil)
	wantOutcome(t, s, all, false, nil)
	l.reached(2, 5)
	wantOutcome(t, s, all, true, nil)

	l.decide(led(1, 1, 1, 2)) // a new epoch, but the same leader
	wantOutcome(t, s, all, true, nil)

	l.decide(led(1, 1, 1))
	wantOutcome(t, s, all, true, wire.NotEnoughReplicasAfterAppend)
	all.Next = 6
	wantOutcome(t, s, all, false, nil)
	wantIs(t, s.checkWrite(AcksAll), wire.NotEnoughReplicas)
	wantIs(t, s.checkWrite(AcksLeader), nil)

	l.decide(led(2, 2, 1, 2))
	wantOutcome(t, s, all, true, wire.NotLeaderOrFollower)
	wantIs(t, s.checkWrite(AcksLeader), wire.NotLeaderOrFollower)

	l.decide(led(1, 3, 1, 2)) // its offsets may have been used again meanwhile
	wantOutcome(t, s, one, true, wire.NotLeaderOrFollower)
}

func TestMinInSyncIsCappedAtTheNumberOfReplicas(t *testing.T) {
	s := newLeader(controller.Partition{Leader: 1, Replicas: []int32{1}, InSync: []int32{1}})
	wantIs(t, s.checkWrite(AcksAll), nil)
}

func TestOnlyAFollowerThatStaysBehindForTheWholeLagLeavesTheISR(t *testing.T) {
	s := newLeader(led(1, 0, 1, 2, 3))
	s.wait(time.Hour)
	Equal(t, "a review is planned while idle", s.nextReview(s.now).IsZero(), true)

	// Node 2 is always one write behind. Node 3 creeps, and never gets the first.
	start := s.now
	for i := range int64(30) {
		s.reached(1, 100*(i+1))
		s.reached(2, 100*i)
		s.reached(3, i)
		Equal(t, "wanted", s.wantedInSync(s.now), []int32{1, 2, 3})
		s.wait(time.Second)
	}
	Equal(t, "review", s.nextReview(start), start.Add(maxLag))
	Equal(t, "wanted", s.wantedInSync(s.now), []int32{1, 2})
}

func TestAFollowerJoinsOnlyWithEveryCommittedRecord(t *testing.T) {
	s := newLeader(led(2, 0, 1, 2))
	s.reached(1, 10)
	s.learned(4)
	s.decide(led(1, 1, 1, 2))
	s.reached(3, 9) // the last leader may have committed all ten
	Equal(t, "wanted", s.wantedInSync(s.now), []int32{1, 2})
	s.reached(3, 10)
	Equal(t, "wanted", s.wantedInSync(s.now), []int32{1, 2, 3})

	s.reached(1, 12)
	s.reached(2, 12)
	Equal(t, "high watermark while 3 is joining", s.highWatermark, 10)

	died := led(1, 1, 1, 2)
	died.Offline = []int32{3}
	s.decide(died)
	Equal(t, "high watermark once it has died", s.highWatermark, 12)
	s.decide(led(1, 1, 1, 2))
	Equal(t, "wanted when it is back, with who knows what", s.wantedInSync(s.now), []int32{1, 2})
}
