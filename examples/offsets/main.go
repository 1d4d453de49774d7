// Offsets keeps a group's place outside Kafka. A consumer reads what there is and
// stops, and its successor reads only what has come since.
//
// The offsets go to a file, or to the store of a plugin with its settings:
//
//	go run ./examples/offsets
//	go run ./examples/offsets ./zookeeper-store connect=localhost:2181
//
// The records are new each time, so it first makes the store forget its group.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/consumer/filestore"
	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/plugins"
)

func group() string { return demo.Name("sluice-example") }

func main() {
	demo.Main(func(ctx context.Context, cl *client.Client) error {
		if args := demo.Args(); len(args) > 0 {
			return inPlugin(ctx, cl, args[0], args[1:])
		}
		return inFile(ctx, cl)
	})
}

func inFile(ctx context.Context, cl *client.Client) (err error) {
	dir, err := os.MkdirTemp("", "sluice-offsets-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	store, err := filestore.Open(ctx, filepath.Join(dir, "offsets.json"))
	if err != nil {
		return err
	}
	return show(ctx, cl, store)
}

func inPlugin(ctx context.Context, cl *client.Client, path string, settings []string) (err error) {
	cfg := plugins.Config{Path: path, Settings: make(map[string]string)}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		cfg.Settings[key] = value
	}
	plugin, err := plugins.Load(ctx, cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, plugin.Close(ctx)) }()
	store, err := plugin.OffsetStore()
	if err != nil {
		return err
	}
	if err = demo.Forget(ctx, store, group()); err != nil {
		return err
	}
	return show(ctx, cl, store)
}

func show(ctx context.Context, cl *client.Client, store consumer.OffsetStore) error {
	for _, count := range []int{100, 50} {
		if err := demo.Orders(ctx, cl, demo.Name("orders"), count); err != nil {
			return err
		}
		read, err := readAll(ctx, cl, store)
		if err != nil {
			return err
		}
		checkpoints, err := store.Read(ctx, group())
		if err != nil {
			return err
		}
		fmt.Printf("read %d orders, and the store has", read)
		for _, c := range checkpoints {
			fmt.Printf(" %v@%d", c.TopicPartition(), c.Next)
		}
		fmt.Println()
	}
	return nil
}

func readAll(ctx context.Context, cl *client.Client, store consumer.OffsetStore) (read int, err error) {
	c, err := consumer.New(cl, consumer.Config{
		Group: group(), Topics: []string{demo.Name("orders")}, Store: store, Start: client.Earliest(), StopAtEnd: true,
	}, consumer.Decoding[string, string]{})
	if err != nil {
		return 0, err
	}
	err = c.Run(ctx, consumer.RunOptions{}, func(context.Context, *client.Received[string, string]) error {
		read++
		return nil
	})
	return read, errors.Join(err, c.Close(ctx)) // which commits
}
