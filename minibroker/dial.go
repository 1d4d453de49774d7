package minibroker

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"

	"github.com/sluice/sluice/minibroker/internal/server"
)

// Dial connects to the node that listens on addr, or advertises it, without a network.
// Give it to a client in the broker's own process as client.Config.Dial. Such a client
// is trusted: it uses neither TLS nor SASL, whatever others must, and does not count
// against the limits on connections.
func (b *Broker) Dial(ctx context.Context, _, addr string) (conn net.Conn, err error) {
	err = b.inTurn("dial "+addr, func() error {
		host, port, _ := net.SplitHostPort(addr)
		i := slices.IndexFunc(b.common.Endpoints, func(e server.Endpoint) bool {
			return strconv.Itoa(int(e.Port)) == port && (e.Host == "" || e.Host == host)
		})
		if i < 0 {
			i = slices.Index(b.addrs, addr)
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case i < 0:
			return errors.New("no node has that address")
		case b.servers[i] == nil:
			return errors.New("the node is down")
		}
		conn = b.servers[i].Connect()
		return nil
	})
	return conn, err
}
