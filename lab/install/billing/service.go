package main

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"slices"

	"go.opentelemetry.io/otel/trace"
	_ "modernc.org/sqlite"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/client/serde"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/consumer/sqlstore"
	"github.com/sluice/sluice/interceptors"
	"github.com/sluice/sluice/interceptors/tracing"
	"github.com/sluice/sluice/plugins"
	"github.com/sluice/sluice/producer"
)

const topic, group = "orders", "billing"

type order struct {
	ID    int
	Card  string
	Cents int
}

type service struct {
	client  *client.Client
	db      *sql.DB
	offsets *sqlstore.Store
	tracer  *tracing.Tracer
	orders  *producer.Writer[string, order]
	closers []func(context.Context) error
}

func open(ctx context.Context, cl *client.Client, database string, traces trace.TracerProvider) (_ *service, err error) {
	s := &service{client: cl}
	if s.tracer, err = tracing.New(cl, tracing.Config{TracerProvider: traces}); err != nil {
		return nil, err
	}
	s.closers = append(s.closers, func(context.Context) error { return s.tracer.Close() })
	if err = errors.Join(s.openDatabase(ctx, database), s.openWriter(ctx)); err != nil {
		return nil, errors.Join(err, s.close(ctx))
	}
	return s, nil
}

func (s *service) openDatabase(ctx context.Context, path string) (err error) {
	if s.db, err = sql.Open("sqlite", path); err != nil {
		return err
	}
	s.closers = append(s.closers, func(context.Context) error { return s.db.Close() })
	s.db.SetMaxOpenConns(1) // SQLite has one writer at a time
	if s.offsets, err = sqlstore.New(s.db, sqlstore.Config{Dialect: sqlstore.SQLite}); err != nil {
		return err
	}
	_, err = s.db.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS charges (id INTEGER PRIMARY KEY, card TEXT, cents INTEGER)")
	return errors.Join(err, s.offsets.CreateTables(ctx))
}

func (s *service) openWriter(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	plugin, err := plugins.Load(ctx, plugins.Config{Path: self})
	if err != nil {
		return err
	}
	s.closers = append(s.closers, plugin.Close)
	masker, err := plugin.Interceptor()
	if err != nil {
		return err
	}
	p, err := producer.New(s.client, producer.Config{Interceptors: []interceptors.Batch{masker}})
	if err != nil {
		return err
	}
	s.closers = append(s.closers, p.Close)
	s.orders, err = producer.NewWriter(p, producer.WriterConfig[string, order]{
		Topic: topic, Value: serde.JSON[order](),
		Interceptors: []interceptors.Producer[string, order]{tracing.Producer[string, order](s.tracer)},
	})
	return err
}

func (s *service) place(ctx context.Context, customer string, o order) error {
	_, err := s.orders.SendSync(ctx, client.Message[string, order]{Key: customer, Value: o})
	return err
}

// bill charges each customer's orders in turn, and customers side by side.
func (s *service) bill(ctx context.Context, untilCaughtUp bool) error {
	c, err := consumer.New(s.client,
		consumer.Config{Topics: []string{topic}, Group: group, Store: s.offsets, Start: client.Earliest(), StopAtEnd: untilCaughtUp},
		consumer.Decoding[string, order]{
			Value: serde.JSON[order](), Interceptors: []interceptors.Consumer[string, order]{tracing.Consumer[string, order](s.tracer)},
		})
	if err != nil {
		return err
	}
	err = c.Run(ctx, consumer.RunOptions{Workers: 8, Order: consumer.ByKey}, s.charge)
	return errors.Join(err, c.Close(ctx))
}

// charge may see an order again after a crash.
func (s *service) charge(ctx context.Context, r *client.Received[string, order]) error {
	_, err := s.db.ExecContext(ctx, "INSERT OR IGNORE INTO charges VALUES (?, ?, ?)", r.Value.ID, r.Value.Card, r.Value.Cents)
	return err
}

func (s *service) close(ctx context.Context) (err error) {
	for _, closeOne := range slices.Backward(s.closers) {
		err = errors.Join(err, closeOne(ctx))
	}
	return err
}
