// Segments looks inside a partition: its files, how an offset is found in them,
// and what retention and compaction do to them. A real cluster's files are out of reach,
// so with -brokers it shows only the last two.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/client/admin"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/minibroker"
	"github.com/sluice/sluice/producer"
)

const topic, records = "prices", 1000

func main() {
	if !demo.Embedded() {
		demo.Main(onCluster)
	} else if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "segments-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // it is temporary

	// The files are read between two runs, since a running broker writes its indexes a moment late.
	err = withBroker(ctx, dir, func(_ *minibroker.Broker, cl *client.Client) error { return fill(ctx, cl, topic, 100) })
	if err != nil {
		return err
	}
	if err := find(filepath.Join(dir, "node-1", topic+"-0"), 600); err != nil {
		return err
	}
	// This broker does on demand what another does in its own time.
	return withBroker(ctx, dir, func(broker *minibroker.Broker, cl *client.Client) error {
		return shrink(ctx, cl, topic, step{"retention.bytes", "100000", broker.ApplyRetention}, step{"cleanup.policy", "compact", broker.Compact})
	})
}

func withBroker(ctx context.Context, dir string, use func(*minibroker.Broker, *client.Client) error) error {
	broker, err := minibroker.Start(ctx, minibroker.Config{Dir: dir, Settings: map[string]string{"log.segment.bytes": "65536"}})
	if err != nil {
		return err
	}
	cl, err := client.New(client.Config{Brokers: broker.Addrs()})
	if err == nil {
		err = use(broker, cl)
		cl.Close()
	}
	return errors.Join(err, broker.Close())
}

// fill writes 1,000 records for three keys, each in a batch of its own.
func fill(ctx context.Context, cl *client.Client, topic string, valueBytes int) error {
	p, err := producer.New(cl, producer.Config{BatchBytes: 200})
	if err != nil {
		return err
	}
	w, err := producer.NewWriter(p, producer.WriterConfig[string, string]{Topic: topic})
	keys := []string{"tea", "jam", "oil"}
	for n := 0; n < records && err == nil; n++ {
		err = w.Send(ctx, client.Message[string, string]{Key: keys[n%len(keys)], Value: strings.Repeat("x", valueBytes)}, nil)
	}
	return errors.Join(err, p.Flush(ctx), p.Close(ctx))
}

// A step changes one of the topic's settings. apply returns once that has taken effect.
type step struct {
	setting, value string
	apply          func(context.Context) error
}

func shrink(ctx context.Context, cl *client.Client, topic string, steps ...step) error {
	for _, step := range steps {
		if err := admin.New(cl).AlterTopicConfigs(ctx, topic, map[string]string{step.setting: step.value}); err != nil {
			return err
		}
		if err := step.apply(ctx); err != nil {
			return err
		}
		left, err := offsetsLeft(ctx, cl, topic)
		if err != nil {
			return err
		}
		fmt.Printf("%s=%s leaves %d records, from offset %d to %d\n", step.setting, step.value, len(left), left[0], left[len(left)-1])
	}
	return nil
}

func offsetsLeft(ctx context.Context, cl *client.Client, topic string) (offsets []int64, err error) {
	c, err := consumer.New(cl, consumer.Config{Topics: []string{topic}, Start: client.Earliest(), StopAtEnd: true}, consumer.Decoding[string, string]{})
	if err != nil {
		return nil, err
	}
	defer c.Close(ctx) //nolint:errcheck // it has nothing to commit
	for record, err := range c.All(ctx) {
		if err != nil {
			return nil, err
		}
		offsets = append(offsets, record.Raw.Offset)
	}
	return offsets, nil
}
