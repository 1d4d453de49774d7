package console

import (
	"context"
	"maps"
	"net/url"
	"slices"
	"strconv"

	"github.com/sluice/sluice/client/admin"
)

// health counts partitions by their state.
type health struct {
	Partitions, UnderReplicated, Offline int
}

func (h *health) add(partitions ...admin.PartitionInfo) {
	for _, p := range partitions {
		h.Partitions++
		if p.Leader < 0 {
			h.Offline++
		} else if len(p.ISR) < len(p.Replicas) {
			h.UnderReplicated++
		}
	}
}

type clusterView struct {
	health
	ID         string
	Up, Topics int
	Brokers    []*brokerRow
}

type brokerRow struct {
	admin.Broker
	Up                      bool
	Leads, Holds, OutOfSync int
}

func (c *Console) clusterPage(ctx context.Context, _ url.Values) (*page, error) {
	cluster, err := c.admin.DescribeCluster(ctx)
	if err != nil {
		return nil, err
	}
	topics, err := c.admin.ListTopics(ctx)
	if err != nil {
		return nil, err
	}
	view := clusterView{ID: cluster.ID, Up: len(cluster.Brokers), Topics: len(topics)}
	brokers := make(map[int32]*brokerRow)
	for _, b := range cluster.Brokers {
		brokers[b.ID] = &brokerRow{Broker: b, Up: true}
	}
	for _, topic := range topics {
		view.add(topic.Partitions...)
		for _, p := range topic.Partitions {
			countReplicas(brokers, p)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(brokers)) {
		view.Brokers = append(view.Brokers, brokers[id])
	}
	return &page{view: "cluster", Title: "Cluster", Data: view}, nil
}

// countReplicas also adds brokers that are down, which only their replicas reveal.
func countReplicas(brokers map[int32]*brokerRow, p admin.PartitionInfo) {
	for _, id := range p.Replicas {
		if brokers[id] == nil {
			brokers[id] = &brokerRow{Broker: admin.Broker{ID: id}}
		}
		b := brokers[id]
		b.Holds++
		if id == p.Leader {
			b.Leads++
		}
		if !slices.Contains(p.ISR, id) {
			b.OutOfSync++
		}
	}
}

type brokerView struct {
	admin.Broker
	settings
}

func (c *Console) brokerPage(ctx context.Context, query url.Values) (*page, error) {
	cluster, err := c.admin.DescribeCluster(ctx)
	if err != nil {
		return nil, err
	}
	id := query.Get("id")
	i := slices.IndexFunc(cluster.Brokers, func(b admin.Broker) bool { return strconv.Itoa(int(b.ID)) == id })
	if i < 0 {
		return nil, notFound("running broker", id)
	}
	configs, err := c.admin.BrokerConfigs(ctx, cluster.Brokers[i].ID)
	if err != nil {
		return nil, err
	}
	return &page{view: "broker", Title: "Broker " + id, Data: brokerView{cluster.Brokers[i], settingsOf(configs)}}, nil
}

type settings struct {
	Own, Inherited []admin.Config
}

func settingsOf(configs []admin.Config) (s settings) {
	for _, config := range configs {
		if config.Sensitive {
			config.Value = "" // Kafka sends none, but a look-alike might
		}
		if config.Own {
			s.Own = append(s.Own, config)
		} else {
			s.Inherited = append(s.Inherited, config)
		}
	}
	return s
}
