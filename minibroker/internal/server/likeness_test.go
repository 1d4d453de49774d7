package server_test

// These pin corners in which Kafka's answer is not the obvious one. lab/differential
// compares them with Kafka itself.

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/batch"
	"github.com/sluice/sluice/internal/wire"
	. "github.com/sluice/sluice/minibroker/internal/testkit"
)

func TestSomeFaultsInOneBatchRefuseAWholeProduceRequest(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 2)
		codes := func(id *string, first, second []byte) (codes []wire.Code) {
			req := ProduceRequest("t", 0, first)
			req.Version, req.TransactionID = 6, id
			req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: 1, Records: second})
			for _, p := range f.Do(req).(*kmsg.ProduceResponse).Topics[0].Partitions {
				codes = append(codes, wire.Code(p.ErrorCode))
			}
			return codes
		}
		both := func(code wire.Code) []wire.Code { return []wire.Code{code, code} }
		inEpoch := func(epoch int16) []byte { return NewBatch("a").InTransaction(7, epoch, 0).Bytes(t) }
		good, badMagic, zstd := NewBatch("a").Bytes(t), NewBatch("a").Bytes(t), NewBatch("a").Compressed(batch.Zstd).Bytes(t)
		badMagic[16] = 3

		Equal(t, "an unknown format", codes(nil, good, badMagic), both(wire.CorruptMessage))
		Equal(t, "no transactional ID", codes(nil, good, inEpoch(0)), both(wire.TransactionalIDAuthorizationFailed))
		Equal(t, "two epochs", codes(new("x"), inEpoch(0), inEpoch(1)), both(wire.InvalidProducerIDMapping))
		Equal(t, "stored", f.ReadAll("t"), nil)
		Equal(t, "two batches of zstd", codes(nil, good, append(zstd, zstd...)), []wire.Code{wire.None, wire.UnsupportedCompressionType})
	})
}

func TestTheLimitOnARecordLeavesOutItsLength(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1, "max.decompressed.message.bytes=10")
		WantCode(t, f.TryProduce("t", NewBatch("four").Compressed(batch.Gzip)).ErrorCode, wire.None)
		WantCode(t, f.TryProduce("t", NewBatch("five!").Compressed(batch.Gzip)).ErrorCode, wire.InvalidRecord)
	})
}

func TestABatchThatIsRefusedForItsSequenceStillRollsTheSegment(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1, "internal.segment.bytes=300")
		WantCode(t, f.TryProduce("t", NewBatch("a").From(7, 0, 0)).ErrorCode, wire.None)
		WantCode(t, f.TryProduce("t", NewBatch(strings.Repeat("x", 200)).From(7, 0, 5)).ErrorCode, wire.OutOfOrderSequenceNumber)
		f.Produce("t", 0, "b")
		Equal(t, "the first segment", summary(t, f.Do(FetchRequest("t", 0))), "0:a")
	})
}

func TestNoTransactionBeginsAfterTheLowestSequenceThatWasTried(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1)
		f.Do(&kmsg.FindCoordinatorRequest{Version: 1, CoordinatorType: 1, CoordinatorKey: "x"})
		h := NewHolder("x", false)
		WantCode(t, f.Init(h), wire.None)
		f.AddPartitions(h, "t", 0)
		WantCode(t, f.ProduceIn(h, "t", 0, 0, NewBatch("a")), wire.None)
		WantCode(t, f.End(h, true), wire.None)

		WantCode(t, f.ProduceIn(h, "t", 0, 0, NewBatch("b", "c")), wire.TransactionAbortable)
		f.AddPartitions(h, "t", 0)
		WantCode(t, f.ProduceIn(h, "t", 0, 1, NewBatch("b")), wire.OutOfOrderSequenceNumber)
	})
}

