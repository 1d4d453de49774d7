package demo

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"sync/atomic"
)

// A Request is the key of an API in Kafka's protocol.
type Request uint16

// The requests whose replies the examples lose.
const (
	Produce      Request = 0
	Fetch        Request = 1
	OffsetCommit Request = 8
)

var errBroken = errors.New("the example broke this connection")

// A Link is a client's network, with faults. They strike on the client's side, so they
// work on any cluster and disturb nobody else. Give its Dial to client.Config.
type Link struct {
	// Over opens the connections: a net.Dialer's DialContext.
	Over func(ctx context.Context, network, addr string) (net.Conn, error)

	next atomic.Pointer[loss]
}

type loss struct {
	request Request
	struck  chan struct{}
}

// LoseReply lets the next request of a kind reach its broker, and closes the connection
// when a reply arrives. It closes the channel then too. One loss can be due at a time.
func (l *Link) LoseReply(request Request) (struck <-chan struct{}) {
	next := &loss{request, make(chan struct{})}
	l.next.Store(next)
	return next.struck
}

// Dial opens a connection that suffers the link's faults.
func (l *Link) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	dial := l.Over
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	conn, err := dial(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return &lossyConn{Conn: conn, link: l}, nil
}

type lossyConn struct {
	net.Conn
	link *Link
	due  atomic.Pointer[loss]
}

// Write looks at a request's start, which has four bytes of size and two of key.
func (c *lossyConn) Write(b []byte) (int, error) {
	if next := c.link.next.Load(); next != nil && len(b) >= 6 && Request(binary.BigEndian.Uint16(b[4:])) == next.request {
		c.due.Store(next)
	}
	return c.Conn.Write(b)
}

func (c *lossyConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if due := c.due.Load(); n > 0 && due != nil && c.link.next.CompareAndSwap(due, nil) {
		close(due.struck)
		return 0, errors.Join(errBroken, c.Close())
	}
	return n, err
}
