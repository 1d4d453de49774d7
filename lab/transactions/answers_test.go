package transactions

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/sluice/sluice/internal/batch"
	"github.com/sluice/sluice/internal/want"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/lab/internal/kafka"
	"github.com/sluice/sluice/lab/internal/kafka/kafkatest"
	"github.com/sluice/sluice/minibroker"
)

// A script sends requests to a broker of one node, and notes the answers.
type script struct {
	t       *testing.T
	client  *kgo.Client
	id      string // of the transaction, the topic and the group
	topicID [16]byte
	lines   []string

	producer   int64
	epoch      int16
	member     string
	generation int32
}

func (s *script) note(format string, args ...any) {
	s.lines = append(s.lines, fmt.Sprintf(format, args...))
}

// ask sends a request until its answer's code says more than "not yet".
func ask[Resp kmsg.Response](s *script, req kmsg.Request, code func(Resp) int16) (resp Resp) {
	s.t.Helper()
	passing := []wire.Code{wire.NotCoordinator, wire.CoordinatorLoadInProgress, wire.CoordinatorNotAvailable, wire.ConcurrentTransactions, wire.NotEnoughReplicas}
	ctx := bounded(s.t)
	kafkatest.Eventually(ctx, s.t, kmsg.NameForKey(req.Key())+" is answered", func() bool {
		answer, err := s.client.SeedBrokers()[0].Request(ctx, req)
		want.Nil(s.t, err)
		resp = answer.(Resp)
		return !slices.Contains(passing, wire.Code(code(resp)))
	})
	return resp
}

// state waits for the markers, and notes what is left.
func (s *script) state() {
	var d kmsg.DescribeTransactionsResponseTransactionState
	ask(s, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{s.id}}, func(r *kmsg.DescribeTransactionsResponse) int16 {
		if d = r.TransactionStates[0]; d.State == "PrepareCommit" || d.State == "PrepareAbort" {
			return int16(wire.ConcurrentTransactions)
		}
		return d.ErrorCode
	})
	s.note("  state: %v %s epoch=%d timeout=%d started=%v topics=%d", wire.Code(d.ErrorCode), d.State, d.ProducerEpoch, d.TimeoutMillis, d.StartTimestamp > 0, len(d.Topics))
}

func (s *script) init(producer int64, epoch int16, timeout int32) {
	req := &kmsg.InitProducerIDRequest{TransactionalID: &s.id, TransactionTimeoutMillis: timeout, ProducerID: producer, ProducerEpoch: epoch}
	resp := ask(s, req, func(r *kmsg.InitProducerIDResponse) int16 { return r.ErrorCode })
	if s.note("init at %d: %v epoch=%d", epoch, wire.Code(resp.ErrorCode), resp.ProducerEpoch); resp.ErrorCode == 0 {
		s.producer, s.epoch = resp.ProducerID, resp.ProducerEpoch
	}
	s.state()
}

func (s *script) add(epoch int16, partitions ...int32) {
	resp := ask(s, &kmsg.AddPartitionsToTxnRequest{
		TransactionalID: s.id, ProducerID: s.producer, ProducerEpoch: epoch, Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: s.id, Partitions: partitions}},
	}, func(r *kmsg.AddPartitionsToTxnResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode })
	codes := map[int32]wire.Code{}
	for _, p := range resp.Topics[0].Partitions {
		codes[p.Partition] = wire.Code(p.ErrorCode)
	}
	s.note("add at %d: %v", epoch, codes)
}

func (s *script) addOffsets(epoch int16) {
	req := &kmsg.AddOffsetsToTxnRequest{TransactionalID: s.id, ProducerID: s.producer, ProducerEpoch: epoch, Group: s.id}
	s.note("add offsets at %d: %v", epoch, wire.Code(ask(s, req, func(r *kmsg.AddOffsetsToTxnResponse) int16 { return r.ErrorCode }).ErrorCode))
}

func (s *script) produce(epoch int16, sequence int32, attributes batch.Attributes) {
	now := time.Now().UnixMilli()
	records, err := batch.NewCodecs(1<<20).Build(batch.Header{
		Attributes: attributes, BaseTimestamp: now, MaxTimestamp: now, ProducerID: s.producer, ProducerEpoch: epoch, BaseSequence: sequence,
	}, batch.Record{Value: []byte("v")})
	want.Nil(s.t, err)
	p := ask(s, &kmsg.ProduceRequest{TransactionID: &s.id, Acks: -1, TimeoutMillis: 10_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: s.id, TopicID: s.topicID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: records}},
	}}}, func(r *kmsg.ProduceResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode }).Topics[0].Partitions[0]
	s.note("produce %d at %d: %v offset=%d", sequence, epoch, wire.Code(p.ErrorCode), p.BaseOffset)
}

