// Package security has only tests. They log Sluice in to Apache Kafka, and other
// clients in to the minibroker, over TLS and with each SASL mechanism.
package security
