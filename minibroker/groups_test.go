package minibroker

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/minibroker/internal/group"
	. "github.com/sluice/sluice/minibroker/internal/testkit"
)

func TestEveryVersionCommitsAndFetchesWhatExists(t *testing.T) {
	withGroups(t, func(t *testing.T, c *cluster) {
		id := c.Metadata("t").Topics[0].TopicID
		for version := int16(2); version <= 10; version++ {
			commit := Outsider("g").CommitRequest(int64(version), 100, 200)
			commit.Version, commit.RetentionTimeMillis, commit.Topics[0].TopicID = version, -1, id
			var codes []wire.Code
			for _, p := range c.Do(commit).(*kmsg.OffsetCommitResponse).Topics[0].Partitions {
				codes = append(codes, wire.Code(p.ErrorCode))
			}
			Equal(t, "codes", codes, []wire.Code{wire.UnknownTopicOrPartition, wire.None, wire.None}) // in Kafka's order

			fetched := c.Do(&kmsg.OffsetFetchRequest{
				Version: version, Group: "g", Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: []int32{0, 2}}},
				Groups: []kmsg.OffsetFetchRequestGroup{{Group: "g", MemberEpoch: -1, Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: "t", TopicID: id, Partitions: []int32{0, 2}}}}},
			}).(*kmsg.OffsetFetchResponse)
			var offsets []int64
			if version < 8 {
				offsets = []int64{fetched.Topics[0].Partitions[0].Offset, fetched.Topics[0].Partitions[1].Offset}
			} else {
				offsets = []int64{fetched.Groups[0].Topics[0].Partitions[0].Offset, fetched.Groups[0].Topics[0].Partitions[1].Offset}
			}
			Equal(t, "offsets", offsets, []int64{int64(version), -1})
		}
	})
}

// A client that missed the error would take -1 for "nothing committed", and reset.
func TestTheOldestFetchHasItsErrorInEachPartition(t *testing.T) {
	withGroups(t, func(t *testing.T, c *cluster) {
		req := &kmsg.OffsetFetchRequest{Version: 1, Group: "g", Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: []int32{0}}}}
		WantCode(t, c.at(2).Do(req).(*kmsg.OffsetFetchResponse).Topics[0].Partitions[0].ErrorCode, wire.NotCoordinator)
	})
}

func TestEachKindOfGroupIsDescribedByItsOwnRequest(t *testing.T) {
	withGroups(t, func(t *testing.T, c *cluster) {
		m := c.Join(Member{Group: "g"})
		c.ConsumerHeartbeat(Member{Group: "modern", ID: "m"})
		ids := []string{"g", "modern", "none"}
		Equal(t, "groups", c.Groups(), []string{"g Stable", "modern Stable"})

		for version, missing := range map[int16]wire.Code{5: wire.None, 6: wire.GroupIDNotFound} {
			groups := c.Do(&kmsg.DescribeGroupsRequest{Version: version, Groups: ids}).(*kmsg.DescribeGroupsResponse).Groups
			member := groups[0].Members[0]
			Equal(t, "classic", []string{groups[0].Protocol, member.MemberID, member.ClientID, string(member.MemberAssignment)}, []string{"range", m.ID, "test", "all"})
			for _, other := range groups[1:] {
				WantCode(t, other.ErrorCode, missing)
				Equal(t, "state", other.State, "Dead")
			}
		}
		groups := c.Do(&kmsg.ConsumerGroupDescribeRequest{Version: 1, Groups: ids}).(*kmsg.ConsumerGroupDescribeResponse).Groups
		WantCode(t, groups[0].ErrorCode, wire.GroupIDNotFound)
		WantCode(t, groups[2].ErrorCode, wire.GroupIDNotFound)
		share := groups[1].Members[0].Assignment.TopicPartitions[0]
		Equal(t, "consumer", fmt.Sprint(groups[1].Members[0].MemberID, " ", share.Topic, share.Partitions), "m t[0 1]")
	})
}

