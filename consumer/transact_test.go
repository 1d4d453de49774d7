package consumer_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/internal/want"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wiretap"
	"github.com/sluice/sluice/producer"
)

type textBatch = consumer.Batch[string, string]

// A copier moves records from "t" to "out" in transactions.
type copier struct {
	*textConsumer
	producer *producer.Producer
	writer   *producer.Writer[string, string]
}

func (r *rig) copier(id string, cfg consumer.Config) copier {
	r.Helper()
	cfg.ReadCommitted, cfg.Commit = true, consumer.CommitManually()
	p, err := producer.New(r.tapped, producer.Config{TransactionalID: id})
	want.Nil(r, err)
	r.Cleanup(func() { _ = p.Close(r.Context()) })
	w, err := producer.NewWriter(p, producer.WriterConfig[string, string]{Topic: "out"})
	want.Nil(r, err)
	return copier{r.consumer(cfg), p, w}
}

func (c copier) copy(ctx context.Context, batch textBatch) error {
	for _, record := range batch.Records {
		if err := c.writer.Send(ctx, message{Value: record.Value}, nil); err != nil {
			return err
		}
	}
	return c.producer.Flush(ctx)
}

func (r *rig) wantCopied(values []string) {
	r.Helper()
	time.Sleep(time.Second) // for the markers
	want.Equal(r, slices.Sorted(slices.Values(r.CommittedValues("out"))), slices.Sorted(slices.Values(values)))
}

func TestTransactRewindsAfterAnErrorEvenWithNothingCommitted(t *testing.T) {
	underEachProtocol(t, 1, func(r *rig, cfg consumer.Config) {
		r.write(0, "too old")
		cfg.Start, cfg.MaxPollRecords = client.Latest(), 2
		c := r.copier("id", cfg)
		want.Equal(r, r.position(c.textConsumer), 1)
		r.write(0, numbers(0, 6)...)

		failed := errors.New("failed")
		for _, failAt := range []string{"0", "2"} {
			err := c.Transact(r.soon(), c.producer, func(ctx context.Context, batch textBatch) error {
				if want.Nil(r, c.copy(ctx, batch)); batch.Records[0].Value == failAt {
					return failed
				}
				return nil
			})
			want.Error(r, err, failed)
			want.Error(r, err, producer.ErrAborted)
		}
		want.Error(r, c.Transact(r.soon(), c.producer, c.copy), context.DeadlineExceeded)
		r.wantCopied(numbers(0, 6))
		r.wantCommitted(7)
	})
}

func TestAZombiesTransactionIsRefusedAndItsInputCopiedOnce(t *testing.T) {
	underEachProtocol(t, 2, func(r *rig, cfg consumer.Config) {
		r.write(0, numbers(0, 10)...)
		r.write(1, numbers(10, 20)...)
		cfg.MaxPollInterval, cfg.MaxPollRecords = 10*time.Second, 5
		ctx, cancel := context.WithTimeout(r.Context(), 2*time.Minute)
		defer cancel()

		slow, other := r.copier("slow", cfg), r.copier("other", cfg)
		var running sync.WaitGroup
		stall := sync.OnceFunc(func() {
			running.Go(func() { want.Error(r, other.Transact(ctx, other.producer, other.copy), context.DeadlineExceeded) })
			time.Sleep(40 * time.Second)
		})
		err := slow.Transact(ctx, slow.producer, func(ctx context.Context, batch textBatch) error {
			defer stall()
			return slow.copy(ctx, batch)
		})
		want.Error(r, err, context.DeadlineExceeded)
		running.Wait()
		r.wantCopied(numbers(0, 20))
		want.Equal(r, len(r.Values("out")), 25)
	})
}

