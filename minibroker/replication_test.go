package minibroker

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/wire"
	. "github.com/sluice/sluice/minibroker/internal/testkit"
	"github.com/sluice/sluice/minibroker/internal/vfs"
)

func TestAcksOneLosesWhatAcksAllKeeps(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.createOn([]int32{1, 3, 2})
		c.write(-1, "kept")
		c.hold(1)
		c.write(1, "lost")
		c.wantValues("kept")
		c.kill(1)
		c.want("leader 3 of [1 3 2], in sync [3 2]")
		c.write(-1, "next")

		c.release(1)
		c.restart(1)
		c.wantIdentical(1, 2, 3)
		c.want("leader 3 of [1 3 2], in sync [3 2 1]")
		Must(t, c.broker.MoveLeader("t", 0, 1))
		c.wantValues("kept", "next")
	})
}

func TestAcksAllWaitsForAFollowerUntilItLeavesTheISR(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.createOn([]int32{1, 2, 3})
		c.hold(3)
		time.Sleep(2 * maxLag)
		c.want("leader 1 of [1 2 3], in sync [1 2 3]") // it has missed nothing
		start := time.Now()
		c.write(-1, "a")
		Equal(t, "wait", time.Since(start), maxLag)
		c.want("leader 1 of [1 2 3], in sync [1 2]")
		c.release(3)
		c.want("leader 1 of [1 2 3], in sync [1 2 3]")
		Equal(t, "epoch", c.partition().LeaderEpoch, 0)
	})
}

func TestTooFewInSyncRefusesAcksAllAndStopsTheHighWatermark(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.createOn([]int32{1, 2, 3}, "min.insync.replicas=2")
		c.write(-1, "a")
		c.kill(2)
		c.hold(3)
		WantCode(t, c.leader().TryProduce("t", NewBatch("b")).ErrorCode, wire.RequestTimedOut)
		time.Sleep(time.Second)
		c.want("leader 1 of [1 2 3], in sync [1]")
		WantCode(t, c.leader().TryProduce("t", NewBatch("refused")).ErrorCode, wire.NotEnoughReplicas)
		c.write(1, "c")
		c.wantValues("a")
		c.restart(2)
		c.wantValues("a", "b", "c")
	}, "replica.lag.time.max.ms=31000")
}

func TestAWaitingWriteSucceedsIfEnoughAreInSyncAgainInTime(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.createOn([]int32{1, 2}, "min.insync.replicas=2")
		c.hold(2)
		var writing sync.WaitGroup
		writing.Go(func() { c.write(-1, "a") })
		pass(10 * time.Second)
		c.want("leader 1 of [1 2], in sync [1]")
		c.release(2)
		writing.Wait()
		c.wantValues("a")
	}, "replica.lag.time.max.ms=5000")
}

func TestAFetchBetweenTheHighWatermarkAndTheEndIsEmpty(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.createOn([]int32{1, 2})
		c.hold(2)
		c.write(1, "a")
		c.write(1, "b")
		for offset, code := range []wire.Code{wire.None, wire.None, wire.None, wire.OffsetOutOfRange} {
			p := Fetched(c.leader().Do(FetchRequest("t", int64(offset))))[0]
			WantCode(t, p.ErrorCode, code)
			Equal(t, "bytes", len(p.RecordBatches), 0)
		}
	})
}

func TestAPartitionWaitsForItsLastInSyncReplica(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.createOn([]int32{1, 2})
		c.kill(2)
		c.write(-1, "a")
		c.kill(1)
		c.restart(2)
		c.want("leader -1 of [1 2], in sync [1]")
		WantCode(t, c.partition().ErrorCode, wire.LeaderNotAvailable)
		_, err := c.broker.Leader("t", 0)
		wantIs(t, err, wire.LeaderNotAvailable)
		WantCode(t, c.at(2).TryProduce("t", NewBatch("b")).ErrorCode, wire.NotLeaderOrFollower)
		c.restart(1)
		c.want("leader 1 of [1 2], in sync [1 2]")
		c.wantValues("a")
	})
}

func endOfEpoch(c *Client, epoch int32) [2]int64 {
	end := c.Do(&kmsg.OffsetForLeaderEpochRequest{Version: 4, ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
		Topic: "t", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1, LeaderEpoch: epoch}},
	}}}).(*kmsg.OffsetForLeaderEpochResponse).Topics[0].Partitions[0]
	return [2]int64{int64(end.LeaderEpoch), end.EndOffset}
}

