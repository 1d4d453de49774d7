package chaos

import (
	"context"
	"encoding/json"
	"testing"
	"testing/synctest"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/client/admin"
	"github.com/sluice/sluice/minibroker"
	"github.com/sluice/sluice/minibroker/brokertest"
	"github.com/sluice/sluice/producer"
)

const topic, group = "orders", "billing"

func TestBillingSurvivesChaos(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env := newCluster(t)
		env.Chaos(minibroker.Chaos{Seed: 7}, app(Shop{env.Client, topic, group}, producer.Config{}))
	})
}

func TestAcksLeaderLosesOrders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env := newCluster(t)
		verdict := env.TryChaos(minibroker.Chaos{Seed: 7}, app(Shop{env.Client, topic, group}, producer.Config{Acks: producer.AcksLeader}))
		t.Log(verdict)
		if verdict.Findings[brokertest.Lost] == nil {
			t.Error("no order was lost")
		}
	})
}

func newCluster(t *testing.T) *brokertest.Env {
	return brokertest.NewInMemory(t, minibroker.Config{Nodes: 3}, admin.Topic{Name: topic, Partitions: 3, Replicas: 3})
}

func app(shop Shop, cfg producer.Config) brokertest.App {
	return brokertest.App{
		Produce: func(ctx context.Context, w *brokertest.Witness) error {
			return shop.TakeOrders(ctx, cfg, func(o Order) producer.Callback { return w.Sent(o.ID) })
		},
		Consume: func(ctx context.Context, w *brokertest.Witness) error {
			return shop.Bill(ctx, func(_ context.Context, r *client.Received[string, Order]) error {
				w.Handled(shop.Group, r.Raw)
				return nil
			})
		},
		Groups: map[string][]string{shop.Group: {shop.Topic}},
		ID: func(r client.Record) string {
			var o Order
			_ = json.Unmarshal(r.Value, &o) // a damaged order has no ID, and so counts as lost
			return o.ID
		},
	}
}
