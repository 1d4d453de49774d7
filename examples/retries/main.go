// Retries loses a broker's reply while a producer is sending, and shows what the retry
// leaves in the log, with idempotence and without.
package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/client/serde"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/producer"
)

const count = 500

func main() { demo.MainWithAddrs(run) }

func run(ctx context.Context, cl *client.Client, addrs []string) error {
	for _, disabled := range []bool{false, true} {
		topic := demo.Name(fmt.Sprint("numbers-", disabled))
		if err := demo.Create(ctx, cl, topic, 1); err != nil {
			return err
		}
		// Batches are small, so that an idempotent producer has several in flight.
		if err := send(ctx, addrs, topic, producer.Config{DisableIdempotence: disabled, MaxInFlight: 5, BatchBytes: 200}); err != nil {
			return err
		}
		stored, err := read(ctx, cl, topic)
		if err != nil {
			return err
		}
		distinct := slices.Compact(slices.Sorted(slices.Values(stored)))
		fmt.Printf("DisableIdempotence=%v: %d numbers stored, some twice: %v, in order: %v\n",
			disabled, len(distinct), len(stored) > len(distinct), slices.Equal(firstOfEach(stored), distinct))
	}
	return nil
}

func read(ctx context.Context, cl *client.Client, topic string) (stored []int32, err error) {
	c, err := consumer.New(cl, consumer.Config{Topics: []string{topic}, Start: client.Earliest(), StopAtEnd: true},
		consumer.Decoding[string, int32]{Value: serde.Int32()})
	if err != nil {
		return nil, err
	}
	err = c.Run(ctx, consumer.RunOptions{}, func(_ context.Context, r *client.Received[string, int32]) error {
		stored = append(stored, r.Value)
		return nil
	})
	return stored, errors.Join(err, c.Close(ctx))
}

func send(ctx context.Context, addrs []string, topic string, cfg producer.Config) (err error) {
	var link demo.Link
	cl, err := client.New(client.Config{Brokers: addrs, Dial: link.Dial})
	if err != nil {
		return err
	}
	defer cl.Close()
	p, err := producer.New(cl, cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close(ctx)) }() // which reports any record that failed
	w, err := producer.NewWriter(p, producer.WriterConfig[string, int32]{Topic: topic, Value: serde.Int32()})
	if err != nil {
		return err
	}
	if _, err = w.SendSync(ctx, client.Message[string, int32]{Value: 1}); err != nil {
		return err
	}
	// The next write is stored, and its connection breaks before the producer hears so.
	link.LoseReply(demo.Produce)
	for n := int32(2); n <= count && err == nil; n++ {
		err = w.Send(ctx, client.Message[string, int32]{Value: n}, nil)
	}
	return err
}

func firstOfEach(numbers []int32) (firsts []int32) {
	for _, n := range numbers {
		if !slices.Contains(firsts, n) {
			firsts = append(firsts, n)
		}
	}
	return firsts
}
