package console

import (
	"context"
	"errors"
	"net/url"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/client/admin"
)

type topicsView struct {
	Search string
	Rows   []topicRow
	Pager  pager
}

type topicRow struct {
	health
	Name     string
	Internal bool
	Replicas int
	Offsets  int64 // between the starts and the ends
	Partial  bool  // some partition did not say
}

func (c *Console) topicsPage(ctx context.Context, query url.Values) (*page, error) {
	topics, err := c.admin.ListTopics(ctx)
	if err != nil {
		return nil, err
	}
	view := topicsView{Search: query.Get("q")}
	topics = named(topics, view.Search, func(t admin.TopicInfo) string { return t.Name })
	internal := slices.DeleteFunc(slices.Clone(topics), func(t admin.TopicInfo) bool { return !t.Internal })
	topics = append(slices.DeleteFunc(topics, func(t admin.TopicInfo) bool { return t.Internal }), internal...)
	topics, view.Pager = paginate(topics, "/topics", query, "page")

	extents := c.extents(ctx, topics...)
	for _, topic := range topics {
		row := topicRow{Name: topic.Name, Internal: topic.Internal}
		row.add(topic.Partitions...)
		for _, p := range topic.Partitions {
			e := extents[partitionOf(topic, p)]
			row.Replicas = max(row.Replicas, len(p.Replicas))
			row.Offsets += e.End - e.Start
			row.Partial = row.Partial || e.Err != nil
		}
		view.Rows = append(view.Rows, row)
	}
	return &page{view: "topics", Title: "Topics", Data: view}, nil
}

func (c *Console) extents(ctx context.Context, topics ...admin.TopicInfo) map[client.TopicPartition]admin.Extent {
	ctx, cancel := context.WithTimeout(ctx, detailTimeout)
	defer cancel()
	return c.admin.Extents(ctx, topics...)
}

func partitionOf(topic admin.TopicInfo, p admin.PartitionInfo) client.TopicPartition {
	return client.TopicPartition{Topic: topic.Name, Partition: p.Partition}
}

// A topicHead is what all of a topic's pages show.
type topicHead struct {
	health
	Name     string
	Internal bool
	Tab      string
}

func (c *Console) findTopic(ctx context.Context, query url.Values, tab string) (admin.TopicInfo, topicHead, error) {
	name := query.Get("name")
	topic, err := c.admin.DescribeTopic(ctx, name)
	if errors.Is(err, client.ErrUnknownTopicOrPartition) || errors.Is(err, client.ErrInvalidTopic) {
		err = notFound("topic", name)
	}
	head := topicHead{Name: name, Internal: topic.Internal, Tab: tab}
	head.add(topic.Partitions...)
	return topic, head, err
}

type topicView struct {
	topicHead
	Rows  []partitionRow
	Pager pager
}

type partitionRow struct {
	admin.PartitionInfo
	admin.Extent
	Copies []replicaCell
}

type replicaCell struct {
	admin.ReplicaEnd
	Leads, InSync bool
	// Ahead and Behind are its distance from the high watermark. Percent is the length of
	// its bar, on which the watermark is at 50; zero if either is unknown.
	Ahead, Behind int64
	Percent       int
}

func (c *Console) topicPage(ctx context.Context, query url.Values) (*page, error) {
	topic, head, err := c.findTopic(ctx, query, "partitions")
	if err != nil {
		return nil, err
	}
	view := topicView{topicHead: head}
	topic.Partitions, view.Pager = paginate(topic.Partitions, "/topic", query, "page")
	// The watermarks come first, so that a replica which keeps up never seems behind.
	extents := c.extents(ctx, topic)
	ctx, cancel := context.WithTimeout(ctx, detailTimeout)
	defer cancel()
	ends := c.admin.ReplicaEnds(ctx, topic)
	for _, p := range topic.Partitions {
		tp := partitionOf(topic, p)
		view.Rows = append(view.Rows, partitionRow{p, extents[tp], compareReplicas(p, extents[tp], ends[tp])})
	}
	return &page{view: "topic", Title: topic.Name, Data: view}, nil
}

// compareReplicas scales bars to the widest gap. On the scale of a whole log, a replica
// that is a thousand records behind would look level.
func compareReplicas(p admin.PartitionInfo, extent admin.Extent, ends []admin.ReplicaEnd) []replicaCell {
	cells := make([]replicaCell, len(ends))
	widest := int64(10)
	for i, end := range ends {
		cells[i] = replicaCell{ReplicaEnd: end, Leads: end.Broker == p.Leader, InSync: slices.Contains(p.ISR, end.Broker)}
		if cell := &cells[i]; end.Err == nil && extent.Err == nil {
			cell.Ahead, cell.Behind, cell.Percent = max(end.End-extent.End, 0), max(extent.End-end.End, 0), 50
			widest = max(widest, cell.Ahead, cell.Behind)
		}
	}
	for i, cell := range cells {
		cells[i].Percent += int(45 * float64(cell.Ahead-cell.Behind) / float64(widest))
	}
	return cells
}

type topicConfigView struct {
	topicHead
	settings
}

func (c *Console) topicConfigPage(ctx context.Context, query url.Values) (*page, error) {
	topic, head, err := c.findTopic(ctx, query, "config")
	if err != nil {
		return nil, err
	}
	configs, err := c.admin.TopicConfigs(ctx, topic.Name)
	if err != nil {
		return nil, err
	}
	return &page{view: "config", Title: topic.Name, Data: topicConfigView{head, settingsOf(configs)}}, nil
}
