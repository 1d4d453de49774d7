// Billing is a small service that uses only what Sluice's manual describes: typed events,
// a plugin of its own, a group with parallel handlers, offsets in SQL, and tracing.
//
//	billing BROKER DATABASE
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"

	"go.opentelemetry.io/otel"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/plugins"
)

func main() {
	if plugins.Hosted() {
		plugins.Serve(openCardMasker)
	}
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	if len(os.Args) != 3 {
		return errors.New("usage: billing BROKER DATABASE")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	cl, err := client.New(client.Config{Brokers: os.Args[1:2]})
	if err != nil {
		return err
	}
	defer cl.Close()
	s, err := open(ctx, cl, os.Args[2], otel.GetTracerProvider())
	if err != nil {
		return err
	}
	return errors.Join(s.bill(ctx, false), s.close(context.WithoutCancel(ctx)))
}
