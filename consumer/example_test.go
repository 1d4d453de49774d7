package consumer_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"time"

	_ "modernc.org/sqlite"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/client/admin"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/consumer/sqlstore"
	"github.com/sluice/sluice/interceptors"
	"github.com/sluice/sluice/minibroker"
	"github.com/sluice/sluice/producer"
)

var (
	orders0    = client.TopicPartition{Topic: "orders"}
	newYear    = time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC)
	showCommit = consumer.Decoding[string, string]{Interceptors: []interceptors.Consumer[string, string]{{
		OnCommit: func(_ context.Context, next map[client.TopicPartition]int64) { fmt.Println("committed", next) },
	}}}
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// shop starts a broker whose topic "orders" has the values 0 to count-1, one for each
// hour since the new year.
func shop(count int) (ctx context.Context, cl *client.Client, stop func()) {
	ctx = context.Background()
	broker := must(minibroker.Start(ctx, minibroker.Config{}))
	cl = must(client.New(client.Config{Brokers: broker.Addrs()}))
	p := must(producer.New(cl, producer.Config{}))
	w := must(producer.NewWriter(p, producer.WriterConfig[string, string]{Topic: "orders"}))
	for i := range count {
		check(w.Send(ctx, client.Message[string, string]{Value: strconv.Itoa(i), Time: newYear.Add(time.Duration(i) * time.Hour)}, nil))
	}
	check(p.Close(ctx))
	return ctx, cl, func() {
		cl.Close()
		check(broker.Close())
	}
}

// By default, finished records are committed every five seconds and on Close.
func ExampleConsumer_Run() {
	ctx, cl, stop := shop(2)
	defer stop()

	cfg := consumer.Config{Group: "billing", Topics: []string{"orders"}, Start: client.Earliest(), StopAtEnd: true}
	c := must(consumer.New(cl, cfg, showCommit))
	check(c.Run(ctx, consumer.RunOptions{}, func(_ context.Context, r *client.Received[string, string]) error {
		fmt.Println("order", r.Value)
		return nil
	}))
	check(c.Close(ctx))
	// Output:
	// order 0
	// order 1
	// committed map[orders/0:2]
}

func ExampleCommitEvery() {
	ctx, cl, stop := shop(250)
	defer stop()

	c := must(consumer.New(cl, consumer.Config{
		Group: "billing", Topics: []string{"orders"}, Start: client.Earliest(), StopAtEnd: true,
		Commit: consumer.CommitEvery(100),
	}, showCommit))
	check(c.Run(ctx, consumer.RunOptions{}, func(context.Context, *client.Received[string, string]) error { return nil }))
	check(c.Close(ctx))
	// Output:
	// committed map[orders/0:100]
	// committed map[orders/0:200]
	// committed map[orders/0:250]
}

func ExampleConsumer_Commit() {
	ctx, cl, stop := shop(5)
	defer stop()

	c := must(consumer.New(cl, consumer.Config{
		Group: "billing", Topics: []string{"orders"}, Start: client.Earliest(), MaxPollRecords: 3,
		Commit: consumer.CommitManually(),
	}, showCommit))
	batch := must(c.Poll(ctx))
	fmt.Println("read up to", batch.Records[2].Raw.Offset)
	check(c.Commit(ctx))
	check(c.Close(ctx))
	// Output:
	// read up to 2
	// committed map[orders/0:3]
}

// Commit without waiting while there is work, and wait only for the last.
func ExampleConsumer_CommitAsync() {
	ctx, cl, stop := shop(1000)
	defer stop()

	c := must(consumer.New(cl, consumer.Config{
		Group: "billing", Topics: []string{"orders"}, Start: client.Earliest(), StopAtEnd: true,
		Commit: consumer.CommitManually(),
	}, consumer.Decoding[string, string]{}))
	for {
		_, err := c.Poll(ctx)
		if errors.Is(err, io.EOF) {
			break
		}
		check(err)
		check(c.CommitAsync(ctx, nil))
	}
	check(c.Commit(ctx))
	check(c.Close(ctx))

	fmt.Println(must(admin.New(cl).GroupProgress(ctx, "billing")).Partitions[0].Committed)
	// Output: 1000
}

// Start applies to a group that has no offsets, so a new group reads a topic again.
// The oldest record need not be at offset 0.
func ExampleConfig_start() {
	ctx, cl, stop := shop(1000)
	defer stop()
	must(admin.New(cl).DeleteRecords(ctx, orders0, client.AtOffset(40)))

	for i, start := range []client.Position{client.Earliest(), client.Latest(), client.Nowhere(), client.Earliest()} {
		cfg := consumer.Config{Group: fmt.Sprint("report-", i), Topics: []string{"orders"}, Start: start, StopAtEnd: true}
		c := must(consumer.New(cl, cfg, consumer.Decoding[string, string]{}))
		switch batch, err := c.Poll(ctx); {
		case errors.Is(err, io.EOF):
			fmt.Println(start, "has nothing yet")
		case errors.Is(err, consumer.ErrNoOffset):
			fmt.Println(start, "needs a seek")
		default:
			check(err)
			fmt.Println(start, "begins at", batch.Records[0].Raw.Offset)
		}
		check(c.Close(ctx))
	}
	// Output:
	// earliest begins at 40
	// latest has nothing yet
	// nowhere needs a seek
	// earliest begins at 40
}

