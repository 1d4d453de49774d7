package tracing

import (
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
)

const (
	// maxLabels is how many operations a tracer remembers before it starts afresh.
	maxLabels = 4096
	// maxTopicBytes is Kafka's limit. A message that is going to be refused can name any topic.
	maxTopicBytes = 249
)

// A label is all that spans and measurements say of an operation. Making one costs more
// than an unsampled span.
type label struct {
	name      string
	options   []trace.SpanStartOption // has no spare capacity
	succeeded metric.MeasurementOption
}

type labels struct {
	clientID attribute.KeyValue

	mu    sync.RWMutex
	known map[operation]*label
}

func (ls *labels) of(o operation) *label {
	ls.mu.RLock()
	l := ls.known[o]
	ls.mu.RUnlock()
	if l != nil {
		return l
	}
	l = &label{name: o.spanName(), succeeded: o.measured(nil), options: []trace.SpanStartOption{
		trace.WithSpanKind(o.kind), trace.WithAttributes(append(o.attributes(), ls.clientID)...),
	}}
	if len(o.topic) > maxTopicBytes {
		return l
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.known == nil || len(ls.known) == maxLabels {
		ls.known = make(map[operation]*label)
	}
	ls.known[o] = l
	return l
}
