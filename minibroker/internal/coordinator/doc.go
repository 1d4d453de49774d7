// Package coordinator runs a state machine for each partition of an internal
// topic that a node leads. It knows nothing of what the machines are for.
//
//	request → shard → machine → records → log → Apply
//	                     └ replies → held until the high watermark passes → Answer
//	                     └ tasks → held likewise → Performer → machine
//
// A shard is one goroutine, and lasts for one term of leadership. It begins by
// reading its partition, while requests wait. When the term ends, every request
// that it still holds is answered NOT_COORDINATOR, and its state is dropped.
//
// Package machine has the contract. Read coordinator.go, then shard.go.
package coordinator
