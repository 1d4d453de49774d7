package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/trace"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/interceptors/tracing"
	"github.com/sluice/sluice/lab/bench/internal/trial"
)

// traced lends run the case's tracer, or nil, and then checks the number of spans.
func traced(cl *client.Client, t *trial.Trial, run func(*tracing.Tracer) error) error {
	if t.Tracing == trial.Untraced {
		return run(nil)
	}
	sampler := trace.NeverSample()
	if t.Tracing == trial.Sampled {
		sampler = trace.AlwaysSample()
	}
	var spans spanCounter
	tracer, err := tracing.New(cl, tracing.Config{
		TracerProvider: trace.NewTracerProvider(trace.WithSampler(sampler), trace.WithSpanProcessor(&spans)),
		MeterProvider:  metric.NewMeterProvider(metric.WithReader(metric.NewManualReader())),
	})
	if err != nil {
		return err
	}
	if err = errors.Join(run(tracer), tracer.Close()); err != nil {
		return err
	}
	if ended := int(spans.ended.Load()); (ended >= t.Records) != (t.Tracing == trial.Sampled) {
		return fmt.Errorf("%d spans ended for %d records", ended, t.Records)
	}
	return nil
}

// A spanCounter takes the place of an exporter, whose cost depends on where spans go.
type spanCounter struct{ ended atomic.Int64 }

func (c *spanCounter) OnEnd(trace.ReadOnlySpan)                   { c.ended.Add(1) }
func (*spanCounter) OnStart(context.Context, trace.ReadWriteSpan) {}
func (*spanCounter) ForceFlush(context.Context) error             { return nil }
func (*spanCounter) Shutdown(context.Context) error               { return nil }
