// Package chaos puts all of Sluice through seeded schedules of faults on three nodes of
// the minibroker. Package suite has the same workload on Apache Kafka.
package chaos
