package demo

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/client/admin"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/producer"
)

// Create makes a topic, since a real cluster may not do so on first use. It keeps
// records of any age: retention could take those with old timestamps in the middle of a run.
func Create(ctx context.Context, cl *client.Client, topic string, partitions int32) error {
	return admin.New(cl).CreateTopic(ctx, admin.Topic{Name: topic, Partitions: partitions, Configs: map[string]string{"retention.ms": "-1"}})
}

// Orders writes the numbers from 1 to count to a topic, keyed by 100 customers. It
// creates a missing topic with three partitions.
func Orders(ctx context.Context, cl *client.Client, topic string, count int) (err error) {
	if err = Create(ctx, cl, topic, 3); err != nil && !errors.Is(err, client.ErrTopicAlreadyExists) {
		return err
	}
	p, err := producer.New(cl, producer.Config{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close(ctx)) }()
	w, err := producer.NewWriter(p, producer.WriterConfig[string, string]{Topic: topic})
	for n := 1; n <= count && err == nil; n++ {
		err = w.Send(ctx, client.Message[string, string]{Key: fmt.Sprint("customer-", n%100), Value: strconv.Itoa(n)}, nil)
	}
	return err
}

// Forget removes the offsets that an earlier run left, whose records are gone.
func Forget(ctx context.Context, store consumer.OffsetStore, group string) error {
	old, err := store.Read(ctx, group)
	if err != nil || len(old) == 0 {
		return err
	}
	for i := range old {
		old[i].Next = -1
	}
	return store.Reset(ctx, old)
}