func TestTransactCopiesOnceThroughRebalances(t *testing.T) {
	underEachProtocol(t, 4, func(r *rig, cfg consumer.Config) {
		for p := range 4 {
			r.write(int32(p), numbers(100*p, 100*p+100)...)
		}
		cfg.MaxPollRecords = 5
		var running sync.WaitGroup
		copied := make([]int, 3)
		for i, lifetime := range []time.Duration{3 * time.Minute, 30 * time.Second, 20 * time.Second} {
			c := r.copier(numbers(0, 3)[i], cfg)
			running.Go(func() {
				ctx, cancel := context.WithTimeout(r.Context(), lifetime)
				defer cancel()
				want.Error(r, c.Transact(ctx, c.producer, func(ctx context.Context, batch textBatch) error {
					time.Sleep(time.Second)
					copied[i]++
					return c.copy(ctx, batch)
				}), context.DeadlineExceeded)
				want.Nil(r, c.Close(r.Context()))
			})
			time.Sleep(5 * time.Second)
		}
		running.Wait()
		want.That(r, !slices.Contains(copied, 0), "the members copied %v batches", copied)
		r.wantCopied(numbers(0, 400))
	})
}

func TestTransactGivesUpOnTransactionsThatKeepFailing(t *testing.T) {
	inBubble(t, 1, func(r *rig) {
		r.write(0, "a")
		r.tap.On(kmsg.Produce, func(x *wiretap.Exchange) kmsg.Response { return x.RefuseAll(wire.TransactionAbortable) })
		c := r.copier("id", inGroup(consumer.Config{StopAtEnd: true}))
		want.Error(r, c.Transact(r.Context(), c.producer, c.copy), producer.ErrAborted, "10 transactions in a row")
		r.tap.On(kmsg.Produce, nil)
		want.Nil(r, c.Transact(r.Context(), c.producer, c.copy))
		r.wantCopied([]string{"a"})
	})
}

func TestTransactCommitsPastAbortedInput(t *testing.T) {
	inBubble(t, 1, func(r *rig) {
		c := r.copier("id", inGroup(consumer.Config{}))
		want.Nil(r, c.producer.Begin(r.Context()))
		_, err := c.writer.SendSync(r.Context(), message{Topic: "t", Value: "aborted"})
		want.Nil(r, errors.Join(err, c.producer.Abort(r.Context())))

		want.Error(r, c.Transact(r.soon(), c.producer, c.copy), context.DeadlineExceeded)
		r.wantCommitted(2)
	})
}

func TestAbortTransactionRewindsSeveralPolls(t *testing.T) {
	inBubble(t, 1, func(r *rig) {
		r.write(0, numbers(0, 4)...)
		c := r.copier("id", inGroup(consumer.Config{MaxPollRecords: 1}))
		for _, step := range []struct {
			end    func(context.Context, *producer.Producer) error
			values []string
		}{{c.CommitTransaction, numbers(0, 1)}, {c.AbortTransaction, numbers(1, 4)}, {c.CommitTransaction, numbers(1, 4)}} {
			want.Nil(r, c.producer.Begin(r.Context()))
			for _, value := range step.values {
				want.Equal(r, r.poll(c.textConsumer), []string{value})
				want.Nil(r, c.writer.Send(r.Context(), message{Value: value}, nil))
			}
			want.Nil(r, step.end(r.Context(), c.producer))
		}
		r.wantCopied(numbers(0, 4))
		r.wantCommitted(4)
	})
}

func TestTransactRefusesAConsumerThatCouldCommitOrReadOutsideIt(t *testing.T) {
	inBubble(t, 1, func(r *rig) {
		c := r.copier("id", inGroup(consumer.Config{}))
		for _, cfg := range []consumer.Config{
			inGroup(consumer.Config{ReadCommitted: true}), inGroup(consumer.Config{Commit: consumer.CommitManually()}), {ReadCommitted: true},
		} {
			want.Error(r, r.consumer(cfg).Transact(r.Context(), c.producer, c.copy), client.ErrConfig)
		}
		want.Error(r, c.Transact(r.Context(), nil, c.copy), client.ErrConfig, "TransactionalID")
	})
}