func TestAnUncleanElectionLosesCommittedRecordsAndTellsWhere(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.createOn([]int32{1, 2}, "unclean.leader.election.enable=true")
		c.write(-1, "a")
		c.kill(2)
		c.write(-1, "b", "c")
		c.kill(1)
		c.restart(2)
		c.want("leader 2 of [1 2], in sync [2]")
		c.write(-1, "x", "y", "z")

		Equal(t, "end of epoch 0", endOfEpoch(c.leader(), 0), [2]int64{0, 1})
		readPast := FetchRequest("t", 3)
		readPast.Topics[0].Partitions[0].LastFetchedEpoch = 0
		Equal(t, "where the logs diverge", Fetched(c.leader().Do(readPast))[0].DivergingEpoch.EndOffset, 1)

		c.restart(1)
		c.wantIdentical(1, 2)
		c.wantValues("a", "x", "y", "z")
	})
}

// Each node leads in turn while the other is down, so neither has the other's epochs (KIP-279).
func TestReplicasAgreeAfterSeveralUncleanElectionsInARow(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.createOn([]int32{1, 2}, "unclean.leader.election.enable=true")
		c.kill(2)
		for node, value := range []string{"a", "b", "c", "d"} {
			c.write(-1, value)
			c.kill(int32(1 + node%2))
			c.restart(int32(2 - node%2))
		}
		c.restart(2)
		c.wantIdentical(1, 2)
		c.wantValues("a", "c")
	})
}

func TestANewLeaderRecognizesARetryAndATruncatedOneForgetsIt(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.createOn([]int32{1, 2})
		first := NewBatch("first").From(7, 0, 0)
		WantCode(t, c.leader().TryProduce("t", first).ErrorCode, wire.None)
		c.hold(1)
		for sequence := range int32(6) { // more than a partition remembers
			c.leader().Do(c.request(1, NewBatch("lost").From(7, 0, 1+sequence)))
		}
		Must(t, c.broker.MoveLeader("t", 0, 2))
		c.release(1)
		Equal(t, "offset of a retry on 2", c.leader().TryProduce("t", first).BaseOffset, 0)
		c.wantIdentical(1, 2)

		Must(t, c.broker.MoveLeader("t", 0, 1))
		Equal(t, "offset of a retry on 1", c.leader().TryProduce("t", first).BaseOffset, 0)
		WantCode(t, c.leader().TryProduce("t", NewBatch("gap").From(7, 0, 2)).ErrorCode, wire.OutOfOrderSequenceNumber)
		WantCode(t, c.leader().TryProduce("t", NewBatch("again").From(7, 0, 1)).ErrorCode, wire.None)
		c.wantValues("first", "again")
	})
}

func TestCuttingPowerLosesOnlyWhatWasNotFlushed(t *testing.T) {
	for setting, want := range map[string][]string{"flush.messages=1": {"a", "b", "c"}, "flush.messages=2": {"a", "b"}, "flush.messages=9": nil} {
		withCluster(t, func(t *testing.T, c *cluster) {
			c.createOn([]int32{1}, setting)
			c.write(-1, "a", "b", "c")
			Must(t, c.broker.CutPower(1))
			c.restart(1)
			c.wantValues(want...)
		})
	}
}

func TestTheOldLeaderPointsToTheNew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := startCluster(t, Config{Nodes: 3, Racks: []string{"a", "b", "c"}}, vfs.NewMem())
		c.createOn([]int32{1, 2, 3})
		c.hold(3)
		waiting := c.at(1)
		waiting.Send(c.request(-1, NewBatch("a")))
		synctest.Wait()
		Must(t, c.broker.MoveLeader("t", 0, 2))
		WantCode(t, Produced(waiting.Receive()).ErrorCode, wire.NotLeaderOrFollower)

		resp := c.at(1).Do(c.request(-1, NewBatch("a"))).(*kmsg.ProduceResponse)
		hint := Produced(resp).CurrentLeader
		Equal(t, "hint", []any{hint.LeaderID, hint.LeaderEpoch, *resp.Brokers[0].Rack}, []any{int32(2), int32(1), "b"})
		fetch := FetchRequest("", 0)
		fetch.Version, fetch.Topics[0].TopicID, fetch.Topics[0].Partitions[0].CurrentLeaderEpoch = 16, c.Metadata("t").Topics[0].TopicID, 0
		fetched := c.at(1).Do(fetch).(*kmsg.FetchResponse)
		WantCode(t, Fetched(fetched)[0].ErrorCode, wire.FencedLeaderEpoch)
		Equal(t, "rack in the hint", *fetched.Brokers[0].Rack, "b")
	})
}

