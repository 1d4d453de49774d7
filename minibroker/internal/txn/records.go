package txn

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/minibroker/internal/coordinator/machine"
)

const (
	empty          = kmsg.TransactionStateEmpty
	ongoing        = kmsg.TransactionStateOngoing
	prepareCommit  = kmsg.TransactionStatePrepareCommit
	prepareAbort   = kmsg.TransactionStatePrepareAbort
	completeCommit = kmsg.TransactionStateCompleteCommit
	completeAbort  = kmsg.TransactionStateCompleteAbort
)

const (
	keyType      = 0
	valueVersion = 1
	// lastEpochTag is a field of our own, which Kafka's tools skip. Kafka keeps that
	// epoch in memory, and so fences a producer whose retry reaches a new coordinator.
	lastEpochTag = 10_000

	// None stands for a producer ID or an epoch that there is not.
	None = -1
	// bumpingVersion is the transaction.version from which every end bumps the epoch.
	bumpingVersion = 2
)

// A Producer is one holder of a transactional ID.
type Producer struct {
	ID    int64
	Epoch int16
}

// isExhausted reports whether the next epoch is the last, which is kept for fencing.
func (p Producer) isExhausted() bool { return p.Epoch >= math.MaxInt16-1 }

// isSpent reports that last epoch. Nobody may write in it, since they could not be fenced.
func (p Producer) isSpent() bool { return p.Epoch == math.MaxInt16 }

// A Partition is one that a transaction writes to.
type Partition struct {
	Topic string
	Index int32
}

func comparePartitions(a, b Partition) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index))
}

// An entry is a transactional ID's state, as its latest record has it.
type entry struct {
	producer   Producer
	lastEpoch  int16 // the one before, if its holder may yet ask to be told the present one
	previousID int64 // the one whose epochs ran out
	nextID     int64 // takes over when the transaction is complete
	version    int16 // of the protocol

	state      kmsg.TransactionState
	partitions []Partition // sorted
	timeout    time.Duration
	started    int64 // Unix milliseconds, or -1
	updated    int64

	marked bool // the markers are written, and that is yet to be stored
}

func (e *entry) isEnding() bool { return e.state == prepareCommit || e.state == prepareAbort }

func (e *entry) topics() (topics []kmsg.TxnMetadataValueTopic) {
	for name, partitions := range wire.ByTopic(e.partitions, func(p Partition) string { return p.Topic }) {
		topic := kmsg.TxnMetadataValueTopic{Topic: name}
		for _, p := range partitions {
			topic.Partitions = append(topic.Partitions, p.Index)
		}
		topics = append(topics, topic)
	}
	return topics
}

func keyOf(id string) []byte {
	return (&kmsg.TxnMetadataKey{Version: keyType, TransactionalID: id}).AppendTo(nil)
}

// store writes e as the ID's next state.
func (t *Table) store(step *machine.Step, id string, e entry) {
	e.updated = step.Now.UnixMilli()
	value := kmsg.TxnMetadataValue{
		Version: valueVersion, ProducerID: e.producer.ID, ProducerEpoch: e.producer.Epoch, TimeoutMillis: int32(e.timeout.Milliseconds()),
		State: e.state, Topics: e.topics(), LastUpdateTimestamp: e.updated, StartTimestamp: e.started,
		PreviousProducerID: e.previousID, NextProducerID: e.nextID, NextProducerEpoch: None, ClientTransactionVersion: e.version,
	}
	if e.lastEpoch != None {
		value.UnknownTags.Set(lastEpochTag, binary.BigEndian.AppendUint16(nil, uint16(e.lastEpoch)))
	}
	step.Write(keyOf(id), value.AppendTo(nil))
	step.WakeAt(t.deadline(&e))
}

// Apply implements machine.Machine. As Kafka does, it skips a type of record that
// it does not know.
func (t *Table) Apply(r machine.Record) error {
	if len(r.Key) < 2 {
		return errors.New("its key has no type")
	}
	if binary.BigEndian.Uint16(r.Key) != keyType {
		return nil
	}
	var key kmsg.TxnMetadataKey
	if err := key.ReadFrom(r.Key); err != nil {
		return err
	}
	if r.Value == nil {
		delete(t.entries, key.TransactionalID)
		return nil
	}
	e, err := decode(r.Value)
	if err == nil {
		t.entries[key.TransactionalID] = e
	}
	return err
}

func decode(b []byte) (*entry, error) {
	value := kmsg.NewTxnMetadataValue()
	if err := value.ReadFrom(b); err != nil {
		return nil, err
	}
	if value.State < empty || value.State > completeAbort {
		return nil, fmt.Errorf("no transaction is stored in the state %d", value.State)
	}
	e := &entry{
		producer: Producer{value.ProducerID, value.ProducerEpoch}, lastEpoch: None, previousID: value.PreviousProducerID, nextID: value.NextProducerID,
		version: value.ClientTransactionVersion, state: value.State, timeout: machine.Millis(value.TimeoutMillis),
		started: value.StartTimestamp, updated: value.LastUpdateTimestamp,
	}
	value.UnknownTags.Each(func(tag uint32, field []byte) {
		if tag == lastEpochTag && len(field) == 2 {
			e.lastEpoch = int16(binary.BigEndian.Uint16(field))
		}
	})
	for _, topic := range value.Topics {
		for _, index := range topic.Partitions {
			e.partitions = append(e.partitions, Partition{topic.Topic, index})
		}
	}
	e.partitions = union(e.partitions, nil)
	return e, nil
}
