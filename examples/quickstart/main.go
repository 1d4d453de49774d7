// Quickstart sends typed records through a plugin process to an embedded broker,
// reads them in a group, seeks by time, and shows one record's trace.
package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/client/serde"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/interceptors"
	"github.com/sluice/sluice/interceptors/tracing"
	"github.com/sluice/sluice/plugins"
	"github.com/sluice/sluice/producer"
)

type order struct {
	Item string `json:"item"`
	Card string `json:"card"`
}

var morning = time.Date(2025, time.March, 3, 9, 0, 0, 0, time.UTC)

func main() {
	if plugins.Hosted() { // so that one command runs it all, the program is its own plugin
		plugins.Serve(openPlugin)
	}
	demo.Main(run) // with a client of an embedded broker, or of -brokers
}

func run(ctx context.Context, cl *client.Client) error {
	if err := demo.Create(ctx, cl, demo.Name("orders"), 2); err != nil {
		return err
	}
	spans := tracetest.NewSpanRecorder() // a service would export them instead
	tracer, err := tracing.New(cl, tracing.Config{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))})
	if err != nil {
		return err
	}
	plugin, cfg, err := loadPlugin(ctx)
	if err != nil {
		return err
	}
	if err = errors.Join(produce(ctx, cl, cfg, tracer), plugin.Close(ctx)); err != nil {
		return err
	}
	if err = consume(ctx, cl, tracer); err != nil {
		return err
	}
	printFirstTrace(spans.Ended())
	return tracer.Close()
}

func produce(ctx context.Context, cl *client.Client, cfg producer.Config, tracer *tracing.Tracer) error {
	p, err := producer.New(cl, cfg)
	if err != nil {
		return err
	}
	orders, err := producer.NewWriter(p, producer.WriterConfig[string, order]{
		Topic:        demo.Name("orders"),
		Value:        serde.JSON[order](),
		Interceptors: []interceptors.Producer[string, order]{tracing.Producer[string, order](tracer)},
	})
	if err != nil {
		return err
	}
	for i, item := range []string{"tea", "urgent bread", "soup"} {
		stored, err := orders.SendSync(ctx, client.Message[string, order]{
			Key: fmt.Sprint("order-", i), Value: order{item, "4111111111111111"}, Time: morning.Add(time.Duration(i) * time.Hour),
		})
		if err != nil {
			return err
		}
		fmt.Printf("stored %s in %s/%d at offset %d\n", item, stored.Topic, stored.Partition, stored.Offset)
	}
	return p.Close(ctx)
}

func consume(ctx context.Context, cl *client.Client, tracer *tracing.Tracer) error {
	group := demo.Name("billing")
	c, err := consumer.New(cl,
		consumer.Config{Group: group, Topics: []string{demo.Name("orders")}, Start: client.Earliest(), StopAtEnd: true},
		consumer.Decoding[string, order]{
			Value:        serde.JSON[order](),
			Interceptors: []interceptors.Consumer[string, order]{tracing.Consumer[string, order](tracer)},
		})
	if err != nil {
		return err
	}

	fmt.Println("from the start:")
	if err = printAll(ctx, c); err != nil {
		return err
	}
	fmt.Println("from 10:30:")
	if err = c.Seek(ctx, client.AtTime(morning.Add(90*time.Minute))); err != nil {
		return err
	}
	return errors.Join(printAll(ctx, c), c.Close(ctx))
}

// printAll sorts by key, since there is no order between partitions.
func printAll(ctx context.Context, c *consumer.Consumer[string, order]) error {
	lines := make(map[string]string)
	err := c.Run(ctx, consumer.RunOptions{}, func(_ context.Context, r *client.Received[string, order]) error {
		lines[r.Key] = fmt.Sprintf("  %s %s %+v", r.Raw.Time.UTC().Format("15:04"), r.Key, r.Value)
		return nil
	})
	for _, key := range slices.Sorted(maps.Keys(lines)) {
		fmt.Println(lines[key])
	}
	return err
}

func printFirstTrace(spans []sdktrace.ReadOnlySpan) {
	root := spans[0]
	fmt.Printf("the trace of order-0:\n  %s (%v)\n", root.Name(), root.SpanKind())
	for _, span := range spans {
		if span.Parent().SpanID() == root.SpanContext().SpanID() {
			fmt.Printf("  └ %s (%v)\n", span.Name(), span.SpanKind())
		}
	}
}
