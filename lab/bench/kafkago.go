package main

import (
	"context"
	"errors"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/lab/bench/internal/trial"
)

// produceWithKafkaGo writes asynchronously and many records to a call, which is kafka-go's
// fastest idiom. It has no idempotence.
func produceWithKafkaGo(ctx context.Context, t *trial.Trial) error {
	const perCall, bufferBytes = 1000, 32 << 20
	room := semaphore.NewWeighted(int64(bufferBytes / t.ValueBytes)) // its own queue has no bound
	w := &kafkago.Writer{
		Addr: kafkago.TCP(t.Brokers...), Topic: t.Topic, Balancer: kafkago.Murmur2Balancer{}, RequiredAcks: kafkago.RequireAll,
		BatchSize:  trial.BatchBytes / t.ValueBytes, // it allocates room for this many in every batch
		BatchBytes: trial.BatchBytes, BatchTimeout: trial.Linger, Async: true,
		Completion: func(messages []kafkago.Message, err error) {
			var tally trial.Tally
			for range messages {
				tally.Acknowledged(err)
			}
			t.Merge(tally)
			room.Release(int64(len(messages)))
		},
	}
	if t.LZ4 {
		w.Compression = kafkago.Lz4
	}
	err := t.Share(func(i, step int) (err error) {
		messages := make([]kafkago.Message, 0, perCall)
		for i < t.Records && err == nil {
			for messages = messages[:0]; i < t.Records && len(messages) < perCall; i += step {
				key, value := t.Record(i)
				messages = append(messages, kafkago.Message{Key: key, Value: value})
			}
			if err = room.Acquire(ctx, int64(len(messages))); err == nil {
				err = w.WriteMessages(ctx, messages...)
			}
		}
		return err
	})
	return errors.Join(err, w.Close())
}

// consumeWithKafkaGo reads batches from connections, which spares it a Reader's channel.
func consumeWithKafkaGo(ctx context.Context, t *trial.Trial) (err error) {
	if !t.InGroup {
		return readKafkaGo(ctx, t)
	}
	group, err := kafkago.NewConsumerGroup(kafkago.ConsumerGroupConfig{ID: t.Group, Brokers: t.Brokers, Topics: []string{t.Topic}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, group.Close()) }()
	generation, err := group.Next(ctx)
	if err != nil {
		return err
	}
	if err = readKafkaGo(ctx, t); err != nil {
		return err
	}
	read := map[int]int64{}
	for _, assigned := range generation.Assignments[t.Topic] {
		read[assigned.ID] = t.Ends[assigned.ID]
	}
	return generation.CommitOffsets(map[string]map[int]int64{t.Topic: read})
}

func readKafkaGo(ctx context.Context, t *trial.Trial) error {
	var group errgroup.Group
	for partition, end := range t.Ends {
		group.Go(func() error {
			conn, err := kafkago.DialLeader(ctx, "tcp", t.Brokers[0], t.Topic, partition)
			if err != nil {
				return err
			}
			var tally trial.Tally
			for next := int64(0); next < end && err == nil; {
				batch := conn.ReadBatchWith(kafkago.ReadBatchConfig{MinBytes: 1, MaxBytes: 1 << 20, MaxWait: 10 * time.Second})
				for m, err := batch.ReadMessage(); err == nil; m, err = batch.ReadMessage() {
					tally.Consumed(m.Value)
					next = m.Offset + 1
				}
				err = errors.Join(batch.Close(), ctx.Err()) // Close has the error that ended the batch
			}
			t.Merge(tally)
			return errors.Join(err, conn.Close())
		})
	}
	return group.Wait()
}
