package cli

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/client/admin"
	"github.com/sluice/sluice/cmd/sluice/internal/format"
	"github.com/sluice/sluice/producer"
)

// creationPatience is how long a broker gets to create a topic on first use. One
// that will not do so gives the same answer as one that has not finished.
const creationPatience = 5 * time.Second

var errNotCreated = errors.New("the topic does not exist, and the broker did not create it")

// A target is what a command line says about where to write.
type target struct {
	conn      *connection
	kit       *toolkit
	topic     string
	partition partitionFlag
}

func (a *app) targetFlags(cmd *cobra.Command) *target {
	t := &target{conn: a.connectionFlags(cmd), kit: pluginFlags(cmd, "the `PATH` of a plugin with a partitioner or an interceptor; repeatable")}
	cmd.Flags().StringVarP(&t.topic, "topic", "t", "", "the `NAME` of the topic to write to")
	t.conn.propertyFlag(cmd, "compression", "z", "compression.type", "the `CODEC`: none, gzip, snappy, lz4 or zstd")
	required(cmd, "topic")
	return t
}

// An outlet is a producer for one topic, with its client and its plugins.
type outlet struct {
	topic              string
	maxRecordBytes     int
	transactional      bool
	transactionTimeout time.Duration

	client   *client.Client
	kit      *toolkit
	producer *producer.Producer
	writer   *producer.Writer[[]byte, []byte]

	awaitsCreation bool
}

// open fails at once if the topic is known to be of no use. The caller must
// close the outlet.
func (t *target) open(ctx context.Context) (*outlet, error) {
	var cfg producer.Config
	cl, err := t.conn.open(ctx, &cfg)
	if err != nil {
		return nil, err
	}
	cfg.MaxRequestBytes = cmp.Or(cfg.MaxRequestBytes, max(1<<20, cfg.BatchBytes))
	cfg.TransactionTimeout = cmp.Or(cfg.TransactionTimeout, time.Minute)
	o := &outlet{
		topic: t.topic, maxRecordBytes: cfg.MaxRequestBytes, client: cl, kit: t.kit,
		transactional: cfg.TransactionalID != "", transactionTimeout: cfg.TransactionTimeout,
	}
	if err = t.kit.load(ctx, cl); err == nil {
		_, pinned := t.partition.Get()
		err = t.kit.equipProducer(&cfg, pinned)
	}
	if err == nil {
		o.producer, err = producer.New(cl, cfg)
	}
	if err != nil {
		defer cl.Close()
		return nil, errors.Join(err, t.kit.close(ctx))
	}

	_, err = partitionsOf(ctx, admin.New(cl), t.topic, t.partition)
	if errors.Is(err, client.ErrUnknownTopicOrPartition) && !t.conn.config.DisableAutoCreate {
		o.awaitsCreation, err = cfg.MaxBlock == 0, nil
	}
	if err == nil {
		o.writer, err = producer.NewWriter(o.producer, producer.WriterConfig[[]byte, []byte]{Topic: t.topic})
	}
	if err != nil {
		return nil, errors.Join(err, o.close(ctx))
	}
	return o, nil
}

// send is the writer's Send, with less patience for a topic that never appears.
func (o *outlet) send(ctx context.Context, m format.Message, done producer.Callback) error {
	if !o.awaitsCreation {
		return o.writer.Send(ctx, m, done)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, creationPatience, errNotCreated)
	defer cancel()
	err := o.writer.Send(ctx, m, done)
	o.awaitsCreation = err != nil
	return err
}

func (o *outlet) topicExists(ctx context.Context) bool {
	_, err := admin.New(o.client).DescribeTopic(ctx, o.topic)
	return err == nil
}

// close waits for every record's result, even after a signal. The delivery
// timeout bounds that.
func (o *outlet) close(ctx context.Context) error {
	defer o.client.Close()
	return errors.Join(o.producer.Close(context.WithoutCancel(ctx)), o.kit.close(ctx))
}
