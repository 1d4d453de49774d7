package kafka

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// readyTimeout bounds the wait for brokers, which takes seconds on an idle machine.
const readyTimeout = 2 * time.Minute

// A Cluster is a running Apache Kafka cluster. Kill, Restart and Close must not
// run at the same time as each other.
type Cluster struct {
	dir       string
	nodes     []*server // the node with ID 1 comes first
	zooKeeper *server   // nil under KRaft
	listeners map[string]string
}

// Start returns once every node is serving and knows of all the others. The
// context bounds only the start; the cluster runs until Close.
func Start(ctx context.Context, cfg Config) (*Cluster, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("start Kafka: %w", err)
	}
	dir, err := os.MkdirTemp("", "sluice-kafka-")
	if err != nil {
		return nil, fmt.Errorf("start Kafka: %w", err)
	}
	c := &Cluster{dir: dir}
	if err = c.setUp(ctx, cfg); err == nil {
		err = c.start(ctx, c.nodes...)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start Kafka %s: %w", cfg.Version, err), c.Close())
	}
	return c, nil
}

// Addrs returns each node's address, in the order of their IDs.
func (c *Cluster) Addrs() []string {
	addrs := make([]string, len(c.nodes))
	for i, node := range c.nodes {
		addrs[i] = node.addr
	}
	return addrs
}

// Listener returns the address of one of [Config.Listeners].
func (c *Cluster) Listener(protocol string) string { return c.listeners[protocol] }

// DataDir returns the directory that holds a node's partitions.
func (c *Cluster) DataDir(id int32) string { return c.nodes[id-1].dataDir() }

// PID returns the ID of a node's process.
func (c *Cluster) PID(id int32) int { return c.nodes[id-1].process.PID() }

// Kill ends a node as kill -9 does, and returns once its process is gone. The
// others take a few seconds to notice.
func (c *Cluster) Kill(id int32) { c.nodes[id-1].kill() }

// Restart starts killed nodes again, with their addresses and their data. It
// returns once they are serving, which may be before their replicas have caught
// up. If too few controllers are left for a quorum, name enough to restore it.
func (c *Cluster) Restart(ctx context.Context, ids ...int32) error {
	var nodes []*server
	for _, id := range ids {
		node := c.nodes[id-1]
		if node.running() {
			return fmt.Errorf("restart Kafka: %s is running", node.name)
		}
		if c.zooKeeper != nil {
			if err := c.zooKeeper.await(ctx, func() error { return c.checkUnregistered(id) }); err != nil {
				return fmt.Errorf("restart Kafka: %w", err)
			}
		}
		nodes = append(nodes, node)
	}
	if err := c.start(ctx, nodes...); err != nil {
		return fmt.Errorf("restart Kafka: %w", err)
	}
	return nil
}

// LogTail returns the first error and the end of each node's log, to explain a failure.
func (c *Cluster) LogTail() string {
	var b strings.Builder
	for _, node := range c.nodes {
		b.WriteString(node.logTail())
	}
	return b.String()
}

// Close kills every node and deletes its data.
func (c *Cluster) Close() error {
	for _, node := range c.nodes {
		node.kill()
	}
	if c.zooKeeper != nil {
		c.zooKeeper.kill()
	}
	return os.RemoveAll(c.dir)
}

// start launches all the nodes before it waits for any: none is ready without a quorum.
func (c *Cluster) start(ctx context.Context, nodes ...*server) error {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	for _, node := range nodes {
		if err := node.start(); err != nil {
			return err
		}
	}
	for _, node := range nodes {
		if err := node.await(ctx, node.listening); err != nil {
			return err
		}
	}
	for _, node := range c.nodes {
		if !node.running() && !slices.Contains(nodes, node) {
			continue
		}
		if err := node.await(ctx, func() error { return c.checkView(ctx, node) }); err != nil {
			return err
		}
	}
	return nil
}

// checkView reports whether a node's metadata names a controller and every running node.
func (c *Cluster) checkView(ctx context.Context, node *server) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(node.addr))
	if err != nil {
		return err
	}
	defer client.Close()
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{}
	resp, err := req.RequestWith(ctx, client.SeedBrokers()[0])
	if err != nil {
		return err
	}
	if resp.ControllerID < 0 {
		return errors.New("it knows of no controller")
	}
	for i, other := range c.nodes {
		isOther := func(b kmsg.MetadataResponseBroker) bool { return int(b.NodeID) == i+1 }
		if other.running() && !slices.ContainsFunc(resp.Brokers, isOther) {
			return fmt.Errorf("it does not know of %s", other.name)
		}
	}
	return nil
}
