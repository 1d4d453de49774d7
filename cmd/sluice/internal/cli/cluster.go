package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client/admin"
)

type clusterDescription struct {
	ID      string      `json:"id"`
	Brokers []brokerRow `json:"brokers"`
}

type brokerRow struct {
	ID   int32  `json:"id"`
	Addr string `json:"address"`
	Rack string `json:"rack"`
}

func (r brokerRow) cells() []any { return []any{r.ID, r.Addr, r.Rack} }

// clusterCommand describes the cluster with or without the word "describe".
func (a *app) clusterCommand() *cobra.Command {
	cmd := a.describeClusterCommand("cluster")
	cmd.AddCommand(a.describeClusterCommand("describe"))
	return cmd
}

func (a *app) describeClusterCommand(use string) *cobra.Command {
	var out *listing
	cmd := a.adminCommand(use, "Show the cluster's ID and the brokers that are up", func(ctx context.Context, adm *admin.Admin, _ []string) error {
		cluster, err := adm.DescribeCluster(ctx)
		if err != nil {
			return err
		}
		d := clusterDescription{ID: cluster.ID}
		for _, b := range cluster.Brokers {
			d.Brokers = append(d.Brokers, brokerRow{b.ID, b.Addr, b.Rack})
		}
		return out.print(d, newTable("CLUSTER-ID").add(d.ID), tableOf(d.Brokers, "BROKER", "ADDRESS", "RACK"))
	})
	out = a.listingFlags(cmd)
	cmd.Example = "  sluice cluster -b kafka:9092"
	return cmd
}
