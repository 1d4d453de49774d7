package main

import (
	"fmt"
	"path/filepath"
	"testing"

	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/sluice/sluice/client/admin"
	"github.com/sluice/sluice/minibroker"
	"github.com/sluice/sluice/minibroker/brokertest"
	"github.com/sluice/sluice/plugins"
)

func TestMain(m *testing.M) {
	if plugins.Hosted() {
		plugins.Serve(openCardMasker)
	}
	m.Run()
}

func TestEachOrderIsChargedOnceAcrossRestarts(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	env := brokertest.New(t, minibroker.Config{}, admin.Topic{Name: topic, Partitions: 3})
	spans := tracetest.NewSpanRecorder()
	traces, database := trace.NewTracerProvider(trace.WithSpanProcessor(spans)), filepath.Join(t.TempDir(), "billing.db")

	const perLife = 20
	for life := range 2 {
		s, err := open(t.Context(), env.Client, database, traces)
		check(err)
		for i := range perLife {
			check(s.place(t.Context(), fmt.Sprint("customer-", i%7), order{ID: life*perLife + i, Card: "4000123412341234", Cents: 5}))
		}
		check(s.bill(t.Context(), true))
		var cents int
		check(s.db.QueryRowContext(t.Context(), "SELECT SUM(cents) FROM charges WHERE card = '*1234'").Scan(&cents))
		if expected := (life + 1) * perLife * 5; cents != expected {
			t.Errorf("masked cards were charged %d cents, want %d", cents, expected)
		}
		check(s.close(t.Context()))
	}

	handled := 0
	for _, span := range spans.Ended() {
		if span.Name() == "process orders" && span.Parent().IsRemote() {
			handled++
		}
	}
	if handled != 2*perLife {
		t.Errorf("%d handlers continued their order's trace, want %d", handled, 2*perLife)
	}
}
