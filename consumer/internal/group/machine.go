package group

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/assignors"
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/cluster"
	"github.com/sluice/sluice/internal/offsets"
	"github.com/sluice/sluice/internal/wire"
)

// ErrStalled is consumer.ErrStalled.
var ErrStalled = errors.New("the consumer was not polled within MaxPollInterval, and left its group")

var errOutOfTouch = errors.New("the coordinator has not answered for a whole session timeout")

// Settings configures a member. consumer.Config describes the fields.
type Settings struct {
	Group          string
	InstanceID     *string
	Rack           string
	Incremental    bool // KIP-848
	Assignors      []assignors.Assignor
	ServerAssignor *string
	Backoff        cluster.Backoff

	SessionTimeout, Heartbeat, RebalanceTimeout time.Duration
}

// A Target is what the consumer should hold.
type Target struct {
	Partitions []client.TopicPartition // sorted
	Serial     uint64
	Given      bool // by the group, not for want of a subscription
	Interim    bool // it only clears the way for an assignment
}

// facts are what the world around a machine is like.
type facts struct {
	now      time.Time
	view     View
	released uint64 // the last target that the consumer holds nothing beyond
	stalled  bool
	doubts   uint64 // how often the consumer has asked whether it is still a member
}

// An action is what a machine wants done next: a request, or else a wait.
type action struct {
	request kmsg.Request
	until   time.Time // when to stop waiting, for new facts or for the answer; zero is never

	// What the loop adds to the request, since that runs the application's code.
	introduce *assignors.Member       // a join's protocols
	planFor   *kmsg.JoinGroupResponse // a leader's plan
}

// An answer is how a request went.
type answer struct {
	response kmsg.Response // nil if there was none
	err      error
	planned  map[string]int32 // the partition counts that a leader's plan is based on
}

// A machine decides a member's requests, one at a time.
type machine interface {
	next(facts) action
	answered(facts, answer)
	// farewell returns the request that a closing member sends, if any.
	farewell() kmsg.Request
	shared() *standing
}

// standing is the part of a machine that does not depend on the protocol.
type standing struct {
	Settings

	// What the loop passes on after each step. It clears the errors.
	identity  offsets.Identity
	target    Target
	confirmed uint64 // the doubts that have been put to rest
	puzzled   bool   // the view lacks a topic that was assigned
	lost      error
	complaint error
	fatal     error

	asked    facts     // as they were when the last request was made
	contact  time.Time // the session has lasted at least until then
	beatAt   time.Time
	retryAt  time.Time
	failures int
}

func (s *standing) shared() *standing { return s }

func (s *standing) aim(partitions []client.TopicPartition, interim bool) {
	s.target = Target{Partitions: partitions, Serial: s.target.Serial + 1, Interim: interim, Given: !interim}
}

// forfeit gives up everything at once, without the chance to commit.
func (s *standing) forfeit(cause error) {
	s.lost = cause
	s.aim(nil, true)
}

func (s *standing) released(f facts) bool { return f.released >= s.target.Serial }

// expiry is when the coordinator may have given the member's partitions away. A
// member that is cut off has to work that out for itself.
func (s *standing) expiry() time.Time {
	if len(s.target.Partitions) == 0 {
		return time.Time{}
	}
	return s.contact.Add(s.SessionTimeout)
}

func (s *standing) expired(now time.Time) bool {
	return !s.expiry().IsZero() && !now.Before(s.expiry())
}

func (s *standing) waitUntil(t time.Time) action {
	if expiry := s.expiry(); !expiry.IsZero() && expiry.Before(t) {
		t = expiry
	}
	return action{until: t}
}

func (s *standing) beatDue(f facts) bool { return !f.now.Before(s.beatAt) || f.doubts > s.asked.doubts }

// idle reports whether there is no reason to join yet.
func (s *standing) idle(f facts) bool {
	nothing := f.view.Known && len(f.view.Subscribed) == 0
	if nothing && (s.target.Interim || s.target.Serial == 0) {
		s.aim(nil, false)
		s.target.Given = false
	}
	return f.stalled || nothing || !f.view.Known
}

// succeeded notes an answer which shows that the member still belongs.
func (s *standing) succeeded() {
	s.contact, s.failures, s.confirmed = s.asked.now, 0, s.asked.doubts
}

// failed takes an error that the protocol has no particular use for.
func (s *standing) failed(now time.Time, err error) {
	switch {
	case errors.Is(err, wire.FencedInstanceID):
		s.fatal = fmt.Errorf("another consumer has taken over this InstanceID: %w", err)
		s.forfeit(s.fatal)
	case errors.Is(err, wire.RebalanceInProgress): // a join that the coordinator could not replicate in time
	case !cluster.Retriable(err):
		s.complaint = err
	}
	s.failures++
	s.retryAt = now.Add(s.Backoff.After(s.failures))
}

func millis(d time.Duration) int32 { return int32(d.Milliseconds()) }
