package minibroker

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/wire"
	. "github.com/sluice/sluice/minibroker/internal/testkit"
)

// A transacting cluster has the partitions of t led by node 2, the groups
// coordinated by node 1 and the transactions by node 3, so that every step crosses nodes.
type transacting struct {
	*cluster
	h *Holder
}

func underBothProtocols(t *testing.T, test func(t *testing.T, bumps bool, setting string)) {
	t.Helper()
	for _, version := range []int{1, 2} {
		setting := fmt.Sprint("transaction.version=", version)
		t.Run(setting, func(t *testing.T) { test(t, version == 2, setting) })
	}
}

func withTransactions(t *testing.T, test func(*testing.T, transacting), settings ...string) {
	t.Helper()
	underBothProtocols(t, func(t *testing.T, bumps bool, setting string) {
		withGroups(t, func(t *testing.T, c *cluster) {
			Must(t, c.broker.MoveTransactionCoordinator("x", 3))
			Must(t, c.broker.MoveLeader("t", 0, 2))
			Must(t, c.broker.MoveLeader("t", 1, 2))
			x := transacting{c, NewHolder("x", bumps)}
			WantCode(t, x.owner().Init(x.h), wire.None)
			test(t, x)
		}, append(settings, setting, "transaction.state.log.num.partitions=1")...)
	})
}

// owner connects to the transaction's coordinator.
func (x transacting) owner() *Client {
	x.t.Helper()
	found := x.live().Do(&kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: 1, CoordinatorKey: x.h.ID}).(*kmsg.FindCoordinatorResponse)
	WantCode(x.t, found.ErrorCode, wire.None)
	return x.at(found.NodeID)
}

func (x transacting) leaderOf(partition int32) *Client {
	x.t.Helper()
	node, err := x.broker.Leader("t", partition)
	Must(x.t, err)
	return x.at(node)
}

// send writes a value, and adds the partition first if the protocol calls for that.
func (x transacting) send(partition int32, value string) {
	x.t.Helper()
	if !x.h.Bumps {
		Equal(x.t, "codes", x.owner().AddPartitions(x.h, "t", partition), []wire.Code{wire.None})
	}
	sequence := int32(0)
	for _, p := range x.producers(partition) {
		if p.ProducerID == x.h.Producer && p.ProducerEpoch == int32(x.h.Epoch) {
			sequence = p.LastSequence + 1
		}
	}
	WantCode(x.t, x.leaderOf(partition).ProduceIn(x.h, "t", partition, sequence, NewBatch(value)), wire.None)
}

func (x transacting) producers(partition int32) []kmsg.DescribeProducersResponseTopicPartitionActiveProducer {
	x.t.Helper()
	req := &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: "t", Partitions: []int32{partition}}}}
	return x.leaderOf(partition).Do(req).(*kmsg.DescribeProducersResponse).Topics[0].Partitions[0].ActiveProducers
}

func (x transacting) sendOffset(m Member, offset int64) int16 {
	x.t.Helper()
	if !x.h.Bumps {
		WantCode(x.t, x.owner().AddOffsets(x.h, m.Group), wire.None)
	}
	return x.coordinator(m.Group).CommitIn(x.h, m, offset)
}

func (x transacting) end(commit bool) {
	x.t.Helper()
	WantCode(x.t, x.owner().End(x.h, commit), wire.None)
}

func (x transacting) wantCommitted(partition int32, values ...string) {
	x.t.Helper()
	Equal(x.t, "committed values", x.leaderOf(partition).ReadCommitted("t", partition), values)
}

// stableOffset returns group g's offset in t-0, as a consumer under KIP-447 asks for it.
func (x transacting) stableOffset() (int64, wire.Code) {
	x.t.Helper()
	req := &kmsg.OffsetFetchRequest{Version: 7, Group: "g", RequireStable: true, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: []int32{0}}}}
	p := x.coordinator("g").Do(req).(*kmsg.OffsetFetchResponse).Topics[0].Partitions[0]
	return p.Offset, wire.Code(p.ErrorCode)
}

func (x transacting) wantOffset(offset int64, code wire.Code) {
	x.t.Helper()
	got, gotCode := x.stableOffset()
	WantCode(x.t, int16(gotCode), code)
	Equal(x.t, "stable offset", got, offset)
}

