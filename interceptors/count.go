package interceptors

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/sluice/sluice/client"
)

// Counts are totals of messages by result. They can be read at any time, and writers
// can share them. The zero value is ready to use, and must not be copied once it is in use.
type Counts struct {
	// Failed includes messages that Send refused, and those that may have been stored.
	Stored, Failed, Dropped atomic.Int64
}

// Count adds each message's result to counts, before its callback runs.
func Count[K, V any](counts *Counts) Producer[K, V] {
	return Producer[K, V]{OnAck: func(_ context.Context, r client.Result) {
		switch {
		case r.Err == nil:
			counts.Stored.Add(1)
		case errors.Is(r.Err, ErrDrop):
			counts.Dropped.Add(1)
		default:
			counts.Failed.Add(1)
		}
	}}
}
