package node

import (
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/minibroker/internal/controller"
	"github.com/sluice/sluice/minibroker/internal/log"
	"github.com/sluice/sluice/minibroker/internal/replica"
	"github.com/sluice/sluice/minibroker/internal/settings"
	. "github.com/sluice/sluice/minibroker/internal/testkit"
	"github.com/sluice/sluice/minibroker/internal/vfs"
)

// openCluster returns a controller and its nodes 1 and 2.
func openCluster(t *testing.T, disk vfs.FS) (*controller.Controller, map[int32]*Node) {
	broker, err := settings.Parse(nil)
	Must(t, err)
	c, err := controller.Open(disk, controller.Cluster{Nodes: 2, Settings: broker})
	Must(t, err)
	cluster, err := Open(t.Context(), c, disk, broker, slog.New(slog.DiscardHandler))
	Must(t, err)
	t.Cleanup(func() { Must(t, cluster.Close()) })
	return c, map[int32]*Node{1: cluster.Node(1), 2: cluster.Node(2)}
}

func create(t *testing.T, c *controller.Controller, assignment ...[]int32) error {
	return c.Update(t.Context(), func(d *controller.Draft) {
		_, err := d.CreateTopic("t", assignment, nil)
		Must(t, err)
	})
}

func dirs(t *testing.T, disk vfs.FS, node int32) []string {
	names, err := disk.List(controller.NodeDir(node))
	Must(t, err)
	return names
}

func TestANodeHoldsOnlyItsOwnReplicas(t *testing.T) {
	disk := vfs.NewMem()
	c, nodes := openCluster(t, disk)
	Must(t, create(t, c, []int32{1}, []int32{2}))
	Equal(t, "node 1", dirs(t, disk, 1), []string{"t-0"})
	Equal(t, "node 2", dirs(t, disk, 2), []string{"t-1"})
	for index, want := range []error{nil, wire.NotLeaderOrFollower, wire.UnknownTopicOrPartition} {
		if _, err := nodes[1].Replica("t", int32(index)); !errors.Is(err, want) {
			t.Errorf("partition %d: got %v, want %v", index, err, want)
		}
	}
}

func TestATopicThatOneNodeCannotCreateIsCreatedOnNone(t *testing.T) {
	disk := vfs.NewMem()
	c, _ := openCluster(t, disk)
	Must(t, disk.Mkdir("node-2/t-1")) // as topic "T" would have it, where case is ignored
	WantError(t, create(t, c, []int32{1, 2}, []int32{2, 1}), "node-2/t-1")
	Equal(t, "topics", len(c.Image().Topics()), 0)
	Equal(t, "node 1", dirs(t, disk, 1), nil)
	Equal(t, "node 2", dirs(t, disk, 2), []string{"t-1"})
}

func TestAStartRemovesOnlyPartitionsThatBelongToNoTopic(t *testing.T) {
	disk := vfs.NewMem()
	c, _ := openCluster(t, disk)
	Must(t, create(t, c, []int32{1}))
	Must(t, disk.Mkdir("node-1/t-1"))
	Must(t, disk.Mkdir("node-1/lost+found"))
	disk = disk.AfterKill()
	openCluster(t, disk)
	Equal(t, "node 1", dirs(t, disk, 1), []string{"lost+found", "t-0"})
}

func TestAStartKeepsACopyThatSomeoneMadeOfAPartition(t *testing.T) {
	disk := vfs.NewMem()
	c, _ := openCluster(t, disk)
	Must(t, create(t, c, []int32{1}))
	label, err := vfs.ReadFile(disk, "node-1/t-0/"+labelName)
	Must(t, err)
	// The last is no copy: a crash left it while the topic was growing.
	for _, dir := range []string{"node-1/old-t-0", "node-1/t-0-20300131", "node-1/t-1"} {
		Must(t, disk.Mkdir(dir))
		Must(t, vfs.WriteFile(disk, dir+"/"+labelName, label))
	}
	disk = disk.AfterKill()
	openCluster(t, disk)
	Equal(t, "node 1", dirs(t, disk, 1), []string{"old-t-0", "t-0", "t-0-20300131"})
}

func TestAcksAllWaitsForAnInSyncReplicaUntilItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, nodes := openCluster(t, vfs.NewMem())
		Must(t, create(t, c, []int32{1, 2}))
		nodes[2].cluster.Hold(2, true)
		leader, err := nodes[1].Replica("t", 0)
		Must(t, err)
		b := NewBatch("v")
		encoded := b.Bytes(t)
		write, err := leader.Append(encoded, b.Header, log.Permit{}, replica.AcksAll)
		Must(t, err)
		Equal(t, "pending", write.Pending, true)
		start := time.Now()
		WantError(t, leader.Await(t.Context(), &write, start.Add(time.Second)), wire.RequestTimedOut.Error())
		Equal(t, "wait", time.Since(start), time.Second)
	})
}