func TestANewLeaderNeverReportsAnEarlierLatestOffset(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.createOn([]int32{1, 2, 3})
		c.hold(3)
		c.write(1, "a")
		synctest.Wait()
		c.kill(1)
		latest := ListOffsetsRequest("t", -1)
		WantCode(t, Listed(c.leader().Do(latest)).ErrorCode, wire.OffsetNotAvailable)
		latest.Version = 4
		WantCode(t, Listed(c.leader().Do(latest)).ErrorCode, wire.LeaderNotAvailable)
		c.release(3)
		synctest.Wait()
		Equal(t, "latest", Listed(c.leader().Do(latest)).Offset, 1)
	})
}

func TestTheHighWatermarkOutlivesTheProcess(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.createOn([]int32{1, 2}, "min.insync.replicas=2")
		c.write(-1, "committed")
		c.kill(2)
		c.write(1, "not yet")
		time.Sleep(time.Second)
		synctest.Wait()

		disk := c.disk.AfterKill()
		disk.Intercept(func(op vfs.Op, name string) error { // so that node 2 cannot catch up
			if op == vfs.OpWrite && strings.HasPrefix(name, "node-2") && strings.HasSuffix(name, ".log") {
				return errors.New("no room")
			}
			return nil
		})
		c = startCluster(t, Config{Nodes: 3}, disk)
		c.wantValues("committed")
		WantError(t, errors.New(c.journal.String()), "no room")
		disk.Intercept(nil)
		time.Sleep(time.Second)
		c.wantValues("committed", "not yet")
	})
}

func TestAConsumerIsSentToAnInSyncReplicaInItsRack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := startCluster(t, Config{Nodes: 3, Racks: []string{"a", "b", "c"}}, vfs.NewMem(),
			"replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector")
		c.createOn([]int32{1, 2, 3})
		c.hold(3)
		c.write(-1, "a")
		fetch := func(node int32, rack string, offset int64) kmsg.FetchResponseTopicPartition {
			req := FetchRequest("t", offset)
			req.Rack, req.MaxWaitMillis = rack, 1000
			return Fetched(c.at(node).Do(req))[0]
		}
		for rack, want := range map[string]int32{"": -1, "a": -1, "b": 2, "c": -1, "elsewhere": -1} {
			p := fetch(1, rack, 0)
			Equal(t, "replica for rack "+rack, p.PreferredReadReplica, want)
			Equal(t, "records came", len(p.RecordBatches) > 0, want == -1)
		}
		Equal(t, "values on the follower", Values(t, fetch(2, "b", 0).RecordBatches), []string{"a"})
		WantCode(t, fetch(3, "c", 1).ErrorCode, wire.OffsetOutOfRange)

		polling, poll := c.at(2), FetchRequest("t", 1)
		poll.MaxWaitMillis = 1000
		polling.Send(poll)
		c.write(-1, "b")
		Equal(t, "values polled from the follower", Values(t, Fetched(polling.Receive())[0].RecordBatches), []string{"b"})
		poll.Version = 10
		WantCode(t, Fetched(polling.Do(poll))[0].ErrorCode, wire.NotLeaderOrFollower)
	})
}

func TestAnISRChangeThatCannotBeStoredIsTriedAgain(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.createOn([]int32{1, 2})
		c.hold(2)
		c.write(1, "a")
		c.disk.Intercept(func(_ vfs.Op, name string) error {
			if strings.HasPrefix(name, "metadata") {
				return errors.New("no room")
			}
			return nil
		})
		time.Sleep(2 * maxLag)
		c.wantValues()
		c.disk.Intercept(nil)
		time.Sleep(time.Second)
		c.wantValues("a")
	})
}