func (x transacting) wantState(state string) {
	x.t.Helper()
	Equal(x.t, "state", x.owner().Transaction(x.h.ID).State, state)
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestRecordsAndOffsetsCountOnlyOnceCommitted(t *testing.T) {
	withTransactions(t, func(t *testing.T, x transacting) {
		x.send(0, "a")
		x.send(1, "b")
		WantCode(t, x.sendOffset(Outsider("g"), 7), wire.None)
		x.leaderOf(0).Produce("t", 0, "plain")
		x.wantCommitted(0)
		x.wantOffset(-1, wire.UnstableOffsetCommit)
		latest := ListOffsetsRequest("t", -1)
		Equal(t, "high watermark", Listed(x.leaderOf(0).Do(latest)).Offset, 2)
		latest.IsolationLevel = 1
		Equal(t, "last stable offset", Listed(x.leaderOf(0).Do(latest)).Offset, 0)

		x.end(true)
		x.wantCommitted(0, "a", "plain")
		x.wantCommitted(1, "b")
		x.wantOffset(7, wire.None)

		x.send(0, "aborted")
		WantCode(t, x.sendOffset(Outsider("g"), 8), wire.None)
		x.end(false)
		x.send(0, "c")
		x.end(true)
		x.wantCommitted(0, "a", "plain", "c")
		x.wantOffset(7, wire.None)
	})
}

func TestAWaitingFetchIsAnsweredByTheCommit(t *testing.T) {
	withTransactions(t, func(t *testing.T, x transacting) {
		reader, req := x.leaderOf(0), FetchRequest("t", 0)
		req.IsolationLevel, req.MinBytes, req.MaxWaitMillis = 1, 1, 30_000
		reader.Send(req)
		x.send(0, "a")
		pass(time.Second)
		x.end(true)
		began := time.Now()
		p := Fetched(reader.Receive())[0]
		Equal(t, "wait", time.Since(began), 0)
		Equal(t, "last stable offset", p.LastStableOffset, 2)
		Equal(t, "batches", len(Decode(t, p.RecordBatches)), 2)
	})
}

func TestASuccessorAbortsItsPredecessorsTransactionAndFencesIt(t *testing.T) {
	withTransactions(t, func(t *testing.T, x transacting) {
		x.send(0, "zombie")
		WantCode(t, x.sendOffset(Outsider("g"), 7), wire.None)
		zombie := *x.h
		*x.h = *NewHolder("x", zombie.Bumps)
		WantCode(t, x.owner().Init(x.h), wire.ConcurrentTransactions)
		synctest.Wait()
		WantCode(t, x.owner().Init(x.h), wire.None)

		for partition := range int32(2) {
			WantCode(t, x.leaderOf(partition).ProduceIn(&zombie, "t", partition, 1-partition, NewBatch("late")), wire.InvalidProducerEpoch)
		}
		WantCode(t, x.coordinator("g").CommitIn(&zombie, Outsider("g"), 8), wire.InvalidProducerEpoch)
		WantCode(t, x.owner().End(&zombie, true), wire.ProducerFenced)
		WantCode(t, x.owner().Init(&zombie), wire.ProducerFenced)
		x.send(0, "a")
		x.end(true)
		x.wantCommitted(0, "a")
		x.wantOffset(-1, wire.None)
	})
}

func TestABatchThatComesAfterItsMarkerOpensNoTransaction(t *testing.T) {
	withTransactions(t, func(t *testing.T, x transacting) {
		x.send(0, "a")
		late, want := *x.h, wire.TransactionAbortable
		if x.end(false); late.Bumps {
			want = wire.InvalidProducerEpoch
		}
		WantCode(t, x.leaderOf(0).ProduceIn(&late, "t", 0, 1, NewBatch("late")), want)
		Equal(t, "the open transaction", x.producers(0)[0].CurrentTxnStartOffset, -1)
	})
}

func TestATransactionIsAbortedExactlyAtItsTimeout(t *testing.T) {
	withTransactions(t, func(t *testing.T, x transacting) {
		x.send(0, "slow")
		x.leaderOf(0).Produce("t", 0, "plain")
		pass(time.Minute - time.Millisecond)
		x.wantCommitted(0)
		pass(time.Millisecond)
		x.wantCommitted(0, "plain")
		x.wantState("CompleteAbort")
	})
}

func TestOffsetsInATransactionAreFencedByTheGroup(t *testing.T) {
	withTransactions(t, func(t *testing.T, x transacting) {
		m := x.coordinator("g").Join(Outsider("g"))
		stale, stranger := m, m
		stale.Generation++
		stranger.ID = "stranger"
		WantCode(t, x.sendOffset(stale, 1), wire.IllegalGeneration)
		WantCode(t, x.sendOffset(stranger, 2), wire.UnknownMemberID)
		x.wantOffset(-1, wire.None)
		WantCode(t, x.sendOffset(m, 3), wire.None)
		x.end(true)
		x.wantOffset(3, wire.None)
	})
}

func TestTheLaterOffsetInTheLogWinsBeforeAndAfterCompaction(t *testing.T) {
	withTransactions(t, func(t *testing.T, x transacting) {
		WantCode(t, x.sendOffset(Outsider("g"), 1), wire.None)
		WantCode(t, x.coordinator("g").Commit(Outsider("g"), 2), wire.None)
		x.end(true)
		x.wantOffset(2, wire.None)
		WantCode(t, x.sendOffset(Outsider("g"), 3), wire.None)
		x.end(false)
		synctest.Wait()
		before := x.groupRecords(0)
		Must(t, x.broker.Compact(t.Context()))
		Equal(t, "records compacted away", before-x.groupRecords(0), 2)
		WantCode(t, x.sendOffset(Outsider("g"), 4), wire.None)

		Must(t, x.broker.MoveCoordinator("g", 2))
		x.wantOffset(-1, wire.UnstableOffsetCommit)
		Equal(t, "offset", x.coordinator("g").Offsets("g")[0], 2)
		x.end(true)
		x.wantOffset(4, wire.None)
	})
}

func TestDeletingAGroupTakesItsPendingOffsets(t *testing.T) {
	withTransactions(t, func(t *testing.T, x transacting) {
		WantCode(t, x.sendOffset(Outsider("g"), 1), wire.None)
		WantCode(t, x.coordinator("g").DeleteGroup("g"), wire.None)
		x.end(true)
		x.wantOffset(-1, wire.None)
		Equal(t, "groups", x.coordinator("g").Groups(), nil)
	})
}

func TestATransactionOutlivesItsCoordinatorAndItsLeaders(t *testing.T) {
	withTransactions(t, func(t *testing.T, x transacting) {
		x.send(0, "aborted")
		x.end(false)
		x.send(0, "a")
		WantCode(t, x.sendOffset(Outsider("g"), 7), wire.None)
		x.kill(2, 3)
		x.wantState("Ongoing")
		x.wantCommitted(0)
		x.send(0, "b")
		x.end(true)
		x.wantCommitted(0, "a", "b")
		x.wantOffset(7, wire.None)
	})
}

func TestANewCoordinatorFinishesACommitThatAPartitionHeldUp(t *testing.T) {
	withTransactions(t, func(t *testing.T, x transacting) {
		x.send(0, "a")
		alone := NewTopic("alone", -1)
		alone.ReplicationFactor, alone.ReplicaAssignment = -1, []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{2}}}
		WantCode(t, x.TryCreate(alone).ErrorCode, wire.None)
		Equal(t, "codes", x.owner().AddPartitions(x.h, "alone", 0), []wire.Code{wire.None})
		WantCode(t, x.at(2).ProduceIn(x.h, "alone", 0, 0, NewBatch("b")), wire.None)
		x.kill(2)
		repeat := *x.h
		x.end(true)
		x.wantState("PrepareCommit")
		x.wantCommitted(0, "a")
		WantCode(t, x.owner().End(&repeat, true), wire.ConcurrentTransactions)
		tooSoon := map[bool]wire.Code{false: wire.NotEnoughReplicas, true: wire.ConcurrentTransactions}[x.h.Bumps]
		WantCode(t, x.leaderOf(1).ProduceIn(x.h, "t", 1, 0, NewBatch("next")), tooSoon)

		x.kill(3)
		x.restart(2)
		pass(time.Second)
		x.wantState("CompleteCommit")
		Equal(t, "committed values", x.at(2).ReadCommitted("alone", 0), []string{"b"})
		WantCode(t, x.owner().End(&repeat, true), wire.None)
		Equal(t, "the holder after a repeat", repeat, *x.h)
	})
}