func TestAbortedTransactionsAreNullUnlessTheLogWasRead(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 2)
		f.Produce("t", 0, "a")
		f.Do(&kmsg.FindCoordinatorRequest{Version: 1, CoordinatorType: 1, CoordinatorKey: "x"})
		h := NewHolder("x", true)
		WantCode(t, f.Init(h), wire.None)
		WantCode(t, f.ProduceIn(h, "t", 1, 0, NewBatch("b")), wire.None)
		WantCode(t, f.End(h, false), wire.None)
		aborted := func(offset int64, limit int32) []kmsg.FetchResponseTopicPartitionAbortedTransaction {
			req := FetchRequest("t", 0, offset)
			req.IsolationLevel, req.Topics[0].Partitions[1].PartitionMaxBytes = 1, limit
			return Fetched(f.Do(req))[1].AbortedTransactions
		}
		Equal(t, "null at the end", aborted(2, 1000) == nil, false)
		Equal(t, "null out of range", aborted(9, 1000) == nil, true)
		Equal(t, "null with too little room", aborted(0, 1) == nil, true)
		Equal(t, "listed with no room", len(aborted(0, 0)), 1)
	})
}

func TestAFetchListsUnknownPartitionsLastAndOutlivesAnEmptiedSession(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1)
		f.Produce("t", 0, "a")
		req := FetchRequest("t", 0, 0)
		req.Topics[0].Partitions[0].Partition, req.Topics[0].Partitions[1].Partition = 9, 0
		opened := f.fetch(inSession(req, 0, 0))
		Equal(t, "partitions", summary(t, opened), "0:a 9:UNKNOWN_TOPIC_OR_PARTITION")

		req.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: "t", Partitions: []int32{0, 9}}}
		last := f.fetch(inSession(req, opened.SessionID, 1))
		Equal(t, "session", last.SessionID, 0)
		Equal(t, "partitions", summary(t, last), summary(t, opened))
	})
}

func TestListOffsetsListsEachTopicOnce(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		req := ListOffsetsRequest("t", -1)
		req.Topics = append(req.Topics, req.Topics[0])
		Equal(t, "topics", len(f.Do(req).(*kmsg.ListOffsetsResponse).Topics), 1)
	})
}

func TestAnAlterationIsCheckedBeforeItsTopicIsLookedFor(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		const set, add = kmsg.IncrementalAlterConfigOpSet, kmsg.IncrementalAlterConfigOpAppend
		for _, c := range []struct {
			topic, name, value string
			op                 kmsg.IncrementalAlterConfigOp
			code               wire.Code
		}{
			{"", "flush.ms", "1", set, wire.InvalidRequest},
			{"no spaces", "flush.ms", "-1", set, wire.InvalidTopic},
			{"none", "flush.ms", "-1", set, wire.InvalidConfig},
			{"none", "cleanup.policy", "", add, wire.InvalidConfig},
			{"none", "leader.replication.throttled.replicas", "*,0:1", set, wire.InvalidConfig},
			{"none", "flush.ms", "1", set, wire.UnknownTopicOrPartition},
		} {
			resp := f.Do(&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
				ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: c.topic,
				Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: c.name, Op: c.op, Value: &c.value}},
			}}})
			Equal(t, fmt.Sprint(c), wire.Code(resp.(*kmsg.IncrementalAlterConfigsResponse).Resources[0].ErrorCode), c.code)
		}
	})
}