func (s *script) commit(epoch int16, generation int32, member string, offset int64) {
	code := func(r *kmsg.TxnOffsetCommitResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode }
	resp := ask(s, &kmsg.TxnOffsetCommitRequest{
		TransactionalID: s.id, Group: s.id, ProducerID: s.producer, ProducerEpoch: epoch, Generation: generation, MemberID: member,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: s.id, TopicID: s.topicID, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset}}}},
	}, code)
	s.note("commit offset %d at %d: %v", offset, epoch, wire.Code(code(resp)))
}

func (s *script) end(epoch int16, commit bool) {
	req := &kmsg.EndTxnRequest{TransactionalID: s.id, ProducerID: s.producer, ProducerEpoch: epoch, Commit: commit}
	resp := ask(s, req, func(r *kmsg.EndTxnResponse) int16 { return r.ErrorCode })
	s.note("end at %d, commit=%v: %v epoch=%d", epoch, commit, wire.Code(resp.ErrorCode), resp.ProducerEpoch)
	s.epoch = max(s.epoch, resp.ProducerEpoch)
	s.state()
}

// look notes what readers see.
func (s *script) look() {
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.PartitionMaxBytes = 1 << 20
	fetch := kmsg.NewPtrFetchRequest()
	fetch.IsolationLevel, fetch.Topics = 1, []kmsg.FetchRequestTopic{{Topic: s.id, TopicID: s.topicID, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	p := ask(s, fetch, func(r *kmsg.FetchResponse) int16 { return r.ErrorCode }).Topics[0].Partitions[0]
	s.note("  fetch: %v high=%d stable=%d bytes=%d", wire.Code(p.ErrorCode), p.HighWatermark, p.LastStableOffset, len(p.RecordBatches))
	for _, a := range p.AbortedTransactions {
		s.note("  aborted from %d", a.FirstOffset)
	}
	offset := ask(s, &kmsg.OffsetFetchRequest{RequireStable: true, Groups: []kmsg.OffsetFetchRequestGroup{{
		Group: s.id, MemberEpoch: -1, Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: s.id, TopicID: s.topicID, Partitions: []int32{0}}},
	}}}, func(r *kmsg.OffsetFetchResponse) int16 { return r.Groups[0].ErrorCode }).Groups[0].Topics[0].Partitions[0]
	s.note("  offset: %v %d", wire.Code(offset.ErrorCode), offset.Offset)
	producers := ask(s, &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: s.id, Partitions: []int32{0}}}},
		func(*kmsg.DescribeProducersResponse) int16 { return 0 })
	for _, p := range producers.Topics[0].Partitions[0].ActiveProducers {
		s.note("  producer: epoch=%d sequence=%d coordinator=%d open=%d", p.ProducerEpoch, p.LastSequence, p.CoordinatorEpoch, p.CurrentTxnStartOffset)
	}
}

func (s *script) join() {
	req := &kmsg.JoinGroupRequest{
		Group: s.id, SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000, InstanceID: new("static"),
		ProtocolType: "other", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "p"}},
	}
	resp := ask(s, req, func(r *kmsg.JoinGroupResponse) int16 { return r.ErrorCode })
	s.note("join: %v", wire.Code(resp.ErrorCode))
	s.member, s.generation = resp.MemberID, resp.Generation
}

const minute = 60_000

func (s *script) beforeAnyTransaction() {
	s.state()
	s.add(0, 0)
	s.end(0, true)
	s.init(-1, -1, 0)
	s.init(-1, -1, 16*minute)
	s.init(5, -1, minute)
	s.init(-1, -1, minute)
	s.init(s.producer, 0, minute)
	s.init(s.producer, 0, minute) // a repeat
	s.init(s.producer, 7, minute)
	s.init(s.producer+1000, 1, minute)
	s.end(s.epoch, true)
	s.end(s.epoch-1, false)
	s.end(s.epoch, false)
	s.add(s.epoch, 0, 9)
	s.add(s.epoch-1, 0)
	s.addOffsets(s.epoch + 1)
}

