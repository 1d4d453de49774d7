package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/client/admin"
	"github.com/sluice/sluice/examples/internal/demo"
)

// patience is twice Kafka's default for log.retention.check.interval.ms.
const patience = 10 * time.Minute

// onCluster has larger records, since a topic's segments have at least 1 MiB. Compaction
// leaves more of them, since Kafka does not touch the segment that it is writing.
func onCluster(ctx context.Context, cl *client.Client) error {
	name := demo.Name(topic)
	err := admin.New(cl).CreateTopic(ctx, admin.Topic{Name: name, Partitions: 1, Configs: map[string]string{
		"segment.bytes": "1048576", "cleanup.policy": "delete", "compression.type": "producer", "min.compaction.lag.ms": "0",
	}})
	if err != nil {
		return err
	}
	if err := fill(ctx, cl, name, 2700); err != nil {
		return err
	}
	count := records
	await := func(ctx context.Context) (err error) {
		count, err = awaitFewer(ctx, cl, name, count)
		return err
	}
	log.Print("waiting for the broker, which by default applies retention every five minutes")
	return shrink(ctx, cl, name, step{"retention.bytes", "1600000", await}, step{"cleanup.policy", "compact", await})
}

// awaitFewer returns how many records the topic has, once it has lost some.
func awaitFewer(ctx context.Context, cl *client.Client, topic string, had int) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, 10*time.Second) {
		left, err := offsetsLeft(ctx, cl, topic)
		if err == nil && len(left) < had {
			left, err = offsetsLeft(ctx, cl, topic) // the first reading may have begun before the change
		}
		if err != nil || len(left) < had {
			return len(left), err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return 0, fmt.Errorf("the broker has removed no record: %w", ctx.Err())
		}
	}
}
