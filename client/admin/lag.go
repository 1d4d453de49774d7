package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/cluster"
	"github.com/sluice/sluice/internal/offsets"
)

// NoOffset stands for an offset that does not exist, or cannot be learnt.
const NoOffset = offsets.None

// GroupProgress is a group, and how far it has read.
type GroupProgress struct {
	GroupInfo
	// Partitions is sorted. It has all of each topic in which the group has an
	// offset or an assignment, so that a partition that nobody reads is seen too.
	Partitions []Progress
}

// Progress is a group's place in one partition.
type Progress struct {
	client.TopicPartition
	// Committed is the next offset to read, or NoOffset.
	Committed int64
	Metadata  string
	// Start and End bound the partition's log. They are NoOffset if it has no
	// leader, or no longer exists.
	Start, End int64
	// Owner is the member that has the partition, or nil.
	Owner *Member
}

// String gives the partition and its offsets, in words that may change.
func (p Progress) String() string {
	return fmt.Sprintf("%v committed at %d, in a log from %d to %d", p.TopicPartition, p.Committed, p.Start, p.End)
}

// Lag returns End less Committed, if both are known. It is negative if the log has
// been truncated or replaced since the commit.
func (p Progress) Lag() (lag int64, known bool) {
	if p.Committed == NoOffset || p.End == NoOffset {
		return 0, false
	}
	return p.End - p.Committed, true
}

// CaughtUp reports whether the partition is known to hold nothing that the group
// has not committed.
func (p Progress) CaughtUp() bool {
	return p.End != NoOffset && (p.Committed == p.End || p.Start == p.End)
}

// GroupProgress returns a group's committed offsets and its lag. If there is no
// such group, the error matches client.ErrGroupIDNotFound.
func (a *Admin) GroupProgress(ctx context.Context, name string) (progress GroupProgress, err error) {
	err = onGroup("describe", name, func() error {
		var committed []offsets.Offset
		err := a.withCoordinator(ctx, name, func(c coordinator) (err error) {
			if progress.GroupInfo, err = c.describe(ctx, name); err == nil {
				committed, err = offsets.Fetch(ctx, c.ask, offsets.Outsider(name), nil)
			}
			return err
		})
		if err != nil {
			return err
		}
		table := make(progressTable)
		for _, o := range committed {
			p := table.row(client.TopicPartition{Topic: o.Topic, Partition: o.Partition})
			p.Committed, p.Metadata = o.Next, o.Metadata
		}
		// The ends come after the commits, so that a busy group never seems to be past them.
		progress, err = a.progress(ctx, progress.GroupInfo, table)
		return err
	})
	if err != nil {
		return GroupProgress{}, err
	}
	return progress, nil
}

// ProgressAt is GroupProgress for a group whose offsets are kept outside Kafka. Each
// is the next to read.
func (a *Admin) ProgressAt(ctx context.Context, group GroupInfo, committed map[client.TopicPartition]int64) (progress GroupProgress, err error) {
	table := make(progressTable)
	for tp, next := range committed {
		table.row(tp).Committed = next
	}
	err = onGroup("describe", group.Name, func() error {
		progress, err = a.progress(ctx, group, table)
		return err
	})
	return progress, err
}

// progress completes a table that has a group's commits.
func (a *Admin) progress(ctx context.Context, group GroupInfo, table progressTable) (GroupProgress, error) {
	for i, m := range group.Members {
		for _, tp := range m.Assigned {
			table.row(tp).Owner = &group.Members[i]
		}
	}
	if err := a.measure(ctx, table); err != nil {
		return GroupProgress{}, err
	}
	progress := GroupProgress{GroupInfo: group}
	for _, tp := range slices.SortedFunc(maps.Keys(table), client.TopicPartition.Compare) {
		progress.Partitions = append(progress.Partitions, *table[tp])
	}
	return progress, nil
}

type progressTable map[client.TopicPartition]*Progress

func (t progressTable) row(tp client.TopicPartition) *Progress {
	if t[tp] == nil {
		t[tp] = &Progress{TopicPartition: tp, Committed: NoOffset, Start: NoOffset, End: NoOffset}
	}
	return t[tp]
}

// measure completes the table's topics, and fills in the bounds of their logs.
func (a *Admin) measure(ctx context.Context, table progressTable) error {
	var led []client.TopicPartition
	for name := range byTopic(slices.Collect(maps.Keys(table))) {
		info, err := a.describe(ctx, name)
		if err != nil && !unknown(err) {
			return err
		}
		for _, p := range info.Partitions {
			if row := table.row(client.TopicPartition{Topic: name, Partition: p.Partition}); p.Leader != cluster.NoNode {
				led = append(led, row.TopicPartition)
			}
		}
	}
	starts, ends, err := a.bounds(ctx, led)
	if err != nil {
		return err
	}
	for i, tp := range led {
		table[tp].Start, table[tp].End = starts[i], ends[i]
	}
	return nil
}
