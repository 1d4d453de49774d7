package replica

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/minibroker/internal/controller"
)

// AnyEpoch is what a client sends when it does not know the leader's epoch.
const AnyEpoch = -1

// Acks is how much a producer wants to have happened before it is answered.
type Acks int16

// The values that Kafka defines.
const (
	AcksNone   Acks = 0
	AcksLeader Acks = 1
	AcksAll    Acks = -1
)

// state is a replica's part in replication. It has no clock, lock or disk.
type state struct {
	self       int32
	maxLag     time.Duration
	assignment controller.Partition
	minInSync  int

	own           Position
	highWatermark int64

	// While it leads.
	electedIn  int32 // the epoch since which it has led without a break
	epochStart int64 // where its log ended when the present epoch began
	followers  map[int32]*follower
}

// A Position is how much of the log a replica has.
type Position struct {
	Start  int64
	Stored int64 // see log.Progress
	End    int64
}

func newState(self int32, maxLag time.Duration, own Position, highWatermark int64) state {
	return state{
		self: self, maxLag: maxLag, own: own, highWatermark: highWatermark,
		assignment: controller.Partition{Leader: controller.NoLeader, LeaderEpoch: -1},
	}
}

func (s *state) leads() bool { return s.assignment.Leader == s.self }

// follows reports whether there is a leader to copy from.
func (s *state) follows() bool {
	return s.assignment.Leader != controller.NoLeader && !s.leads() && !slices.Contains(s.assignment.Offline, s.self)
}

// assign takes the controller's decision, and reports whether it starts an
// epoch as leader.
func (s *state) assign(now time.Time, a controller.Partition, minInSync int) (elected bool) {
	newEpoch, led := a.LeaderEpoch != s.assignment.LeaderEpoch, s.leads()
	s.assignment, s.minInSync = a, min(minInSync, len(a.Replicas))
	if newEpoch {
		// The others may have truncated their logs for another leader.
		s.followers, s.epochStart = nil, s.own.End
	}
	if !s.leads() {
		return false
	}
	if !led {
		s.electedIn = a.LeaderEpoch
	}
	s.enlist(now)
	s.advance()
	return newEpoch
}

// resign ends its part in the partition.
func (s *state) resign() { s.assignment.Leader, s.followers = controller.NoLeader, nil }

// moved notes where this replica's own log now stands.
func (s *state) moved(now time.Time, own Position) {
	s.own = own
	s.highWatermark = min(max(s.highWatermark, own.Start), own.End)
	for _, f := range s.followers {
		f.pace(now, own.End)
	}
	s.advance()
}

// learned notes the leader's high watermark, on a follower whose log agrees with it.
func (s *state) learned(highWatermark int64) {
	s.highWatermark = max(s.highWatermark, min(highWatermark, s.own.Stored))
}

// advance raises the high watermark to what every in-sync replica holds. While
// they are too few it stands still, so nothing is read that too few nodes have.
func (s *state) advance() {
	if !s.leads() || s.tooFewInSync() {
		return
	}
	lowest := s.own.Stored
	for _, f := range s.followers {
		// One that is joining counts already, or it could join without some
		// committed record.
		if f.inSync || f.joining {
			lowest = min(lowest, f.Stored)
		}
	}
	s.highWatermark = max(s.highWatermark, lowest)
}

func (s *state) tooFewInSync() bool { return len(s.assignment.InSync) < s.minInSync }

// highWatermarkLags reports whether an earlier leader may have shown consumers
// a higher one (KIP-207).
func (s *state) highWatermarkLags() bool { return s.highWatermark < s.epochStart }

// checkEpoch decides whether to serve a client that believes in this epoch.
func (s *state) checkEpoch(epoch int32) error {
	switch {
	case epoch != AnyEpoch && epoch < s.assignment.LeaderEpoch:
		return wire.FencedLeaderEpoch
	case epoch > s.assignment.LeaderEpoch:
		return wire.UnknownLeaderEpoch
	}
	return nil
}

// checkLeader is checkEpoch for what only a leader serves.
func (s *state) checkLeader(epoch int32) error {
	if err := s.checkEpoch(epoch); err != nil || s.leads() {
		return err
	}
	return wire.NotLeaderOrFollower
}

// checkFollower decides whether node may fetch as a follower.
func (s *state) checkFollower(node, epoch int32) error {
	switch err := s.checkLeader(epoch); {
	case err != nil || s.followers[node] != nil:
		return err
	case epoch != AnyEpoch:
		return wire.UnknownLeaderEpoch
	}
	return wire.NotLeaderOrFollower
}

// checkWrite decides whether to append a batch.
func (s *state) checkWrite(acks Acks) error {
	if err := s.checkLeader(AnyEpoch); err != nil {
		return err
	}
	if acks == AcksAll && s.tooFewInSync() {
		return fmt.Errorf("%w: %d are in sync, and min.insync.replicas is %d", wire.NotEnoughReplicas, len(s.assignment.InSync), s.minInSync)
	}
	return nil
}

// outcome decides whether a write can be answered yet, and how.
func (s *state) outcome(w *Write) (decided bool, err error) {
	switch {
	case !s.leads() || w.epoch < s.electedIn:
		// The log may since have been cut, and these offsets used again.
		return true, wire.NotLeaderOrFollower
	case w.acks != AcksAll:
		return s.own.Stored >= w.Next, nil
	case s.highWatermark < w.Next:
		return false, nil // also with too few in sync, since one may come back in time
	case s.tooFewInSync():
		return true, wire.NotEnoughReplicasAfterAppend
	}
	return true, nil
}
