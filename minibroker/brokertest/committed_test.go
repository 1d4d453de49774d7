package brokertest_test

import (
	"testing"
	"testing/synctest"

	"github.com/sluice/sluice/client/admin"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/minibroker"
	"github.com/sluice/sluice/minibroker/brokertest"
	. "github.com/sluice/sluice/minibroker/internal/testkit"
)

func TestTheCommittedViewLeavesOutAbortedAndOpenTransactions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env := brokertest.NewInMemory(t, minibroker.Config{}, admin.Topic{Name: "t", Partitions: 1})
		conn, err := env.Dial(t.Context(), "tcp", env.Broker.Addrs()[env.TransactionCoordinator("x")-1])
		Must(t, err)
		c, h := NewClient(t, conn), NewHolder("x", true)
		WantCode(t, c.Init(h), wire.None)
		all := []string{"aborted", "committed", "open"}
		for _, value := range all {
			if WantCode(t, c.ProduceIn(h, "t", 0, 0, NewBatch(value)), wire.None); value != "open" {
				WantCode(t, c.End(h, value == "committed"), wire.None)
			}
		}
		Equal(t, "values", env.Values("t"), all)
		Equal(t, "committed values", env.CommittedValues("t"), []string{"committed"})
	})
}
