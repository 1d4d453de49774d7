package main

import (
	"os"
	"testing"

	"github.com/sluice/sluice/internal/want"
)

func TestMain(m *testing.M) {
	if os.Getenv(jobVariable) != "" {
		main()
		return
	}
	m.Run()
}

func TestEveryContenderGetsEveryRecordThrough(t *testing.T) {
	b := bench{rounds: 1, megabytes: 1}
	stop, err := b.start(t.Context(), "minibroker")
	want.Nil(t, err)
	defer stop()
	for _, c := range cases {
		want.Nil(t, b.compare(t.Context(), c))
	}
	want.Nil(t, b.handlers(t.Context(), 3000))
}
