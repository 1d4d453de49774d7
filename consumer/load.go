package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/consumer/internal/fetch"
	"github.com/sluice/sluice/internal/cluster"
	"github.com/sluice/sluice/internal/offsets"
)

// A loading is a partition that is about to be read.
type loading struct {
	stored Checkpoint
	origin fetch.Origin
	found  bool // origin is where the group had got to
}

func (l *loading) committed() int64 {
	if offset, _ := l.origin.At.Offset(); l.found {
		return offset
	}
	return offsets.None
}

func (l *loading) resumeFrom(c Checkpoint) {
	// Sluice's fields are carried on. Another client's metadata spoke of its commit.
	envelope := offsets.ParseEnvelope(c.Metadata)
	l.stored.Metadata, l.origin.Done = envelope.String(), envelope.Beyond(c.Next)
	if c.Next >= 0 {
		l.origin.At, l.origin.Epoch, l.origin.TopicID, l.found = client.AtOffset(c.Next), c.LeaderEpoch, c.TopicID, true
	}
}

// load finds out, once, where some sorted partitions start. Only an answer that
// nothing is stored leads to Config.Start; no error does.
func (s *session) load(ctx context.Context, partitions []client.TopicPartition) ([]loading, error) {
	checkpoints, err := s.claim(ctx, partitions)
	if err != nil {
		return nil, err
	}
	view, _ := s.scout.View()
	loaded := make([]loading, len(partitions))
	for i, tp := range partitions {
		topic, seen := view.Topics[tp.Topic]
		start := fetch.StartOf(s.cfg.Start, seen && tp.Partition >= topic.Old)
		loaded[i] = loading{stored: checkpoints[i], origin: fetch.Origin{TopicPartition: tp, At: start, Epoch: cluster.NoEpoch}}
		loaded[i].resumeFrom(checkpoints[i])
	}
	if s.cfg.Store != nil {
		if err = s.inherit(ctx, loaded); err != nil {
			return nil, err
		}
		// The last owner may have died between its commit and the copy.
		s.mirror.add(slices.DeleteFunc(checkpoints, func(c Checkpoint) bool { return c.Next < 0 }))
	}
	if err = s.replay(ctx, loaded); err != nil {
		return nil, fmt.Errorf("replay %q: %w", s.cfg.Replay.ID, err)
	}
	return loaded, nil
}

func (s *session) claim(ctx context.Context, partitions []client.TopicPartition) (checkpoints []Checkpoint, err error) {
	if s.cfg.Store == nil {
		// A commit from before a rewind may still be on its way.
		err = s.committer.inTurn(ctx, func() (err error) {
			checkpoints, err = s.kafka.fetch(ctx, partitions)
			return err
		})
		return checkpoints, err
	}
	// A claim fences whoever holds the partition, so a zombie must not make one.
	if !s.solo.Load() {
		if err = s.member.Confirm(ctx); err != nil {
			return nil, err
		}
	}
	err = s.callStore(ctx, func(ctx context.Context) (err error) {
		checkpoints, err = s.cfg.Store.Claim(ctx, s.cfg.Group, slices.Clone(partitions))
		if err == nil && !slices.EqualFunc(checkpoints, partitions, func(c Checkpoint, tp client.TopicPartition) bool { return c.TopicPartition() == tp }) {
			return errors.New("it answered a claim with other partitions")
		}
		return err
	})
	return checkpoints, err
}

// inherit starts what a store knows nothing of from the group's offsets in Kafka, so
// that moving to a store skips nothing and repeats nothing.
func (s *session) inherit(ctx context.Context, loaded []loading) error {
	var blank []*loading
	var partitions []client.TopicPartition
	for i := range loaded {
		if !loaded[i].found {
			blank, partitions = append(blank, &loaded[i]), append(partitions, loaded[i].origin.TopicPartition)
		}
	}
	if len(blank) == 0 {
		return nil
	}
	inKafka, err := s.kafka.fetch(ctx, partitions)
	for i, c := range inKafka {
		blank[i].resumeFrom(c)
	}
	return err
}

// replay rewinds the partitions that have not had Config.Replay. It commits that
// before they are read, or a crash would have them rewound again.
func (s *session) replay(ctx context.Context, loaded []loading) error {
	id, from := s.cfg.Replay.ID, s.cfg.Replay.From
	timestamp, needsLookup := from.Timestamp()
	offset, _ := from.Offset()
	var due []*loading
	var queries []*cluster.Query
	for i := range loaded {
		if l := &loaded[i]; id != "" && !slices.Contains(offsets.ParseEnvelope(l.stored.Metadata).Replays, id) {
			due = append(due, l)
			queries = append(queries, &cluster.Query{Topic: l.stored.Topic, Partition: l.stored.Partition, Of: timestamp, Offset: offset})
		}
	}
	if len(due) == 0 {
		return nil
	}
	if needsLookup {
		if err := s.cluster.AskLeaders(ctx, s.cluster.ListOffsets, queries); err != nil {
			return err
		}
	}
	rewound := make([]Checkpoint, len(due))
	for i, l := range due {
		c := &l.stored
		c.Previous, c.Next, c.LeaderEpoch, c.TopicID = c.Next, queries[i].Offset, cluster.NoEpoch, cluster.TopicID{}
		c.Metadata = offsets.ParseEnvelope(c.Metadata).WithReplay(id).String()
		l.resumeFrom(*c)
		rewound[i] = *c
	}
	return s.committer.inTurn(ctx, func() error { return s.commitRewind(ctx, rewound) })
}

func (s *session) commitRewind(ctx context.Context, rewound []Checkpoint) error {
	if s.cfg.Store != nil {
		err := s.committer.commitToStore(ctx, rewound)
		if err == nil {
			s.mirror.add(rewound)
		}
		return err
	}
	// The request must not be dropped half sent when the target changes.
	err := s.kafka.commitOnce(s.ctx, s.kafka.direct, func() ([]Checkpoint, func([]Checkpoint)) {
		if ctx.Err() != nil {
			return nil, nil
		}
		return rewound, func([]Checkpoint) {}
	})
	if err == nil {
		err = context.Cause(ctx)
	}
	return err
}
