package tracing_test

import (
	"context"
	"fmt"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/interceptors"
	"github.com/sluice/sluice/interceptors/tracing"
	"github.com/sluice/sluice/minibroker"
	"github.com/sluice/sluice/producer"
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

// One trace follows a message from Send to its handler.
func Example() {
	ctx := context.Background()
	broker := must(minibroker.Start(ctx, minibroker.Config{}))
	defer func() { check(broker.Close()) }()
	cl := must(client.New(client.Config{Brokers: broker.Addrs()}))
	defer cl.Close()

	spans := tracetest.NewSpanRecorder() // an application has an exporter here
	t := must(tracing.New(cl, tracing.Config{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))}))
	defer func() { check(t.Close()) }()

	p := must(producer.New(cl, producer.Config{}))
	w := must(producer.NewWriter(p, producer.WriterConfig[string, string]{
		Topic: "orders", Interceptors: []interceptors.Producer[string, string]{tracing.Producer[string, string](t)},
	}))
	check(w.Send(ctx, client.Message[string, string]{Value: "tea"}, nil))
	check(p.Close(ctx))

	c := must(consumer.New(cl, consumer.Config{Topics: []string{"orders"}, Start: client.Earliest(), StopAtEnd: true},
		consumer.Decoding[string, string]{Interceptors: []interceptors.Consumer[string, string]{tracing.Consumer[string, string](t)}}))
	check(c.Run(ctx, consumer.RunOptions{}, func(context.Context, *client.Received[string, string]) error { return nil }))
	check(c.Close(ctx))

	send, process := spans.Ended()[0], spans.Ended()[1]
	fmt.Println(send.Name(), "is the parent of", process.Name()+":", process.Parent().SpanID() == send.SpanContext().SpanID())
	// Output: send orders is the parent of process orders: true
}