func TestOffsetsAndGroupsAreDeletedOnceTheMembersHaveLeft(t *testing.T) {
	withGroups(t, func(t *testing.T, c *cluster) {
		m := c.Join(Member{Group: "g"})
		WantCode(t, c.Commit(m, 1, 2), wire.None)
		forget := func(partition int32) int16 {
			return c.Do(&kmsg.OffsetDeleteRequest{Group: "g", Topics: []kmsg.OffsetDeleteRequestTopic{{
				Topic: "t", Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: partition}},
			}}}).(*kmsg.OffsetDeleteResponse).Topics[0].Partitions[0].ErrorCode
		}
		WantCode(t, forget(0), wire.GroupSubscribedToTopic)
		WantCode(t, c.DeleteGroup("g"), wire.NonEmptyGroup)
		WantCode(t, c.Do(&kmsg.LeaveGroupRequest{Version: 2, Group: "g", MemberID: m.ID}).(*kmsg.LeaveGroupResponse).ErrorCode, wire.None)
		WantCode(t, forget(2), wire.UnknownTopicOrPartition)
		WantCode(t, forget(0), wire.None)
		Equal(t, "offsets", c.Offsets("g"), []int64{2})
		WantCode(t, c.DeleteGroup("g"), wire.None)
		WantCode(t, c.DeleteGroup("g"), wire.GroupIDNotFound)
	})
}

func TestATopicThatIsCreatedAgainHasNoOffsets(t *testing.T) {
	withGroups(t, func(t *testing.T, c *cluster) {
		WantCode(t, c.Commit(Outsider("g"), 1, 2), wire.None)
		WantCode(t, c.Delete("t"), wire.None)
		c.Create("t", 2)
		Equal(t, "offsets", c.Offsets("g"), nil)
	})
}

func TestACommitIsOneBatchButAGroupOfAnySizeCanBeDeleted(t *testing.T) {
	withGroups(t, func(t *testing.T, c *cluster) {
		c.Create("wide", 40)
		m := Outsider(strings.Repeat("g", 100))
		all := m.CommitRequest(make([]int64, 40)...)
		all.Topics[0].Topic = "wide"
		WantCode(t, CommitCode(c.Do(all)), wire.UnknownServerError)
		Equal(t, "offsets after a commit that is too large", c.Offsets(m.Group), nil)
		for _, p := range all.Topics[0].Partitions {
			all.Topics[0].Partitions = []kmsg.OffsetCommitRequestTopicPartition{p}
			WantCode(t, CommitCode(c.Do(all)), wire.None)
		}
		WantCode(t, c.DeleteGroup(m.Group), wire.None)
		Equal(t, "groups", c.Groups(), nil)
	}, "message.max.bytes=1000")
}

func TestABadGroupRequestIsRefusedAndStoresNothing(t *testing.T) {
	withGroups(t, func(t *testing.T, c *cluster) {
		for _, bad := range []struct {
			code  wire.Code
			spoil func(*kmsg.JoinGroupRequest)
		}{
			{wire.InvalidGroupID, func(r *kmsg.JoinGroupRequest) { r.Group = "" }},
			{wire.InvalidSessionTimeout, func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 5999 }},
			{wire.InvalidSessionTimeout, func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 1_800_001 }},
			{wire.UnknownMemberID, func(r *kmsg.JoinGroupRequest) { r.MemberID = "made-up" }},
		} {
			req := Member{Group: "g"}.JoinRequest()
			req.Version = 9
			bad.spoil(req)
			WantCode(t, c.Do(req).(*kmsg.JoinGroupResponse).ErrorCode, bad.code)
		}
		WantCode(t, c.Heartbeat(Member{}), wire.InvalidGroupID)
		WantCode(t, c.Do(Member{}.SyncRequest()).(*kmsg.SyncGroupResponse).ErrorCode, wire.InvalidGroupID)
		WantCode(t, c.Do(&kmsg.LeaveGroupRequest{Version: 5}).(*kmsg.LeaveGroupResponse).ErrorCode, wire.InvalidGroupID)
		WantCode(t, c.Do(&kmsg.OffsetDeleteRequest{}).(*kmsg.OffsetDeleteResponse).ErrorCode, wire.InvalidGroupID)
		WantCode(t, c.ConsumerHeartbeat(Member{Group: "g"}).ErrorCode, wire.InvalidRequest)
		commit := Outsider("g").CommitRequest(1)
		commit.Topics[0].Partitions[0].Metadata = new(strings.Repeat("x", 4097))
		WantCode(t, CommitCode(c.Do(commit)), wire.OffsetMetadataTooLarge)
		WantCode(t, c.TryProduce(group.Topic, Keyed("k=v")).ErrorCode, wire.InvalidTopic)
		Equal(t, "records", c.groupRecords(0), 0)
	})
}

