// Dedup drops duplicates with Redis. Delivery is at least once: a crash repeats what
// was not committed, and a sender that is unsure sends again.
//
//	go run -C examples/databases ./dedup redis://localhost:6379
//
// It uses keys that begin with "sluice-example:", which expire after an hour.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/examples/internal/demo"
)

// memory must outlast the longest time after which a duplicate can come.
const memory = time.Hour

// billOnce marks an order and does its work in one step. With two steps, a crash
// between them would lose the order or bill it twice. Work outside Redis cannot join
// that step: do it first and mark it afterwards, and a rare duplicate remains.
var billOnce = redis.NewScript(`
if not redis.call("SET", KEYS[1], 1, "NX", "EX", ARGV[1]) then
	return 0
end
redis.call("INCR", KEYS[2])
redis.call("EXPIRE", KEYS[2], ARGV[1])
return 1`)

func main() {
	args := demo.Args()
	if len(args) != 1 {
		log.Fatal("usage: dedup [-brokers HOST:PORT] redis://[:PASSWORD@]HOST:PORT")
	}
	options, err := redis.ParseURL(args[0])
	if err != nil {
		log.Fatal("the argument is not of the form redis://[:PASSWORD@]HOST:PORT")
	}
	// The braces keep a script's keys on one node of a Redis cluster.
	b := &biller{redis: redis.NewClient(options), prefix: "sluice-example:{" + rand.Text() + "}:"}
	demo.Main(func(ctx context.Context, cl *client.Client) error {
		return errors.Join(b.show(ctx, cl), b.redis.Close())
	})
}

type biller struct {
	redis  *redis.Client
	prefix string
}

func (b *biller) show(ctx context.Context, cl *client.Client) error {
	for _, step := range []struct {
		name   string
		orders int
		commit consumer.CommitMode
	}{
		{"a consumer dies before it commits", 60, consumer.CommitManually()},
		{"the sender starts over, and adds 40 orders", 100, consumer.CommitEachBatch()},
	} {
		if err := demo.Orders(ctx, cl, demo.Name("orders"), step.orders); err != nil {
			return err
		}
		billed, dropped, err := b.consume(ctx, cl, step.commit)
		if err != nil {
			return err
		}
		fmt.Printf("%s: %d billed, %d dropped\n", step.name, billed, dropped)
	}
	total, err := b.redis.Get(ctx, b.prefix+"bills").Int()
	if err == nil {
		fmt.Println("Redis counts", total, "bills")
	}
	return err
}

func (b *biller) consume(ctx context.Context, cl *client.Client, commit consumer.CommitMode) (billed, dropped int, err error) {
	c, err := consumer.New(cl, consumer.Config{
		Group: demo.Name("billing"), Topics: []string{demo.Name("orders")}, Start: client.Earliest(), StopAtEnd: true, Commit: commit,
	}, consumer.Decoding[string, string]{})
	if err != nil {
		return 0, 0, err
	}
	err = c.Run(ctx, consumer.RunOptions{}, func(ctx context.Context, order *client.Received[string, string]) error {
		// The order's own number names it. Its offset would not: one that is sent again gets another.
		keys := []string{b.prefix + "seen:" + order.Value, b.prefix + "bills"}
		fresh, err := billOnce.Run(ctx, b.redis, keys, int(memory.Seconds())).Bool()
		switch {
		case err != nil:
			return err // so the order is not committed
		case fresh:
			billed++
		default:
			dropped++
		}
		return nil
	})
	return billed, dropped, errors.Join(err, c.Close(ctx))
}
