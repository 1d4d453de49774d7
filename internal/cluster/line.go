package cluster

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/wire"
)

// A Line is one connection to a coordinator, which it follows from broker
// to broker. It dials past an open breaker, since a heartbeat that is held back
// costs the whole group a rebalance. One goroutine at a time may use it.
type Line struct {
	cluster *Cluster
	kind    int8
	key     string
	node    int32 // the last one known
	conn    *Conn
}

// LineTo returns a line to a group's coordinator. It connects when it is first used.
func (c *Cluster) LineTo(group string) *Line {
	return &Line{cluster: c, kind: groupCoordinator, key: group, node: NoNode}
}

// LineToTransaction does the same for a transactional ID.
func (c *Cluster) LineToTransaction(id string) *Line {
	return &Line{cluster: c, kind: transactionCoordinator, key: id, node: NoNode}
}

// Ask sends a short request, once.
func (l *Line) Ask(ctx context.Context, req kmsg.Request) (Reply, error) {
	return l.Call(ctx, Call{Request: req})
}

// Call sends a request, once.
func (l *Line) Call(ctx context.Context, call Call) (Reply, error) {
	if l.conn == nil || !l.conn.Usable() {
		if err := l.connect(ctx); err != nil {
			return Reply{}, err
		}
	}
	conn := l.conn
	resp, err := conn.RoundTrip(ctx, call)
	if err != nil || ctx.Err() != nil {
		l.HangUp()
	}
	return Reply{Response: resp, broker: conn.name, Transaction: conn.transactionProtocol()}, err
}

func (l *Line) connect(ctx context.Context) error {
	l.HangUp()
	switch node, err := l.cluster.findCoordinator(ctx, l.kind, l.key); {
	case err == nil:
		l.node = node
	case l.node == NoNode || !errors.Is(err, ErrBreakerOpen):
		return err
	}
	e, err := l.cluster.locate(l.node)
	if err != nil {
		return err
	}
	name := brokerName(l.node, e.addr)
	if l.conn, err = e.dial(ctx, name); err != nil {
		return blame(name, err)
	}
	l.conn.endpoint = e
	return nil
}

// Heed takes the error in a reply, and returns it. If it says that the coordinator
// has moved, the next request looks for it.
func (l *Line) Heed(err error) error {
	if errors.Is(err, wire.NotCoordinator) || errors.Is(err, wire.CoordinatorNotAvailable) {
		l.HangUp()
	}
	return err
}

// HangUp drops the connection.
func (l *Line) HangUp() {
	if l.conn != nil {
		l.conn.Close()
		l.conn = nil
	}
}
