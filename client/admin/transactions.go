package admin

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/cluster"
)

// TransactionOngoing is the [TransactionSummary.State] of an open transaction.
const TransactionOngoing = "Ongoing"

// A TransactionSummary is what a list says of a transactional ID.
type TransactionSummary struct {
	ID         string
	ProducerID int64
	// State is Kafka's word for the ID's latest transaction: Empty, Ongoing,
	// PrepareCommit, PrepareAbort, CompleteCommit, CompleteAbort or PrepareEpochFence.
	State       string
	Coordinator int32 // a broker's ID
}

// TransactionInfo describes a transactional ID that its coordinator knows.
type TransactionInfo struct {
	TransactionSummary
	ProducerEpoch int16
	Timeout       time.Duration
	Began         time.Time // zero if no transaction has
	// Partitions is sorted. It has those in which the transaction has yet to end.
	Partitions []client.TopicPartition
}

// A Producer is what a partition's leader remembers of an idempotent or
// transactional producer.
type Producer struct {
	ID           int64
	Epoch        int16
	LastSequence int32     // -1 if it has written no record in this epoch
	LastTime     time.Time // the timestamp of its last record or marker, or zero
	// OpenSince is the first offset of its open transaction, or NoOffset. No reader
	// of committed records gets past it.
	OpenSince int64
}

// ListTransactions asks every broker for the transactional IDs that it coordinates,
// and returns them sorted. Like the other calls about transactions and producers,
// it fails with client.ErrUnsupported on a broker that is too old.
func (a *Admin) ListTransactions(ctx context.Context) ([]TransactionSummary, error) {
	transactions, err := fromEachBroker(ctx, a, coordinator.appendTransactions, func(t TransactionSummary) string { return t.ID })
	if err != nil {
		return nil, fmt.Errorf("list transactions: %w", err)
	}
	return transactions, nil
}

func (c coordinator) appendTransactions(ctx context.Context, list []TransactionSummary) ([]TransactionSummary, error) {
	reply, err := c.ask(ctx, kmsg.NewPtrListTransactionsRequest())
	if err != nil {
		return nil, err
	}
	resp := reply.Response.(*kmsg.ListTransactionsResponse)
	for _, t := range resp.TransactionStates {
		list = append(list, TransactionSummary{t.TransactionalID, t.ProducerID, t.TransactionState, c.node})
	}
	return list, reply.Err(resp.ErrorCode, nil)
}

// DescribeTransaction describes a transactional ID. If there is none, the error
// matches client.ErrTransactionalIDNotFound.
func (a *Admin) DescribeTransaction(ctx context.Context, id string) (info TransactionInfo, err error) {
	if id == "" || len(id) > math.MaxInt16 {
		return info, fmt.Errorf("describe transaction %.50q: %w: an ID has 1 to %d bytes", id, client.ErrConfig, math.MaxInt16)
	}
	err = a.cluster.Retry(ctx, func() error {
		node, err := a.cluster.FindTransactionCoordinator(ctx, id)
		if err == nil {
			info, err = coordinator{a.cluster, node}.describeTransaction(ctx, id)
		}
		return err
	})
	if err != nil {
		return TransactionInfo{}, fmt.Errorf("describe transaction %q: %w", id, err)
	}
	return info, nil
}

func (c coordinator) describeTransaction(ctx context.Context, id string) (info TransactionInfo, err error) {
	reply, err := c.ask(ctx, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}})
	if err != nil {
		return info, err
	}
	err = only(reply.Response.(*kmsg.DescribeTransactionsResponse).TransactionStates, func(t kmsg.DescribeTransactionsResponseTransactionState) error {
		info = TransactionInfo{
			TransactionSummary: TransactionSummary{id, t.ProducerID, t.State, c.node},
			ProducerEpoch:      t.ProducerEpoch, Timeout: time.Duration(t.TimeoutMillis) * time.Millisecond, Began: timeOf(t.StartTimestamp),
		}
		for _, topic := range t.Topics {
			for _, partition := range topic.Partitions {
				info.Partitions = append(info.Partitions, client.TopicPartition{Topic: topic.Topic, Partition: partition})
			}
		}
		return reply.Err(t.ErrorCode, nil)
	})
	slices.SortFunc(info.Partitions, client.TopicPartition.Compare)
	return info, err
}

// DescribeProducers returns the producers that a partition's leader remembers, by ID.
func (a *Admin) DescribeProducers(ctx context.Context, partition client.TopicPartition) (producers []Producer, err error) {
	ask := func(ctx context.Context, leader int32, queries []*cluster.Query) {
		producers, queries[0].Err = a.producersAt(ctx, leader, partition)
	}
	err = onTopic("describe producers of", partition.Topic, func() error {
		info, err := a.describe(ctx, partition.Topic)
		if err = cmp.Or(err, info.has(partition.Partition)); err != nil {
			return err
		}
		return a.cluster.AskLeaders(ctx, ask, []*cluster.Query{{Topic: partition.Topic, Partition: partition.Partition}})
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(producers, func(a, b Producer) int { return cmp.Compare(a.ID, b.ID) })
	return producers, nil
}

func (a *Admin) producersAt(ctx context.Context, leader int32, tp client.TopicPartition) (producers []Producer, err error) {
	req := &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: tp.Topic, Partitions: []int32{tp.Partition}}}}
	reply, err := a.cluster.To(ctx, leader, req)
	if err != nil {
		return nil, err
	}
	err = only(reply.Response.(*kmsg.DescribeProducersResponse).Topics, func(t kmsg.DescribeProducersResponseTopic) error {
		return only(t.Partitions, func(p kmsg.DescribeProducersResponseTopicPartition) error {
			for _, active := range p.ActiveProducers {
				producers = append(producers, Producer{
					active.ProducerID, int16(active.ProducerEpoch), active.LastSequence, timeOf(active.LastTimestamp), active.CurrentTxnStartOffset,
				})
			}
			return reply.Err(p.ErrorCode, p.ErrorMessage)
		})
	})
	return producers, err
}

// timeOf turns Kafka's -1 into the zero time.
func timeOf(millis int64) time.Time {
	if millis < 0 {
		return time.Time{}
	}
	return time.UnixMilli(millis)
}
