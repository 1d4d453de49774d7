package fetch

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/cluster"
)

const (
	// One response is read while the next is fetched. More would only go cold.
	maxResponses = 2
	// farewellTimeout bounds the courtesy of ending a fetch session.
	farewellTimeout = time.Second
)

// A source is one broker.
type source struct {
	node int32

	// Owned by the flight, while there is one.
	conn    *cluster.Conn
	session session

	flight    *flight
	querying  bool
	responses int // that have chunks waiting
	held      int // the bytes of those

	// The cursors that the current plan has for it.
	toLocate, toCheck, toBound, toVouch, wanted []*cursor
}

func (f *Fetcher) source(node int32) *source {
	if f.sources[node] == nil {
		f.sources[node] = &source{node: node}
	}
	return f.sources[node]
}

// allowance returns how many bytes s may fetch now, if any. Three quarters of
// the buffer are shared equally among the busy brokers; the rest is for
// decompressing. A broker sends a first batch whole, whatever it was allowed.
func (f *Fetcher) allowance(s *source, busy int) int {
	share := max((f.opts.BufferBytes-f.opts.expandedBytes())/busy, maxResponses)
	room := share - s.held
	if s.responses >= maxResponses || room < share/(2*maxResponses) {
		return 0
	}
	return min(room, share/maxResponses, f.opts.MaxBytes)
}

func (o *Options) expandedBytes() int { return o.BufferBytes / 4 }

func (s *source) hangUp() {
	if s.conn != nil {
		s.conn.Close()
		s.conn = nil
	}
}

// close frees the broker's session, of which it has few, on a best effort.
func (s *source) close(ctx context.Context, c *cluster.Cluster) {
	s.hangUp()
	if req := s.session.farewell(); req != nil {
		ctx, cancel := context.WithTimeout(ctx, farewellTimeout)
		defer cancel()
		_, _ = c.To(ctx, s.node, req) // the broker evicts it in the end anyway
	}
}
