// Package fetch keeps a consumer's partitions supplied with records.
//
//	planner:  cursor → locate (ListOffsets) → check (KIP-320) → flight ─┐
//	             ↑                                                      │
//	             └───────────── next offset ← accept (CRC) ←────────────┘
//	                                             │ chunks
//	poller:   Deliver ← decode ← screen ← decompress ← Reader
//
// One lock guards every cursor and source, and is never held across I/O or
// user code. The poller takes it once per chunk, not per record: what it shares
// with everyone else is a run, whose position moves by compare-and-swap.
//
// To follow a record, read cursor.go, plan.go, flight.go, accept.go, then
// reader.go. progress.go keeps what commits need to know. For records that are
// handled in parallel, read ledger.go and hold.go.
package fetch
