// Retries loses a broker's reply while a producer is sending, and shows what the retry
// leaves in the log, with idempotence and without.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/client/serde"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/minibroker"
	"github.com/sluice/sluice/producer"
)

const (
	topic = "numbers"
	count = 500
)

func main() {
	for _, disabled := range []bool{false, true} {
		// Batches are small, so that an idempotent producer has several in flight.
		stored, err := trial(context.Background(), producer.Config{DisableIdempotence: disabled, MaxInFlight: 5, BatchBytes: 200})
		if err != nil {
			log.Fatal(err)
		}
		distinct := slices.Compact(slices.Sorted(slices.Values(stored)))
		fmt.Printf("DisableIdempotence=%v: %d numbers stored, some twice: %v, in order: %v\n",
			disabled, len(distinct), len(stored) > len(distinct), slices.Equal(firstOfEach(stored), distinct))
	}
}

func trial(ctx context.Context, cfg producer.Config) (stored []int32, err error) {
	broker, err := minibroker.Start(ctx, minibroker.Config{})
	if err != nil {
		return nil, err
	}
	defer broker.Close() //nolint:errcheck // in memory, it has nothing to flush
	cl, err := client.New(client.Config{Brokers: broker.Addrs()})
	if err != nil {
		return nil, err
	}
	defer cl.Close()
	if err = send(ctx, broker, cl, cfg); err != nil {
		return nil, err
	}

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

func send(ctx context.Context, broker *minibroker.Broker, cl *client.Client, cfg producer.Config) (err error) {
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
	// The next write is stored, and its connection is then closed without an answer.
	_, err = broker.Inject(minibroker.Fault{Request: "Produce", Times: 1, Drop: true, After: true})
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
