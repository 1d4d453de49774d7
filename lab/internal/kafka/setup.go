package kafka

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/lab/internal/process"
)

const clusterID = "c2x1aWNlLWxhYi1jbHVzdA"

// setUp chooses each server's addresses and fills its directory.
func (c *Cluster) setUp(ctx context.Context, cfg Config) error {
	classPath, err := cfg.Version.classPath(ctx)
	if err != nil {
		return err
	}
	addrs, err := process.FreeAddrs(2*cfg.Nodes + len(cfg.Listeners))
	if err != nil {
		return err
	}
	brokerAddrs, controllerAddrs := addrs[:cfg.Nodes], addrs[cfg.Nodes:2*cfg.Nodes]
	c.listeners = make(map[string]string)
	for i, protocol := range cfg.Listeners {
		c.listeners[protocol] = addrs[2*cfg.Nodes+i]
	}
	jvm := slices.Concat(cfg.JVMFlags, []string{"-Dzookeeper.jmx.log4j.disable=true", "-cp", classPath})
	for _, property := range cfg.Properties {
		jvm = append(jvm, "-D"+property)
	}
	for i, addr := range brokerAddrs {
		c.nodes = append(c.nodes, &server{
			name:      fmt.Sprintf("node %d", i+1),
			dir:       filepath.Join(c.dir, fmt.Sprintf("node-%d", i+1)),
			addr:      addr,
			javaArgs:  slices.Concat(jvm, []string{"kafka.Kafka"}),
			readyLine: cfg.Version.readyLine(i + 1),
		})
	}
	if cfg.Version.needsZooKeeper() {
		return c.setUpZooKeeper(ctx, cfg, jvm, controllerAddrs[0])
	}
	return c.setUpQuorum(ctx, cfg, controllerAddrs)
}

// setUpQuorum makes every node a KRaft controller too, and formats its storage.
func (c *Cluster) setUpQuorum(ctx context.Context, cfg Config, controllerAddrs []string) error {
	var voters []string
	for i, addr := range controllerAddrs {
		voters = append(voters, fmt.Sprintf("%d@%s", i+1, addr))
	}
	var formats errgroup.Group
	for i, node := range c.nodes {
		listeners := "PLAINTEXT://" + node.addr + ",CONTROLLER://" + controllerAddrs[i]
		for protocol, addr := range c.listeners {
			if i == 0 {
				listeners += "," + protocol + "://" + addr
			}
		}
		formats.Go(func() error {
			err := node.configure(cfg.properties(i, map[string]string{
				"process.roles":             "broker,controller",
				"node.id":                   strconv.Itoa(i + 1),
				"controller.quorum.voters":  strings.Join(voters, ","),
				"controller.listener.names": "CONTROLLER",
				"listeners":                 listeners,
				"log.dirs":                  node.dataDir(),
			}))
			if err == nil {
				_, err = runJava(ctx, nil, "kafka.tools.StorageTool", "format", "-t", clusterID, "-c", node.propertiesFile())
			}
			return err
		})
	}
	return formats.Wait()
}

// readyLine returns what a node logs when it has started.
func (v Version) readyLine(id int) string {
	if v.needsZooKeeper() {
		return fmt.Sprintf("[KafkaServer id=%d] started", id)
	}
	return "Kafka Server started"
}
