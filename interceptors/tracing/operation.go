package tracing

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"
)

// An operation is what a span or a measurement is about. What is not known, or not the
// same for all of its records, is left out.
type operation struct {
	*verb
	group, topic string
	partition    int32 // or noPartition
}

const noPartition = -1

type verb struct {
	name     string
	category attribute.KeyValue
	kind     trace.SpanKind
}

var (
	send    = &verb{"send", semconv.MessagingOperationTypeSend, trace.SpanKindProducer}
	poll    = &verb{"poll", semconv.MessagingOperationTypeReceive, trace.SpanKindClient}
	process = &verb{"process", semconv.MessagingOperationTypeProcess, trace.SpanKindConsumer}
	commit  = &verb{"commit", semconv.MessagingOperationTypeSettle, trace.SpanKindClient}
)

// cover widens o to include its nth record or partition, counted from 0.
func (o *operation) cover(n int, topic string, partition int32) {
	switch {
	case n == 0:
		o.topic, o.partition = topic, partition
	case topic != o.topic:
		o.topic, o.partition = "", noPartition
	case partition != o.partition:
		o.partition = noPartition
	}
}

func (o operation) spanName() string {
	if o.topic == "" {
		return o.name
	}
	return o.name + " " + o.topic
}

// attributes returns those that spans and metrics share, with room for a few more.
func (o operation) attributes() []attribute.KeyValue {
	attrs := append(make([]attribute.KeyValue, 0, 8), semconv.MessagingSystemNameKafka, semconv.MessagingOperationName(o.name), o.category)
	if o.group != "" {
		attrs = append(attrs, semconv.MessagingConsumerGroupName(o.group))
	}
	if o.topic != "" {
		attrs = append(attrs, semconv.MessagingDestinationName(o.topic))
	}
	if o.partition != noPartition {
		attrs = append(attrs, partitionID(o.partition))
	}
	return attrs
}

func (o operation) measured(err error) metric.MeasurementOption {
	attrs := o.attributes()
	if err != nil {
		attrs = append(attrs, errorType(err))
	}
	return metric.WithAttributeSet(attribute.NewSet(attrs...))
}

// start gives the span its operation's attributes at once, so that a sampler sees them.
func (t *Tracer) start(ctx context.Context, l *label, more ...trace.SpanStartOption) (context.Context, trace.Span) {
	return t.tracer.Start(ctx, l.name, append(l.options, more...)...)
}

func end(span trace.Span, err error) {
	if err != nil && span.IsRecording() {
		span.SetAttributes(errorType(err))
		span.SetStatus(codes.Error, text(err.Error()))
	}
	span.End()
}
