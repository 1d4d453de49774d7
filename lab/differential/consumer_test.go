package differential

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

type beat = kmsg.ConsumerGroupHeartbeatRequest

// A consumerMember is a client under the consumer protocol. Its epoch is 0 until it has joined.
type consumerMember struct {
	identity
	assigned []kmsg.ConsumerGroupHeartbeatRequestTopic
}

func rebalanceConsumers(s *sequence) {
	s.name("a", "b")
	s.create(s.topics[0], 4)
	s.create(s.topics[1], 1)
	group := s.prefix + "group"
	var members []*consumerMember
	for i := range 3 {
		members = append(members, &consumerMember{identity: identity{group: group, member: fmt.Sprint("member-", i), instance: pick(s, nil, nil, new(fmt.Sprint("instance-", i)))}})
	}
	heartbeat := func() { s.consumerHeartbeat(pick(s, members...)) }
	probe := func() { s.probeGroup(pick(s, members...).identity) }
	for range 3 {
		s.moves(40, heartbeat, heartbeat, heartbeat, heartbeat, probe, probe, probe, func() {
			s.moves(1, func() { s.consumerLeave(pick(s, members...)) }, func() { s.badConsumerHeartbeat(pick(s, members...)) }, func() { s.deleteGroups(group) })
		})
		s.moves(1, s.createPartitions, s.createPartitions, s.deleteTopics)
	}
	s.cleanUp()
}

func (s *sequence) subscription(joins bool) []string {
	a, b := s.topics[0].name, s.topics[1].name
	none := []string{}
	if joins {
		none = []string{s.prefix + "missing"} // Kafka may give partitions to a newcomer that names no topic
	}
	return pick(s, []string{a}, []string{a}, []string{a, b}, []string{b, a, s.prefix + "missing"}, none)
}

func (s *sequence) beatOf(m *consumerMember) *beat {
	req := &beat{Version: s.version(kmsg.ConsumerGroupHeartbeat), Group: m.group, MemberID: m.member, InstanceID: m.instance, MemberEpoch: m.epoch, RebalanceTimeoutMillis: -1}
	if m.epoch == 0 {
		m.assigned = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	}
	if m.epoch == 0 || s.oneIn(8) {
		// Only this assignor's plans are the same on every broker.
		req.RebalanceTimeoutMillis, req.SubscribedTopicNames, req.ServerAssignor, req.RackID = longMillis, s.subscription(m.epoch == 0), new("range"), mostly(s, nil, new("rack"))
	}
	if m.epoch == 0 || !s.oneIn(3) {
		req.Topics = m.assigned
	}
	return req
}

func (s *sequence) consumerHeartbeat(m *consumerMember) {
	resp := ask[*kmsg.ConsumerGroupHeartbeatResponse](s, s.beatOf(m))
	if resp.ErrorCode == 0 && s.oneIn(12) {
		return // the reply is lost
	}
	if m.epoch = resp.MemberEpoch; resp.Assignment != nil {
		m.assigned = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
		for _, t := range resp.Assignment.Topics {
			m.assigned = append(m.assigned, kmsg.ConsumerGroupHeartbeatRequestTopic(t))
		}
	}
}

func (s *sequence) consumerLeave(m *consumerMember) {
	if s.oneIn(4) {
		s.do(&kmsg.LeaveGroupRequest{
			Version: s.version(kmsg.LeaveGroup), Group: m.group, MemberID: m.member,
			Members: []kmsg.LeaveGroupRequestMember{{MemberID: pick(s, m.member, ""), InstanceID: m.instance}},
		})
		return
	}
	req := s.beatOf(m)
	req.MemberEpoch, m.epoch = pick[int32](s, -1, -2), 0
	if s.do(req); m.instance != nil && s.oneIn(2) {
		m.member += "+" // it restarts
	}
}

func (s *sequence) badConsumerHeartbeat(m *consumerMember) {
	req := s.beatOf(m)
	s.moves(1,
		func() { req.Group = pick(s, "", " ") },
		func() { req.Version, req.MemberID = 1, "" },
		func() { req.MemberID, req.MemberEpoch = "stranger", 1 },
		func() { req.MemberEpoch = pick(s, -3, m.epoch+1, max(1, m.epoch-1)) },
		func() {
			req.InstanceID, req.MemberEpoch = pick(s, new(""), new("unknown"), new("instance-0")), max(1, m.epoch)
		},
		func() { req.RackID = new("") },
		func() { req.ServerAssignor = new("sticky") },
		func() { req.Version, req.SubscribedTopicRegex = 1, new("(") },
		func() { req.MemberEpoch, req.Topics = 0, nil },
	)
	s.do(req)
}