func TestSettingsAreDescribedInKafkasWords(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		const ratio = "min.cleanable.dirty.ratio"
		for _, c := range f.TryCreate(NewTopic("t", 1, ratio+"=1e-4")).Configs {
			Equal(t, c.Name+" is as it was written", *c.Value == "1e-4", c.Name == ratio)
		}
		resp := f.Do(&kmsg.DescribeConfigsRequest{Version: 4, IncludeSynonyms: true, Resources: []kmsg.DescribeConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t", ConfigNames: []string{"flush.ms", ratio, "min.insync.replicas", "retention.ms", "segment.ms"},
		}}})
		var described []string
		for _, c := range resp.(*kmsg.DescribeConfigsResponse).Resources[0].Configs {
			line := c.Source.String()
			for _, synonym := range c.ConfigSynonyms {
				line += " " + *synonym.Value
			}
			described = append(described, line)
		}
		Equal(t, "sources and synonyms", described, []string{
			"DEFAULT_CONFIG", "DYNAMIC_TOPIC_CONFIG 1.0E-4 0.5", "DYNAMIC_DEFAULT_BROKER_CONFIG 1 1", "STATIC_BROKER_CONFIG -1 168", "DEFAULT_CONFIG",
		})
	}, "log.retention.ms=-1")
}

func TestNamesCollideOnlyWithTopicsThatExist(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		req := &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{NewTopic("a.b.c", 1), NewTopic("a_b_c", 1)}}
		for _, created := range f.Do(req).(*kmsg.CreateTopicsResponse).Topics {
			WantCode(t, created.ErrorCode, wire.None)
		}
		WantCode(t, f.TryCreate(NewTopic("a.b_c", 1)).ErrorCode, wire.InvalidTopic)
	})
}

func TestACommittedLeaderEpochIsKeptAsItCame(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1)
		f.Do(&kmsg.FindCoordinatorRequest{CoordinatorKey: "g"})
		req := Outsider("g").CommitRequest(5)
		req.Topics[0].Partitions[0].LeaderEpoch = -2
		WantCode(t, CommitCode(f.Do(req)), wire.None)
		Equal(t, "epoch", f.Do(&kmsg.OffsetFetchRequest{Version: 7, Group: "g"}).(*kmsg.OffsetFetchResponse).Topics[0].Partitions[0].LeaderEpoch, -2)
	})
}

func TestAMemberThatIsRevokingLosesAtOnceWhatItStopsReading(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 2)
		f.Do(&kmsg.FindCoordinatorRequest{CoordinatorKey: "g"})
		send := func(req kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
			req.Version, req.Group, req.RebalanceTimeoutMillis = 1, "g", 60_000
			if req.MemberEpoch == 0 {
				req.SubscribedTopicNames, req.Topics = []string{"t"}, []kmsg.ConsumerGroupHeartbeatRequestTopic{}
			}
			return f.Do(&req).(*kmsg.ConsumerGroupHeartbeatResponse)
		}
		type beat = kmsg.ConsumerGroupHeartbeatRequest
		epoch := send(beat{MemberID: "a", InstanceID: new("i")}).MemberEpoch
		send(beat{MemberID: "b"})
		Equal(t, "kept", len(send(beat{MemberID: "a", MemberEpoch: epoch}).Assignment.Topics[0].Partitions), 1)
		Equal(t, "kept", send(beat{MemberID: "a", MemberEpoch: epoch, SubscribedTopicNames: []string{}}).Assignment != nil, true)

		// Leaving raises the epoch once, though it also leaves a topic unread.
		before := send(beat{MemberID: "d"}).MemberEpoch
		send(beat{MemberID: "d", MemberEpoch: before, SubscribedTopicNames: []string{}})
		send(beat{MemberID: "b", MemberEpoch: -1})
		Equal(t, "epoch", send(beat{MemberID: "d", MemberEpoch: before + 1}).MemberEpoch, before+2)

		// A bad expression is the last thing to be refused.
		WantCode(t, send(beat{MemberID: "c", InstanceID: new("i"), SubscribedTopicRegex: new("(")}).ErrorCode, wire.UnreleasedInstanceID)
		WantCode(t, send(beat{MemberID: "c", SubscribedTopicRegex: new("(")}).ErrorCode, wire.InvalidRegularExpression)
	})
}

