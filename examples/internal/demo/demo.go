// Package demo sets the stage for an example: a broker in memory, with some records.
package demo

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strconv"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/client/admin"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/minibroker"
	"github.com/sluice/sluice/producer"
)

// Main gives an example a client of a new broker, and exits if it fails.
func Main(example func(context.Context, *client.Client) error) {
	if err := run(context.Background(), example); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, example func(context.Context, *client.Client) error) error {
	broker, err := minibroker.Start(ctx, minibroker.Config{})
	if err != nil {
		return err
	}
	defer broker.Close() //nolint:errcheck // in memory, it has nothing to flush
	cl, err := client.New(client.Config{Brokers: broker.Addrs()})
	if err != nil {
		return err
	}
	defer cl.Close()
	return example(ctx, cl)
}

// Orders writes the numbers from 1 to count to a topic, keyed by 100 customers. It
// creates a missing topic with three partitions.
func Orders(ctx context.Context, cl *client.Client, topic string, count int) (err error) {
	err = admin.New(cl).CreateTopic(ctx, admin.Topic{Name: topic, Partitions: 3})
	if err != nil && !errors.Is(err, client.ErrTopicAlreadyExists) {
		return err
	}
	p, err := producer.New(cl, producer.Config{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close(ctx)) }()
	w, err := producer.NewWriter(p, producer.WriterConfig[string, string]{Topic: topic})
	for n := 1; n <= count && err == nil; n++ {
		err = w.Send(ctx, client.Message[string, string]{Key: fmt.Sprint("customer-", n%100), Value: strconv.Itoa(n)}, nil)
	}
	return err
}

// Forget removes the offsets that an earlier run left, whose records are gone.
func Forget(ctx context.Context, store consumer.OffsetStore, group string) error {
	old, err := store.Read(ctx, group)
	if err != nil || len(old) == 0 {
		return err
	}
	for i := range old {
		old[i].Next = -1
	}
	return store.Reset(ctx, old)
}
