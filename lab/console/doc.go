// Package console tests the built command's web console in Chromium, on the minibroker
// and on Apache Kafka.
package console
