// Package transactions tests the minibroker's transactions with what we did not
// write: franz-go, the Java client, Kafka Streams and Kafka's tools.
package transactions
