package wire

// The replica IDs with which someone who is not a broker asks for offsets.
const (
	// ConsumerReplica is answered by the leader, with what consumers can read.
	ConsumerReplica int32 = -1
	// DebuggingReplica is answered by any replica, from its whole log.
	DebuggingReplica int32 = -2
)
