package differential

import (
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A reader asks about records.
type reader struct {
	*sequence
	sameSizes bool // no batch is recompressed, so a limit in bytes means the same to both brokers
	sameTimes bool // no batch is deleted or stamped by a broker, so the latest is the same for both

	session, sessionEpoch int32
	sessionVersion        int16
}

func (r *reader) offset(t *topic, index int32) int64 {
	end := t.ends[index]
	return mostly(r.sequence, pick(r.sequence, 0, end, r.Int64N(end+1), r.Int64N(end+1)), -1, end+1, end+100)
}

func (r *reader) leaderEpoch() int32 {
	return mostly(r.sequence, pick[int32](r.sequence, -1, 0), 1, -2)
}

func (r *reader) limit() int32 {
	if r.sameSizes && r.oneIn(3) {
		return pick[int32](r.sequence, 0, 1, 70, 300, 1000)
	}
	return 1 << 20
}

func (r *reader) fetchRequest(version int16) *kmsg.FetchRequest {
	s, req := r.sequence, kmsg.NewPtrFetchRequest()
	req.Version, req.MaxBytes, req.IsolationLevel = version, r.limit(), pick[int8](s, 0, 1)
	req.MinBytes, req.MaxWaitMillis, req.Rack = pick[int32](s, 0, 1, 1<<20), mostly[int32](s, 0, 2), mostly(s, "", "rack")
	for _, t := range s.someTopics() {
		wanted := kmsg.FetchRequestTopic{Topic: t.name, TopicID: t.id}
		for _, index := range s.somePartitions(t) {
			p := kmsg.NewFetchRequestTopicPartition()
			p.Partition, p.FetchOffset, p.PartitionMaxBytes = index, r.offset(t, index), r.limit()
			p.CurrentLeaderEpoch, p.LastFetchedEpoch = r.leaderEpoch(), mostly[int32](s, -1, 0, 1)
			wanted.Partitions = append(wanted.Partitions, p)
		}
		req.Topics = append(req.Topics, wanted)
	}
	return req
}

func (r *reader) fetch() {
	req := r.fetchRequest(r.version(kmsg.Fetch))
	if r.oneIn(20) {
		r.moves(1, func() { req.IsolationLevel = 2 }, func() { req.Topics[0].Partitions[0].PartitionMaxBytes = -1 }, func() { req.MaxBytes = -1 })
	}
	r.do(req)
}

func (r *reader) fetchInSession() {
	const hasSessions = 7
	s, versions := r.sequence, span{hasSessions, r.versions[kmsg.Fetch].highest}
	if r.session == 0 {
		r.sessionVersion, r.sessionEpoch = s.within(versions), 0
	}
	req := r.fetchRequest(mostly(s, r.sessionVersion, s.within(versions)))
	req.SessionID, req.SessionEpoch = mostly(s, r.session, r.session, 77), mostly(s, r.sessionEpoch, r.sessionEpoch+1, 0, -1)
	if req.SessionEpoch > 0 && s.oneIn(2) {
		req.Topics = nil
	}
	if t := s.topic(); s.oneIn(5) {
		req.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: t.name, TopicID: t.id, Partitions: s.somePartitions(t)}}
	}
	switch resp := ask[*kmsg.FetchResponse](s, req); {
	case resp.ErrorCode == 0:
		r.session, r.sessionEpoch = resp.SessionID, req.SessionEpoch+1
	case s.oneIn(2):
		r.session = 0
	}
}

func (r *reader) listOffsets() {
	s := r.sequence
	req := &kmsg.ListOffsetsRequest{Version: s.version(kmsg.ListOffsets), ReplicaID: -1, IsolationLevel: mostly(s, pick[int8](s, 0, 1), 0, 1, 2), TimeoutMillis: timeoutMillis}
	for _, t := range s.someTopicsOrTwins() {
		wanted := kmsg.ListOffsetsRequestTopic{Topic: t.name}
		for _, index := range s.somePartitions(t) {
			const largest = -3
			timestamp := pick(s, -1, -1, -2, largest, -4-s.Int64N(4), yesterday+s.Int64N(1200), yesterday+s.Int64N(1200), pick[int64](s, 0, math.MaxInt64))
			if timestamp == largest && !r.sameTimes {
				timestamp = -1
			}
			wanted.Partitions = append(wanted.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: index, CurrentLeaderEpoch: r.leaderEpoch(), Timestamp: timestamp})
		}
		req.Topics = append(req.Topics, wanted)
	}
	s.do(req)
}

func (r *reader) offsetForLeaderEpoch() {
	req := &kmsg.OffsetForLeaderEpochRequest{Version: r.version(kmsg.OffsetForLeaderEpoch), ReplicaID: -1}
	for _, t := range r.someTopicsOrTwins() {
		wanted := kmsg.OffsetForLeaderEpochRequestTopic{Topic: t.name}
		for _, index := range r.somePartitions(t) {
			wanted.Partitions = append(wanted.Partitions, kmsg.OffsetForLeaderEpochRequestTopicPartition{Partition: index, CurrentLeaderEpoch: r.leaderEpoch(), LeaderEpoch: r.Int32N(3) - 1})
		}
		req.Topics = append(req.Topics, wanted)
	}
	r.do(req)
}

func (r *reader) deleteRecords() {
	req := &kmsg.DeleteRecordsRequest{Version: r.version(kmsg.DeleteRecords), TimeoutMillis: timeoutMillis}
	for _, t := range r.someTopics() {
		wanted := kmsg.DeleteRecordsRequestTopic{Topic: t.name}
		for _, index := range r.somePartitions(t) {
			wanted.Partitions = append(wanted.Partitions, kmsg.DeleteRecordsRequestTopicPartition{Partition: index, Offset: mostly(r.sequence, r.offset(t, index)/2, -1, -2, 1000)})
		}
		req.Topics = append(req.Topics, wanted)
	}
	r.do(req)
	// Kafka removes whole segments only at its next check, and searches them until then.
	r.sameTimes = false
}

func (r *reader) describeProducers() {
	req := &kmsg.DescribeProducersRequest{Version: r.version(kmsg.DescribeProducers)}
	for _, t := range r.someTopics() {
		req.Topics = append(req.Topics, kmsg.DescribeProducersRequestTopic{Topic: t.name, Partitions: r.somePartitions(t)})
	}
	r.do(req)
}
