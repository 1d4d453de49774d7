package differential

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// An identity is who a request to a group claims to be from.
type identity struct {
	group    string
	member   string
	instance *string
	epoch    int32 // or generation
}

// distort leaves most claims as they are.
func (s *sequence) distort(who identity) identity {
	if s.oneIn(3) {
		s.moves(1,
			func() { who.group = pick(s, "", s.prefix+"none") },
			func() { who.member = pick(s, "", "stranger") },
			func() { who.instance = pick(s, nil, new("unknown"), new("instance-0")) },
			func() { who.epoch = pick(s, who.epoch+1, who.epoch-1, -1) },
			func() { who = identity{group: who.group, epoch: -1} },
		)
	}
	return who
}

func (s *sequence) commitMetadata() *string {
	return mostly(s, new(string(s.bytes())), nil, new(strings.Repeat("é", 4096)), new(strings.Repeat("x", 4097)))
}

func (s *sequence) offsetCommit(who identity) {
	if who.group == "" {
		who.group = s.prefix + "none" // Kafka would store these, for all sequences to see
	}
	req := &kmsg.OffsetCommitRequest{
		Version: s.version(kmsg.OffsetCommit), Group: who.group, MemberID: who.member, InstanceID: who.instance, Generation: who.epoch, RetentionTimeMillis: mostly(s, -1, day),
	}
	for _, t := range s.someTopics() {
		offsets := kmsg.OffsetCommitRequestTopic{Topic: t.name, TopicID: t.id}
		for _, index := range s.somePartitions(t) {
			offsets.Partitions = append(offsets.Partitions, kmsg.OffsetCommitRequestTopicPartition{
				Partition: index, Offset: s.Int64N(100) - 3, LeaderEpoch: s.Int32N(5) - 2, Metadata: s.commitMetadata(),
			})
		}
		req.Topics = append(req.Topics, offsets)
	}
	s.do(req)
}

func (s *sequence) offsetFetch(who identity) {
	req := &kmsg.OffsetFetchRequest{Version: s.version(kmsg.OffsetFetch), Group: who.group, RequireStable: s.oneIn(2)}
	g := kmsg.OffsetFetchRequestGroup{Group: who.group, MemberEpoch: -1}
	if s.oneIn(2) {
		g.MemberID, g.MemberEpoch = &who.member, who.epoch
	}
	if !s.oneIn(3) {
		for _, t := range s.someTopics() {
			indexes := s.somePartitions(t)
			req.Topics = append(req.Topics, kmsg.OffsetFetchRequestTopic{Topic: t.name, Partitions: indexes})
			g.Topics = append(g.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: t.name, TopicID: t.id, Partitions: indexes})
		}
	}
	req.Groups = append(mostly(s, nil, []kmsg.OffsetFetchRequestGroup{{Group: s.prefix + "other", MemberEpoch: -1}}), g)
	s.do(req)
}

func (s *sequence) offsetDelete(group string) {
	req := &kmsg.OffsetDeleteRequest{Version: s.version(kmsg.OffsetDelete), Group: group}
	for _, t := range s.someTopics() {
		doomed := kmsg.OffsetDeleteRequestTopic{Topic: t.name}
		for _, index := range s.somePartitions(t) {
			doomed.Partitions = append(doomed.Partitions, kmsg.OffsetDeleteRequestTopicPartition{Partition: index})
		}
		req.Topics = append(req.Topics, doomed)
	}
	s.do(req)
}

// probeGroup makes a request that suits a group of either kind, and changes no membership.
func (s *sequence) probeGroup(who identity) {
	who = s.distort(who)
	groups := mostly(s, []string{who.group}, []string{who.group, s.prefix + "other", who.group})
	commit, fetch := func() { s.offsetCommit(who) }, func() { s.offsetFetch(who) }
	s.moves(1, commit, commit, commit, fetch, fetch,
		func() { s.offsetDelete(who.group) },
		func() {
			s.do(&kmsg.DescribeGroupsRequest{Version: s.version(kmsg.DescribeGroups), Groups: groups, IncludeAuthorizedOperations: s.oneIn(2)})
		},
		func() {
			s.do(&kmsg.ConsumerGroupDescribeRequest{Version: s.version(kmsg.ConsumerGroupDescribe), Groups: groups, IncludeAuthorizedOperations: s.oneIn(2)})
		},
	)
}

func (s *sequence) deleteGroups(group string) {
	s.do(&kmsg.DeleteGroupsRequest{Version: s.version(kmsg.DeleteGroups), Groups: mostly(s, []string{group}, []string{group, group, s.prefix + "none"})})
}
