package chaos

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/minibroker"
	"github.com/sluice/sluice/minibroker/brokertest"
	"github.com/sluice/sluice/producer"
)

// These faults need no power over the brokers, so -brokers can name any cluster.
func TestBillingSurvivesLostReplies(t *testing.T) {
	if demo.Embedded() {
		synctest.Test(t, func(t *testing.T) {
			env := brokertest.NewInMemory(t, minibroker.Config{})
			if err := tryOver(t, &demo.Link{Over: env.Dial}, env.Client, env.Broker.Addrs()); err != nil {
				t.Fatal(err)
			}
		})
		return
	}
	err := demo.Run(t.Context(), func(_ context.Context, cl *client.Client, addrs []string) error {
		return tryOver(t, new(demo.Link), cl, addrs)
	})
	if err != nil {
		t.Fatal(err)
	}
}

// tryOver puts the shop on the link. The judge reads the logs over a sound network.
func tryOver(t *testing.T, link *demo.Link, judge *client.Client, addrs []string) error {
	cl, err := client.New(client.Config{Brokers: addrs, Dial: link.Dial})
	if err != nil {
		return err
	}
	defer cl.Close()
	shop := Shop{cl, demo.Name(topic), demo.Name(group)}
	if err = demo.Create(t.Context(), judge, shop.Topic, 3); err != nil {
		return err
	}
	verdict, err := app(shop, producer.Config{}).Try(t.Context(), judge, func(ctx context.Context, restart func()) error {
		for _, request := range []demo.Request{demo.Produce, demo.Fetch, demo.Produce, demo.OffsetCommit} {
			select {
			case <-link.LoseReply(request):
			case <-time.After(time.Minute):
				return fmt.Errorf("the shop made no request with key %d", request)
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		restart() // as a deployment would, while the commit's outcome is unknown
		return nil
	})
	if err != nil {
		return err
	}
	if t.Log(verdict); len(verdict.Findings) > 0 {
		t.Fail()
	}
	return nil
}