// A member can seek at once: Seek waits for its partitions.
func ExampleConsumer_Seek() {
	ctx, cl, stop := shop(1000)
	defer stop()

	c := must(consumer.New(cl, consumer.Config{Group: "billing", Topics: []string{"orders"}}, consumer.Decoding[string, string]{}))
	for _, to := range []client.Position{client.AtOffset(600), client.AtTime(newYear.AddDate(0, 0, 1))} {
		check(c.Seek(ctx, to))
		fmt.Println(to, "is order", must(c.Poll(ctx)).Records[0].Value)
	}
	check(c.Close(ctx))
	// Output:
	// 600 is order 600
	// 2025-01-02T00:00:00Z is order 24
}

// A backfill of the last day. It happens once, however often the service restarts.
func ExampleReplay() {
	ctx, cl, stop := shop(1000)
	defer stop()
	now := newYear.Add(1000 * time.Hour)

	for range 2 {
		c := must(consumer.New(cl, consumer.Config{
			Group: "billing", Topics: []string{"orders"}, StopAtEnd: true,
			Replay: consumer.Replay{ID: "tax-fix", From: client.AtTime(now.Add(-24 * time.Hour))},
		}, consumer.Decoding[string, string]{}))
		count := 0
		check(c.Run(ctx, consumer.RunOptions{}, func(context.Context, *client.Received[string, string]) error { count++; return nil }))
		check(c.Close(ctx))
		fmt.Println(count, "orders")
	}
	// Output:
	// 24 orders
	// 0 orders
}

func ExampleListener() {
	ctx, cl, stop := shop(1)
	defer stop()
	for _, name := range []string{"orders-eu", "refunds"} {
		check(admin.New(cl).CreateTopic(ctx, admin.Topic{Name: name}))
	}

	c := must(consumer.New(cl, consumer.Config{
		Group: "billing", Pattern: regexp.MustCompile(`^orders`), Start: client.Earliest(),
		OnRebalance: func(_ context.Context, change consumer.Rebalance) error {
			fmt.Println("assigned", change.Assigned, "revoked", change.Revoked)
			return nil
		},
	}, consumer.Decoding[string, string]{}))
	must(c.Poll(ctx)).Done()
	check(c.Close(ctx))
	// Output:
	// assigned [orders/0 orders-eu/0] revoked []
	// assigned [] revoked [orders/0 orders-eu/0]
}

// This consumer reads a chosen partition, without a group.
func ExampleConsumer_Pause() {
	ctx, cl, stop := shop(2)
	defer stop()

	cfg := consumer.Config{Partitions: []client.TopicPartition{orders0}, Start: client.Earliest(), MaxPollRecords: 1}
	c := must(consumer.New(cl, cfg, consumer.Decoding[string, string]{}))
	fmt.Println("order", must(c.Poll(ctx)).Records[0].Value)

	c.Pause(orders0)
	brief, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
	defer cancel()
	_, err := c.Poll(brief)
	fmt.Println(err)

	c.Resume(orders0)
	fmt.Println("order", must(c.Poll(ctx)).Records[0].Value)
	check(c.Close(ctx))
	// Output:
	// order 0
	// context deadline exceeded
	// order 1
}

// Rows and offsets are stored in one transaction, so each order gets one row.
func ExampleConsumer_CommitWith() {
	ctx, cl, stop := shop(1000)
	defer stop()
	db := must(sql.Open("sqlite", ":memory:"))
	defer func() { check(db.Close()) }()
	db.SetMaxOpenConns(1) // each connection would have its own memory
	must(db.ExecContext(ctx, "CREATE TABLE invoices (id TEXT)"))
	store := must(sqlstore.New(db, sqlstore.Config{Dialect: sqlstore.SQLite}))
	check(store.CreateTables(ctx))

	c := must(consumer.New(cl, consumer.Config{
		Group: "billing", Topics: []string{"orders"}, Start: client.Earliest(), StopAtEnd: true,
		Store: store, Commit: consumer.CommitManually(),
	}, consumer.Decoding[string, string]{}))
	for {
		batch, err := c.Poll(ctx)
		if errors.Is(err, io.EOF) {
			break
		}
		check(err)
		err = c.CommitWith(ctx, func(ctx context.Context, checkpoints []consumer.Checkpoint) error {
			return store.Tx(ctx, checkpoints, func(tx *sql.Tx) error {
				for _, r := range batch.Records {
					if _, err := tx.ExecContext(ctx, "INSERT INTO invoices VALUES (?)", r.Value); err != nil {
						return err
					}
				}
				return nil
			})
		})
		if err != nil {
			fmt.Println("the batch will come again:", err)
		}
	}
	check(c.Close(ctx))

	var rows int
	check(db.QueryRowContext(ctx, "SELECT COUNT(*) FROM invoices").Scan(&rows))
	fmt.Println(rows, "invoices")
	// Output: 1000 invoices
}
