package differential

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/batch"
)

// A txnScript is one producer's life. Its name is also that of its topic and its group.
type txnScript struct {
	*transactor
	topic *topic
}

func transactions(s *script) {
	for i, implicit := range []bool{false, false, true, true} {
		name := fmt.Sprint("txn-", i)
		s.name(name)
		x := &txnScript{&transactor{sequence: s.sequence, producer: newProducer(8e9, 0), name: name, group: name, implicit: implicit}, s.topics[len(s.topics)-1]}
		s.create(x.topic, 1)
		x.beforeAnyTransaction()
		x.aCommit()
		x.anAbortAndAFencing()
		x.aTimeout()
	}
}

func (x *txnScript) state() {
	x.awaitMarkers(x.name)
	x.do(&kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{x.name}})
}

func (x *txnScript) init(id int64, epoch int16, timeout int32) {
	const takesEpoch = 3
	req := &kmsg.InitProducerIDRequest{
		Version: x.within(span{takesEpoch, x.versions[kmsg.InitProducerID].highest}), TransactionalID: &x.name, TransactionTimeoutMillis: timeout, ProducerID: id, ProducerEpoch: epoch,
	}
	for range 2 { // the first may only abort what is open
		resp := ask[*kmsg.InitProducerIDResponse](x.sequence, req)
		if x.state(); resp.ErrorCode == 0 {
			x.id, x.epoch = resp.ProducerID, resp.ProducerEpoch
			return
		}
	}
}

func (x *txnScript) add(epoch int16, partitions ...int32) {
	x.do(&kmsg.AddPartitionsToTxnRequest{
		Version: 3, TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: epoch, Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: x.name, Partitions: partitions}},
	})
}

func (x *txnScript) addOffsets(epoch int16) {
	x.do(&kmsg.AddOffsetsToTxnRequest{Version: x.version(kmsg.AddOffsetsToTxn), TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: epoch, Group: x.name})
}

func (x *txnScript) write(epoch int16, sequence int32, attributes batch.Attributes) {
	d := x.draft(nil, place{x.topic, 0})
	d.records, d.Count, d.LastOffsetDelta = d.records[:1], 1, 0
	d.Attributes, d.ProducerID, d.ProducerEpoch, d.BaseSequence = attributes, x.id, epoch, sequence
	x.do(&kmsg.ProduceRequest{Version: x.protocolVersion(kmsg.Produce), TransactionID: &x.name, Acks: -1, TimeoutMillis: timeoutMillis, Topics: []kmsg.ProduceRequestTopic{{
		Topic: x.name, TopicID: x.topic.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: x.encode(d)}},
	}}})
}

func (x *txnScript) commit(epoch int16, generation int32, member string, offset int64) {
	const namesMember = 3
	x.do(&kmsg.TxnOffsetCommitRequest{
		Version: max(namesMember, x.protocolVersion(kmsg.TxnOffsetCommit)), TransactionalID: x.name, Group: x.name, ProducerID: x.id, ProducerEpoch: epoch, Generation: generation, MemberID: member,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: x.name, TopicID: x.topic.id, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset}}}},
	})
}

func (x *txnScript) end(epoch int16, commit bool) {
	req := &kmsg.EndTxnRequest{Version: x.protocolVersion(kmsg.EndTxn), TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: epoch, Commit: commit}
	x.epoch = max(x.epoch, ask[*kmsg.EndTxnResponse](x.sequence, req).ProducerEpoch)
	x.state()
}

// look compares what readers see.
func (x *txnScript) look() {
	x.do(&kmsg.FetchRequest{Version: 4, ReplicaID: -1, IsolationLevel: 1, MaxBytes: 1 << 20, Topics: []kmsg.FetchRequestTopic{{
		Topic: x.name, Partitions: []kmsg.FetchRequestTopicPartition{{PartitionMaxBytes: 1 << 20}},
	}}})
	x.do(&kmsg.OffsetFetchRequest{Version: 7, Group: x.name, RequireStable: true, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: x.name, Partitions: []int32{0}}}})
	x.do(&kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: x.name, Partitions: []int32{0}}}})
}

func (x *txnScript) beforeAnyTransaction() {
	x.state()
	x.add(0, 0)
	x.end(0, true)
	x.init(-1, -1, 0)
	x.init(-1, -1, longMillis+1)
	x.init(8e9, -1, longMillis)
	x.init(-1, -1, longMillis)
	x.init(x.id, 0, longMillis)
	x.init(x.id, 0, longMillis) // a repeat
	x.init(x.id, 7, longMillis)
	x.init(9e9, 1, longMillis)
	x.end(x.epoch, true)
	x.end(x.epoch-1, false)
	x.end(x.epoch, false)
	x.add(x.epoch, 0, 9)
	x.add(x.epoch-1, 0)
	x.addOffsets(x.epoch + 1)
}

func (x *txnScript) aCommit() {
	x.write(x.epoch, 0, batch.Transactional)
	x.commit(x.epoch, -1, "", 1)
	x.add(x.epoch, 0)
	x.addOffsets(x.epoch)
	x.write(x.epoch, 2, batch.Transactional)
	x.write(x.epoch, 0, batch.Transactional)
	x.write(x.epoch, 0, batch.Transactional)
	x.write(x.epoch, 1, 0)
	x.write(x.epoch-1, 1, batch.Transactional)
	x.write(x.epoch+1, 0, batch.Transactional)
	x.commit(x.epoch, 3, "nobody", 2)
	joining := join(3, x.name, "", "range")
	joining.SessionTimeoutMillis, joining.RebalanceTimeoutMillis = longMillis, longMillis
	member := memberID(x.do(joining))
	x.commit(x.epoch, 2, member, 3)
	x.commit(x.epoch, -1, "", 4)
	x.commit(x.epoch, 1, member, 5)
	x.commit(x.epoch-1, 1, member, 6)
	x.look()
	was := x.epoch
	x.end(was+1, true)
	x.end(was, true)
	x.end(was, true)
	x.end(was, false)
	x.end(x.epoch, true)
	x.write(was, 1, batch.Transactional)
	x.commit(was, -1, "", 7)
	x.look()
}

func (x *txnScript) anAbortAndAFencing() {
	x.init(x.id, x.epoch, longMillis)
	x.add(x.epoch, 0)
	x.write(x.epoch, 1, batch.Transactional)
	x.write(x.epoch, 0, batch.Transactional)
	was := x.epoch
	x.end(was, false)
	x.end(was, false)
	x.end(was, true)
	x.init(x.id, was, longMillis)
	x.add(x.epoch, 0)
	x.write(x.epoch, 0, batch.Transactional)
	was = x.epoch
	x.init(-1, -1, longMillis)
	x.write(was, 1, batch.Transactional)
	x.end(was, true)
	x.init(x.id, was, longMillis)
	x.add(x.epoch, 0)
	x.init(x.id, x.epoch, longMillis) // its own transaction is in the way
	x.look()
}

func (x *txnScript) aTimeout() {
	x.init(-1, -1, 100)
	x.add(x.epoch, 0)
	until(x.sequence, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{x.name}}, func(r *kmsg.DescribeTransactionsResponse) bool {
		return r.TransactionStates[0].State == "CompleteAbort"
	})
	x.state()
	was := x.epoch
	x.write(was, 0, batch.Transactional)
	x.end(was, true)
	x.end(was, false)
	x.init(x.id, was, longMillis)
	x.look()
}