func TestNoMarkerIsWrittenBeforeTheDecisionIsReplicated(t *testing.T) {
	withTransactions(t, func(t *testing.T, x transacting) {
		x.send(0, "a")
		x.hold(3)
		WantCode(t, x.owner().End(x.h, true), wire.CoordinatorNotAvailable)
		Equal(t, "the open transaction", x.producers(0)[0].CurrentTxnStartOffset, 0)
		x.kill(3)
		x.wantState("Ongoing")
		x.end(false)
		x.wantCommitted(0)
	})
}

func TestAnOperatorCanAbortATransactionThatNoCoordinatorKnows(t *testing.T) {
	withTransactions(t, func(t *testing.T, x transacting) {
		x.send(0, "hanging")
		x.leaderOf(0).Produce("t", 0, "plain")
		WantCode(t, x.Delete("__transaction_state"), wire.None)
		pass(time.Hour)
		x.wantCommitted(0)
		resp := x.leaderOf(0).Do(&kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: x.h.Producer, ProducerEpoch: x.h.Epoch, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: "t", Partitions: []int32{0}}},
		}}}).(*kmsg.WriteTxnMarkersResponse)
		WantCode(t, resp.Markers[0].Topics[0].Partitions[0].ErrorCode, wire.None)
		x.wantCommitted(0, "plain")
	}, "auto.leader.rebalance.enable=false")
}
