package settings

import (
	"math"
	"time"
)

// transactionCatalog has Kafka 4.4's defaults, except that one in-sync replica will do.
var transactionCatalog = []definition{
	{name: "transaction.max.timeout.ms", values: intFrom(1), fallback: "900000"},
	{name: "transaction.state.log.min.isr", values: intFrom(1), fallback: "1"},
	{name: "transaction.state.log.num.partitions", values: intIn(1, MaxPartitionsPerTopic), fallback: "50"},
	{name: "transaction.state.log.replication.factor", values: intIn(1, math.MaxInt16), fallback: "3"},
	{name: "transaction.state.log.segment.bytes", values: intFrom(smallestSegment), fallback: "104857600"},
	{name: "transaction.version", values: intIn(0, 2), fallback: "2"}, // in Kafka, a feature of the cluster
	{name: "transactional.id.expiration.ms", values: intFrom(1), fallback: week},

	// Kafka looks for what is overdue at these intervals. Here it is never late.
	{name: "transaction.abort.timed.out.transaction.cleanup.interval.ms", values: intFrom(1), fallback: "10000", inert: true},
	{name: "transaction.remove.expired.transaction.cleanup.interval.ms", values: intFrom(1), fallback: "3600000", inert: true},
}

// Transactions holds the settings of the transaction coordinator.
type Transactions struct {
	Version    int16 // from 2, clients are told to follow KIP-890
	MaxTimeout time.Duration
	IDExpiry   time.Duration
	Topic      InternalTopic
}

func parseTransactions(v values) Transactions {
	t := Transactions{
		Version:    int16(v.number("transaction.version")),
		MaxTimeout: v.duration("transaction.max.timeout.ms"),
		IDExpiry:   v.duration("transactional.id.expiration.ms"),
		Topic:      parseInternalTopic(v, "transaction.state.log.", "uncompressed"),
	}
	t.Topic.Settings["min.insync.replicas"] = v["transaction.state.log.min.isr"]
	t.Topic.Settings["unclean.leader.election.enable"] = "false"
	return t
}