func TestANameThatNoRecordCanHoldNeverReachesTheLog(t *testing.T) {
	withGroups(t, func(t *testing.T, c *cluster) {
		req := Member{Group: "g"}.JoinRequest()
		req.Version, req.InstanceID = 9, new(strings.Repeat("i", math.MaxInt16))
		WantCode(t, c.Do(req).(*kmsg.JoinGroupResponse).ErrorCode, wire.InvalidRequest)

		// Our own encoder refuses this one.
		careless := c.at(1)
		_, err := careless.Write(kmsg.NewRequestFormatter().AppendRequest(nil, Outsider(strings.Repeat("g", math.MaxInt16+1)).CommitRequest(1), 1))
		Must(t, err)
		careless.WantClosed()
		Must(t, c.broker.MoveCoordinator("g", 2))
		Equal(t, "groups after a replay", c.at(2).Groups(), []string{"g Empty"})
	})
}

func TestAClientThatHangsUpOnItsJoinHoldsNothingUp(t *testing.T) {
	withGroups(t, func(t *testing.T, c *cluster) {
		m := c.Join(Member{Group: "g"})
		quitter := c.at(1)
		quitter.Send(Member{Group: "g"}.JoinRequest())
		synctest.Wait()
		Must(t, quitter.Close())
		m = c.Join(m)
		time.Sleep(time.Minute - time.Second)
		WantCode(t, c.Heartbeat(m), wire.None)
		time.Sleep(time.Second)
		WantCode(t, c.Heartbeat(m), wire.RebalanceInProgress)
		Equal(t, "generation", c.Join(m).Generation, 3)
	})
}

func TestGroupSettingsThatCannotWorkAreRefusedByName(t *testing.T) {
	for name, value := range map[string]string{
		"group.min.session.timeout.ms":         "1800001",
		"group.consumer.heartbeat.interval.ms": "45000",
		"group.consumer.assignors":             "",
		"group.consumer.migration.policy":      "bidirectional",
		"offsets.topic.num.partitions":         "0",
	} {
		_, err := tryStart(t, Config{Settings: map[string]string{name: value}}, nil)
		WantError(t, err, name)
	}
}

func TestFaultsStrikeGroupRequests(t *testing.T) {
	withGroups(t, func(t *testing.T, c *cluster) {
		c.inject(Fault{Request: "JoinGroup", Times: 1, Error: wire.CoordinatorLoadInProgress})
		WantCode(t, c.Do(Member{Group: "g"}.JoinRequest()).(*kmsg.JoinGroupResponse).ErrorCode, wire.CoordinatorLoadInProgress)
		m := c.Join(Member{Group: "g"})

		c.inject(Fault{Request: "OffsetCommit", Times: 1, Drop: true, After: true})
		unlucky := c.at(1)
		unlucky.Send(m.CommitRequest(5))
		unlucky.WantClosed()
		Equal(t, "offsets after a lost reply", c.Offsets("g"), []int64{5})

		c.inject(Fault{Request: "Heartbeat", ClientID: "test", Delay: time.Minute + time.Second})
		WantCode(t, c.Heartbeat(m), wire.UnknownMemberID)
	})
}
