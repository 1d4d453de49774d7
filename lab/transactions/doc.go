// Package transactions tests the minibroker's transactions with what we did not
// write: franz-go, the Java client, Kafka Streams, Kafka's tools, and Kafka's own
// answers to the same requests.
package transactions
