package wire

import (
	"fmt"
	"strconv"
)

// A Code is a Kafka error code. As an error, it matches itself with errors.Is.
type Code int16

// Error returns the name that Kafka's documentation uses for the code.
func (c Code) Error() string {
	if name, ok := codeNames[c]; ok {
		return name
	}
	return "Kafka error " + strconv.Itoa(int(c))
}

// ErrorFor turns a response's code and optional message into an error, or into
// nil if the code reports success.
func ErrorFor(code int16, message *string) error {
	switch {
	case Code(code) == None:
		return nil
	case message == nil || *message == "":
		return Code(code)
	default:
		return fmt.Errorf("%w: %s", Code(code), *message)
	}
}

// StaleRoute reports whether the code means that the client's metadata and the
// broker's disagree about a partition, so that the request is worth repeating
// after a refresh.
func StaleRoute(c Code) bool {
	switch c {
	case UnknownTopicOrPartition, UnknownTopicID, InconsistentTopicID,
		LeaderNotAvailable, NotLeaderOrFollower, ReplicaNotAvailable,
		FencedLeaderEpoch, UnknownLeaderEpoch,
		KafkaStorageError, ListenerNotFound, NetworkException:
		return true
	default:
		return false
	}
}
