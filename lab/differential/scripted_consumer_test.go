package differential

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

// beat says everything if it joins, and otherwise only what it owns, if that is given.
func (s *script) beat(group, member string, epoch int32, owned ...int32) *beat {
	req := &beat{Version: 1, Group: group, MemberID: member, MemberEpoch: epoch, RebalanceTimeoutMillis: -1}
	if epoch == 0 {
		// Only this assignor's plans are the same on every broker.
		req.RebalanceTimeoutMillis, req.SubscribedTopicNames, req.ServerAssignor = 60_000, []string{"t"}, new("range")
		req.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	}
	if owned != nil {
		req.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{{TopicID: s.topicID, Partitions: owned}}
	}
	return req
}

func epochOf(resp kmsg.Response) int32 {
	return resp.(*kmsg.ConsumerGroupHeartbeatResponse).MemberEpoch
}

func consumerRefusals(s *script) {
	for _, c := range []struct {
		what  string
		spoil func(*beat)
	}{
		{"no group ID", func(r *beat) { r.Group = " " }},
		{"no member ID", func(r *beat) { r.MemberID = "" }},
		{"empty instance", func(r *beat) { r.InstanceID = new("") }},
		{"empty rack", func(r *beat) { r.RackID = new("") }},
		{"no timeout", func(r *beat) { r.RebalanceTimeoutMillis = -1 }},
		{"null partitions", func(r *beat) { r.Topics = nil }},
		{"no subscription", func(r *beat) { r.SubscribedTopicNames = nil }},
		{"unknown assignor", func(r *beat) { r.ServerAssignor = new("sticky") }},
		{"bad expression", func(r *beat) { r.SubscribedTopicRegex = new("(") }},
		{"epoch -3", func(r *beat) { r.MemberEpoch = -3 }},
		{"away, not static", func(r *beat) { r.MemberEpoch = -2 }},
		{"leaves no group", func(r *beat) { r.MemberEpoch = -1 }},
		{"stays in no group", func(r *beat) { r.MemberEpoch = 1 }},
	} {
		req := s.beat("none", "m", 0)
		c.spoil(req)
		s.step(c.what, req)
	}
	s.describe("after refusals", "none")
	idle := s.beat("idle", "m", 0)
	idle.SubscribedTopicNames = []string{}
	s.step("no topics", idle)
	s.describe("no topics", "idle")

	fickle := s.beat("fickle", "m", epochOf(s.step("one assignor", s.beat("fickle", "m", 0))))
	fickle.ServerAssignor = new("uniform")
	s.step("another assignor", fickle)
	s.describe("another assignor", "fickle")
}

func consumerMembers(s *script) {
	const g = "consumer"
	static := func(req *beat) *beat {
		req.InstanceID = new("i")
		return req
	}
	first := epochOf(s.step("first", static(s.beat(g, "a", 0))))
	s.step("nothing new", s.beat(g, "a", first))
	second := epochOf(s.step("second", s.beat(g, "b", 0)))
	s.step("told to revoke", s.beat(g, "a", first))
	s.describe("revoking", g)
	s.step("revoking", s.commit(9, g, "a", first, 3))
	s.step("not revoked yet", s.beat(g, "a", first, 0, 1, 2))
	s.step("not released yet", s.beat(g, "b", second))
	s.step("revoked", s.beat(g, "a", first, 0, 1))
	s.step("missed that reply", s.beat(g, "a", first, 0, 1))
	s.step("behind, and owns too much", s.beat(g, "a", first, 0, 1, 2))
	s.step("ahead", s.beat(g, "a", second+1))
	s.step("stranger", s.beat(g, "stranger", second))
	s.step("released", s.beat(g, "b", second))
	s.describe("stable", g)

	for _, epoch := range []int32{-1, first, second, second + 1} {
		for _, member := range []string{"", "a"} {
			s.step("commit what it kept", s.commit(9, g, member, epoch, 0))
			s.step("commit what it gave up", s.commit(10, g, member, epoch, 0, 3))
			fetch := s.fetch(9, g, 0)
			fetch.Groups[0].MemberID, fetch.Groups[0].MemberEpoch = &member, epoch
			s.step("fetch as a member", fetch)
		}
	}
	s.step("an old version", s.commit(8, g, "a", second, 0))
	s.step("live", deleteOffsets(g))
	s.step("live", &kmsg.DeleteGroupsRequest{Version: 2, Groups: []string{g}})
	s.step("the other protocol", join(9, g, "", "range"))
	s.step("the other protocol", heartbeat(g, "a", second))
	s.step("the other protocol", syncGroup(g, "a", second))

	s.step("joins again", s.beat(g, "b", 0))
	s.step("joins again", static(s.beat(g, "a", 0)))
	s.step("instance in use", static(s.beat(g, "c", 0)))
	s.step("instance of another", static(s.beat(g, "b", second)))
	s.step("away", static(s.beat(g, "a", -2)))
	s.describe("away", g)
	s.step("successor", static(s.beat(g, "c", 0)))
	s.step("predecessor", static(s.beat(g, "a", second)))
	s.step("leave", s.beat(g, "b", -1))
	s.describe("assigning", g)
	s.step("inherits", s.beat(g, "c", second))
	s.step("removed by a tool", leave(5, g, "", new("i")))
	s.describe("empty", g)
	s.step("a change of protocol", join(3, g, "", "range"))
	s.step("a change of protocol", s.fetch(9, g))
}
