// Package txn is the state of the transactional IDs in one partition of
// __transaction_state. It is a machine.Machine, with no clock, lock or disk.
//
//	      Add            End                    Marked
//	Empty ───→ Ongoing ──────→ PrepareCommit ─────────→ CompleteCommit
//	              │                                       Add begins the next
//	              └──────────→ PrepareAbort ──────────→ CompleteAbort
//	         End, Init, or the timeout
//
// Each arrow is a record that holds the ID's whole state, and nothing changes but
// by a record. A Prepare record is the decision. Once it is replicated, the table's
// owner writes the [Markers]; a new coordinator that finds one has them written
// again, which does no harm to a partition that already has its marker.
//
// The checks are in Kafka's order. Read records.go, table.go, init.go, then end.go.
package txn
