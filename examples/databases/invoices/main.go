// Invoices stores each order exactly once in PostgreSQL or MySQL, by keeping its
// offsets in the same transaction as the rows. One batch fails half way, to show that.
//
//	go run -C examples/databases ./invoices pgx postgres://localhost/test
//	go run -C examples/databases ./invoices mysql 'user@tcp(localhost)/test'
//
// It replaces the tables whose names begin with "sluice_example_".
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"time"

	_ "github.com/go-sql-driver/mysql" // registers "mysql"
	_ "github.com/jackc/pgx/v5/stdlib" // registers "pgx"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/consumer/sqlstore"
	"github.com/sluice/sluice/examples/internal/demo"
)

var drivers = map[string]struct {
	dialect sqlstore.Dialect
	insert  string
}{
	"pgx":   {sqlstore.PostgreSQL, "INSERT INTO sluice_example_invoices VALUES ($1)"},
	"mysql": {sqlstore.MySQL, "INSERT INTO sluice_example_invoices VALUES (?)"},
}

var errCrash = errors.New("a crash in the middle of a batch")

type biller struct {
	db      *sql.DB
	store   *sqlstore.Store
	insert  string
	crashIn int // rows
}

func main() {
	args := demo.Args()
	if len(args) != 2 || drivers[args[0]].insert == "" {
		log.Fatal("usage: invoices [-brokers HOST:PORT] pgx|mysql DSN")
	}
	driver := drivers[args[0]]
	db, err := sql.Open(args[0], args[1])
	if err != nil {
		log.Fatal(err)
	}
	store, err := sqlstore.New(db, sqlstore.Config{Dialect: driver.dialect, Table: "sluice_example_offsets"})
	if err != nil {
		log.Fatal(err)
	}
	b := &biller{db: db, store: store, insert: driver.insert, crashIn: 250}
	demo.Main(func(ctx context.Context, cl *client.Client) error { return errors.Join(b.show(ctx, cl), db.Close()) })
}

func (b *biller) show(ctx context.Context, cl *client.Client) error {
	if err := errors.Join(b.prepare(ctx), demo.Orders(ctx, cl, demo.Name("orders"), 1000)); err != nil {
		return err
	}
	if err := b.consume(ctx, cl); !errors.Is(err, errCrash) {
		return fmt.Errorf("the first consumer did not crash: %w", err)
	}
	fmt.Println("the first consumer stopped at", errCrash)
	if err := b.consume(ctx, cl); err != nil {
		return err
	}
	var rows, orders int
	err := b.db.QueryRowContext(ctx, "SELECT COUNT(*), COUNT(DISTINCT number) FROM sluice_example_invoices").Scan(&rows, &orders)
	if err == nil {
		fmt.Printf("the second left %d invoices for %d orders\n", rows, orders)
	}
	return err
}

func (b *biller) prepare(ctx context.Context) error {
	for _, statement := range []string{"DROP TABLE IF EXISTS sluice_example_invoices", "CREATE TABLE sluice_example_invoices (number VARCHAR(20))"} {
		if _, err := b.db.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	if err := b.store.CreateTables(ctx); err != nil {
		return err
	}
	return demo.Forget(ctx, b.store, demo.Name("billing"))
}

func (b *biller) consume(ctx context.Context, cl *client.Client) error {
	// Nothing else may commit, or the offsets would pass rows that are not stored.
	c, err := consumer.New(cl, consumer.Config{
		Group: demo.Name("billing"), Topics: []string{demo.Name("orders")}, Start: client.Earliest(), StopAtEnd: true,
		Store: b.store, Commit: consumer.CommitManually(),
	}, consumer.Decoding[string, string]{})
	if err != nil {
		return err
	}
	err = c.RunBatches(ctx, consumer.BatchOptions{Records: 100, Wait: time.Second}, func(ctx context.Context, batch consumer.Batch[string, string]) error {
		return c.CommitWith(ctx, func(ctx context.Context, checkpoints []consumer.Checkpoint) error {
			return b.store.Tx(ctx, checkpoints, func(tx *sql.Tx) error { return b.bill(ctx, tx, batch.Records) })
		})
	})
	return errors.Join(err, c.Close(ctx))
}

func (b *biller) bill(ctx context.Context, tx *sql.Tx, orders []client.Received[string, string]) error {
	for _, order := range orders {
		if b.crashIn--; b.crashIn == 0 {
			return errCrash
		}
		if _, err := tx.ExecContext(ctx, b.insert, order.Value); err != nil {
			return err
		}
	}
	return nil
}
