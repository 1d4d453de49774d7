package differential

import (
	"bufio"
	"errors"
	"io"
	"math"
	"net"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/wire"
)

// patience bounds every wait. Only a broker that hangs uses it up.
const patience = time.Minute

// A link is a connection to one broker, made when it is needed.
type link struct {
	addr string
	conn net.Conn
	in   *bufio.Reader
}

func (l *link) send(req kmsg.Request) error {
	if l.conn == nil {
		conn, err := net.DialTimeout("tcp", l.addr, patience)
		if err != nil {
			return err
		}
		l.conn, l.in = conn, bufio.NewReader(conn)
	}
	frames, err := wire.AppendRequest(nil, req, 1, "test")
	if err == nil && isSilent(req) {
		// A broker takes a connection's requests in order, so this answer stands in.
		frames, err = wire.AppendRequest(frames, kmsg.NewPtrApiVersionsRequest(), 1, "test")
	}
	if err = errors.Join(err, l.conn.SetDeadline(time.Now().Add(patience))); err == nil {
		_, err = l.conn.Write(frames)
	}
	return err
}

func isSilent(req kmsg.Request) bool {
	produce, ok := req.(*kmsg.ProduceRequest)
	return ok && produce.Acks == 0
}

// receive returns nil if the broker closes the connection, and an empty response
// for a request that takes none.
func (l *link) receive(req kmsg.Request) (kmsg.Response, error) {
	size, err := wire.ReadSize(l.in, math.MaxInt32)
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		l.close()
		return nil, nil
	}
	frame, resp := make([]byte, size), req.ResponseKind()
	if err == nil {
		_, err = io.ReadFull(l.in, frame)
	}
	switch {
	case err != nil:
		return nil, err
	case isSilent(req):
		return resp, wire.ParseResponse(frame, kmsg.NewPtrApiVersionsResponse(), 1)
	}
	return resp, wire.ParseResponse(frame, resp, 1)
}

func (l *link) close() {
	if l.conn != nil {
		_ = l.conn.Close() // nothing more is wanted of it
		l.conn = nil
	}
}