func TestATopicGivenByNameAndByIDIsNotDeleted(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		id := f.Create("t", 1)
		req := &kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: id}, {Topic: new("t")}}}
		results := f.Do(req).(*kmsg.DeleteTopicsResponse).Topics
		Equal(t, "results", len(results), 1)
		WantCode(t, results[0].ErrorCode, wire.InvalidRequest)
		Equal(t, "topic", *results[0].Topic == "t" && results[0].TopicID == id, true)
		WantCode(t, f.Delete("t"), wire.None)
	})
}

func TestRecompressingReadsTimesByTheProducersMark(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1, "compression.type=gzip", "retention.ms=-1")
		b := NewBatch("a", "b").At(10, 20)
		b.Attributes |= batch.LogAppendTime
		WantCode(t, f.TryProduce("t", b).ErrorCode, wire.None)
		stored := Decode(t, Fetched(f.Do(FetchRequest("t", 0)))[0].RecordBatches)[0]
		Equal(t, "times", []int64{stored.Timestamp(stored.Records[0].TimestampDelta), stored.Timestamp(stored.Records[1].TimestampDelta)}, []int64{20, 20})
	})
}

func TestAbortedTransactionsAreListedAsFarAheadAsKafkaLooks(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1)
		f.Produce("t", 0, strings.Repeat("x", 5000))
		f.Produce("t", 0, "the index's only entry")
		f.Do(&kmsg.FindCoordinatorRequest{Version: 1, CoordinatorType: 1, CoordinatorKey: "x"})
		h := NewHolder("x", true)
		WantCode(t, f.Init(h), wire.None)
		WantCode(t, f.ProduceIn(h, "t", 0, 0, NewBatch("a")), wire.None)
		WantCode(t, f.End(h, false), wire.None)
		req := FetchRequest("t", 0)
		req.IsolationLevel, req.MaxBytes = 1, 1
		Equal(t, "listed", len(Fetched(f.Do(req))[0].AbortedTransactions), 1)
	})
}

func TestAListIsDescribedWithoutRepeats(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1, "cleanup.policy=delete,compact,delete")
		resp := f.Do(&kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t", ConfigNames: []string{"cleanup.policy"},
		}}})
		Equal(t, "policy", *resp.(*kmsg.DescribeConfigsResponse).Resources[0].Configs[0].Value, "delete,compact")
	})
}

func TestAFetchWithANegativeLimitOrAnUnknownIsolationLevelFails(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1)
		f.Produce("t", 0, "a")
		for name, spoil := range map[string]func(*kmsg.FetchRequest){
			"the request's limit":   func(req *kmsg.FetchRequest) { req.MaxBytes = -1 },
			"the partition's limit": func(req *kmsg.FetchRequest) { req.Topics[0].Partitions[0].PartitionMaxBytes = -1 },
			"the isolation level":   func(req *kmsg.FetchRequest) { req.IsolationLevel = 2 },
		} {
			req := FetchRequest("t", 0)
			spoil(req)
			Equal(t, name, wire.Code(Fetched(f.Do(req))[0].ErrorCode), wire.UnknownServerError)
		}

		id := f.fetch(inSession(FetchRequest("t", 1), 0, 0)).SessionID
		f.Produce("t", 0, "b")
		spoilt := inSession(FetchRequest("t", 1), id, 1)
		spoilt.IsolationLevel = 2
		WantCode(t, f.fetch(spoilt).ErrorCode, wire.UnknownServerError)
		Equal(t, "the session's next fetch", summary(t, f.fetch(inSession(FetchRequest("t"), id, 2))), "0:b")
	})
}

func TestASearchByTimeStopsAtARecordAboveTheLimit(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1, "max.decompressed.message.bytes=10", "compression.type=gzip")
		f.Produce("t", 0, "five!")
		resp := f.Do(&kmsg.ListOffsetsRequest{Version: 1, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{
			Topic: "t", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{}},
		}}}).(*kmsg.ListOffsetsResponse)
		WantCode(t, resp.Topics[0].Partitions[0].ErrorCode, wire.InvalidRecord)
	})
}