func (s *script) aCommit() {
	s.produce(s.epoch, 0, batch.Transactional)
	s.commit(s.epoch, -1, "", 1)
	s.add(s.epoch, 0)
	s.addOffsets(s.epoch)
	s.produce(s.epoch, 2, batch.Transactional)
	s.produce(s.epoch, 0, batch.Transactional)
	s.produce(s.epoch, 0, batch.Transactional)
	s.produce(s.epoch, 1, 0)
	s.produce(s.epoch-1, 1, batch.Transactional)
	s.produce(s.epoch+1, 0, batch.Transactional)
	s.commit(s.epoch, 3, "nobody", 2)
	s.join()
	s.commit(s.epoch, s.generation+1, s.member, 3)
	s.commit(s.epoch, -1, "", 4)
	s.commit(s.epoch, s.generation, s.member, 5)
	s.commit(s.epoch-1, s.generation, s.member, 6)
	s.look()
	was := s.epoch
	s.end(was+1, true)
	s.end(was, true)
	s.end(was, true)
	s.end(was, false)
	s.end(s.epoch, true)
	s.produce(was, 1, batch.Transactional)
	s.commit(was, -1, "", 7)
	s.look()
}

func (s *script) anAbortAndAFencing() {
	s.init(s.producer, s.epoch, minute)
	s.add(s.epoch, 0)
	s.produce(s.epoch, 1, batch.Transactional)
	s.produce(s.epoch, 0, batch.Transactional)
	was := s.epoch
	s.end(was, false)
	s.end(was, false)
	s.end(was, true)
	s.init(s.producer, was, minute)
	s.add(s.epoch, 0)
	s.produce(s.epoch, 0, batch.Transactional)
	was = s.epoch
	s.init(-1, -1, minute)
	s.produce(was, 1, batch.Transactional)
	s.end(was, true)
	s.init(s.producer, was, minute)
	s.add(s.epoch, 0)
	s.init(s.producer, s.epoch, minute) // its own transaction is in the way
	s.look()
}

func (s *script) aTimeout() {
	s.init(-1, -1, 300)
	s.add(s.epoch, 0)
	ask(s, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{s.id}}, func(r *kmsg.DescribeTransactionsResponse) int16 {
		if r.TransactionStates[0].State != "CompleteAbort" {
			return int16(wire.ConcurrentTransactions)
		}
		return 0
	})
	s.state()
	was := s.epoch
	s.produce(was, 0, batch.Transactional)
	s.end(was, true)
	s.end(was, false)
	s.init(s.producer, was, minute)
	s.look()
}

// transcript runs every case with requests no newer than a release's.
func transcript(t *testing.T, addrs []string, versions *kversion.Versions) []string {
	t.Helper()
	versions.SetMaxKeyVersion(int16(kmsg.AddPartitionsToTxn), 3) // the later ones are for brokers
	versions.SetMaxKeyVersion(int16(kmsg.OffsetFetch), 9)        // by name
	s := &script{t: t, id: kafkatest.CreateTopic(t, addrs, kafkatest.Topic{}), client: newFranz(t, addrs, kgo.MaxVersions(versions))}
	metadata := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &s.id}}}
	s.topicID = ask(s, metadata, func(*kmsg.MetadataResponse) int16 { return 0 }).Topics[0].TopicID
	for kind := range int8(2) {
		find := &kmsg.FindCoordinatorRequest{CoordinatorType: kind, CoordinatorKeys: []string{s.id}}
		ask(s, find, func(r *kmsg.FindCoordinatorResponse) int16 { return r.Coordinators[0].ErrorCode })
	}
	s.beforeAnyTransaction()
	s.aCommit()
	s.anAbortAndAFencing()
	s.aTimeout()
	return s.lines
}

func TestTheMinibrokerAnswersAsKafkaDoes(t *testing.T) {
	settings := map[string]string{"transaction.state.log.num.partitions": "1", "offsets.topic.num.partitions": "1"}
	mini := startMinibroker(t, minibroker.Config{Settings: settings})
	settings["transaction.abort.timed.out.transaction.cleanup.interval.ms"] = "100"
	apache := kafkatest.Start(t, kafka.Config{Settings: settings})
	for name, versions := range map[string]func() *kversion.Versions{"3.6": kversion.V3_6_0, "3.9": kversion.V3_9_0, "4.0": kversion.V4_0_0, "newest": kversion.Tip} {
		t.Run("the requests of "+name, func(t *testing.T) {
			kafkas := transcript(t, apache.Addrs(), versions())
			t.Log("\n" + strings.Join(kafkas, "\n"))
			want.Equal(t, transcript(t, mini.Addrs(), versions()), kafkas)
		})
	}
}
