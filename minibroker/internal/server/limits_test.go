package server_test

import (
	"encoding/binary"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	. "github.com/sluice/sluice/minibroker/internal/testkit"
)

// stall begins a produce request of that size, and sends no more.
func (f *fixture) stall(size uint32) *Client {
	c := f.connect()
	_, err := c.Write(append(binary.BigEndian.AppendUint32(nil, size), 0, byte(kmsg.Produce)))
	Must(f.t, err)
	synctest.Wait()
	return c
}

func (f *fixture) timeToProduce(size int) time.Duration {
	return takes(func() { f.Produce("t", 0, strings.Repeat("x", size)) })
}

func TestARequestWaitsForMemoryUnlessItIsSmall(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1)
		holder := f.stall(60_000)
		Equal(t, "wait with room", f.timeToProduce(39_000), 0)
		quitter := f.stall(100_000)
		Equal(t, "wait of a small request", f.timeToProduce(16_000), 0)
		time.AfterFunc(time.Second, func() { _ = quitter.Close() })
		time.AfterFunc(2*time.Second, func() { _ = holder.Close() })
		Equal(t, "wait behind a larger request", f.timeToProduce(39_000), 2*time.Second)
	}, "queued.max.request.bytes=100000")
}

func TestASlowSenderIsClosedOnlyWhenItKeepsAnotherWaiting(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1)
		oldest, other := f.stall(50_000), f.stall(50_000)
		Equal(t, "wait", f.timeToProduce(40_000), 10*time.Second)
		Equal(t, "wait for the oldest to be closed", takes(oldest.WantClosed), 0)
		synctest.Wait()
		Equal(t, "warnings", strings.Count(f.journal.String(), "queued.max.request.bytes"), 1)
		Equal(t, "wait for the other to be idle", takes(other.WantClosed), 50*time.Second)
	}, "queued.max.request.bytes=100000", "connections.max.idle.ms=60000")
}

func TestARequestBehindALongPollGivesUpItsMemory(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1)
		c := f.connect()
		c.Send(waiting(FetchRequest("t", 0), time.Hour))
		c.Send(ProduceRequest("t", 0, NewBatch(strings.Repeat("x", 90_000)).Bytes(t)))
		synctest.Wait()
		Equal(t, "wait", f.timeToProduce(40_000), 10*time.Second)
		c.WantClosed()
	}, "queued.max.request.bytes=100000")
}

func TestRequestsLargerThanTheBudgetTakeTurns(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1)
		var senders sync.WaitGroup
		for range 8 {
			c := f.connect()
			senders.Go(func() {
				for _, size := range []int{400_000, 20_000, 70_000} {
					c.Produce("t", 0, strings.Repeat("x", size))
				}
			})
		}
		Equal(t, "wait", takes(senders.Wait), 0)
		Equal(t, "records", len(f.ReadAll("t")), 24)
	}, "queued.max.request.bytes=100000")
}

func TestAConnectionBeyondItsHostsLimitIsClosed(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		second := f.connect()
		second.Metadata()
		for range 3 {
			Equal(t, "wait to be closed", takes(f.connect().WantClosed), 0)
		}
		Must(t, second.Close())
		synctest.Wait()
		Equal(t, "brokers", len(f.connect().Metadata().Brokers), 1)
	}, "max.connections.per.ip=2", "max.connections=3")
}
