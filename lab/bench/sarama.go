package main

import (
	"context"
	"errors"

	"github.com/IBM/sarama"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/lab/bench/internal/trial"
)

func saramaConfig() *sarama.Config {
	cfg := sarama.NewConfig()
	cfg.Version = sarama.V3_6_0_0
	cfg.ChannelBufferSize = 4096
	return cfg
}

func produceWithSarama(_ context.Context, t *trial.Trial) error {
	cfg := saramaConfig()
	cfg.Net.MaxOpenRequests = 1 // its idempotence allows no more
	cfg.Producer.Idempotent, cfg.Producer.RequiredAcks, cfg.Producer.Return.Successes = true, sarama.WaitForAll, true
	// It counts a whole request's bytes, and has no limit for a batch.
	cfg.Producer.Flush.Bytes, cfg.Producer.Flush.Frequency = trial.BatchBytes*int(t.Partitions), trial.Linger
	if t.LZ4 {
		cfg.Producer.Compression = sarama.CompressionLZ4
	}
	p, err := sarama.NewAsyncProducer(t.Brokers, cfg)
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.Go(func() error {
		defer p.AsyncClose()
		return t.Send(func(key, value []byte) error {
			p.Input() <- &sarama.ProducerMessage{Topic: t.Topic, Key: sarama.ByteEncoder(key), Value: sarama.ByteEncoder(value)}
			return nil
		})
	})
	group.Go(func() (err error) {
		for failure := range p.Errors() {
			err = failure
		}
		return err
	})
	for range p.Successes() {
		t.Acknowledged(nil)
	}
	return group.Wait()
}

func consumeWithSarama(ctx context.Context, t *trial.Trial) error {
	cfg := saramaConfig()
	cfg.Consumer.Offsets.Initial = sarama.OffsetOldest
	if t.InGroup {
		group, err := sarama.NewConsumerGroup(t.Brokers, t.Group, cfg)
		if err != nil {
			return err
		}
		ctx, finish := context.WithCancel(ctx)
		defer finish()
		return errors.Join(group.Consume(ctx, []string{t.Topic}, saramaMember{t, finish}), group.Close())
	}
	c, err := sarama.NewConsumer(t.Brokers, cfg)
	if err != nil {
		return err
	}
	var group errgroup.Group
	for partition, end := range t.Ends {
		group.Go(func() error {
			pc, err := c.ConsumePartition(t.Topic, int32(partition), sarama.OffsetOldest)
			if err != nil {
				return err
			}
			defer context.AfterFunc(ctx, pc.AsyncClose)()
			t.Merge(readSarama(pc.Messages(), end))
			return pc.Close()
		})
	}
	return errors.Join(group.Wait(), c.Close())
}

func readSarama(messages <-chan *sarama.ConsumerMessage, end int64) (tally trial.Tally) {
	for m := range messages {
		if tally.Consumed(m.Value); m.Offset == end-1 {
			break
		}
	}
	return tally
}

type saramaMember struct {
	*trial.Trial
	finish func()
}

func (saramaMember) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaMember) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (m saramaMember) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	end := m.Ends[claim.Partition()]
	tally := readSarama(claim.Messages(), end)
	session.MarkOffset(m.Topic, claim.Partition(), end, "")
	if m.Merge(tally) {
		m.finish()
	}
	<-session.Context().Done() // the first claim to return would end the others
	return nil
}
