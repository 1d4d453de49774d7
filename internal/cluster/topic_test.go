package cluster

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/want"
	"github.com/sluice/sluice/internal/wire"
)

func TestOnlyARecreatedTopicGoesBackInEpochs(t *testing.T) {
	answer := func(id byte, leaderships ...Leadership) *kmsg.MetadataResponseTopic {
		topic := &kmsg.MetadataResponseTopic{TopicID: TopicID{id}}
		for i, l := range leaderships {
			topic.Partitions = append(topic.Partitions, kmsg.MetadataResponseTopicPartition{Partition: int32(i), Leader: l.Leader, LeaderEpoch: l.Epoch})
		}
		return topic
	}
	known := new(Layout).updated(answer(1, Leadership{2, 5}, Leadership{NoNode, 3}), nil)
	want.Equal(t, known.Available, []int32{0})
	want.Equal(t, known.updated(answer(1, Leadership{1, 4}), nil), known)
	refused := known.updated(answer(0), wire.UnknownTopicOrPartition)
	want.Equal(t, refused.updated(answer(1, Leadership{1, 4}), nil).Of(0), Leadership{NoNode, 5})
	want.Equal(t, refused.updated(answer(1, Leadership{2, 5}), nil).Of(0), Leadership{2, 5})
	want.Equal(t, known.updated(answer(2, Leadership{1, 0}), nil).Partitions, []Leadership{{1, 0}})
}

func TestAnEpochIsGivenUpOnceEveryAnswerHasDisputedItForLong(t *testing.T) {
	var topic Topic
	topic.layout.Store(&Layout{ID: TopicID{1}, Partitions: []Leadership{{2, 5}}})
	now := time.Now()
	hear := func(after time.Duration, l Leadership) Leadership {
		now = now.Add(after)
		answer := &kmsg.MetadataResponseTopic{TopicID: TopicID{1}, Partitions: []kmsg.MetadataResponseTopicPartition{{Leader: l.Leader, LeaderEpoch: l.Epoch}}}
		topic.layout.Store(topic.credible(answer, now).updated(answer, nil))
		return topic.Layout().Of(0)
	}
	known, older := Leadership{2, 5}, Leadership{1, 4}
	want.Equal(t, hear(0, older), known)
	want.Equal(t, hear(time.Second, known), known)
	want.Equal(t, hear(MaxDispute, older), known)
	want.Equal(t, hear(MaxDispute-1, older), known)
	want.Equal(t, hear(1, older), older)
}
