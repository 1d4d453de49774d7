// Package assignors defines how a consumer group's leader shares partitions among
// the members, and has Kafka's four ways of doing so.
package assignors

import (
	"context"

	"github.com/sluice/sluice/client"
)

// An Assignor plans for a group under the classic protocol. A consumer calls its
// functions one at a time. An error or a panic in one is reported by the consumer,
// which then joins again. Those in this package keep no state, so consumers can share them.
type Assignor struct {
	// Name is how members agree on an assignor. One name must mean one encoding of
	// user data, in every client.
	Name string

	// Cooperative lets members go on reading the partitions that they keep while
	// the group rebalances (KIP-429). Assign still returns the final plan: the
	// consumer holds back a partition that moves until its owner has given it up.
	Cooperative bool

	// UserData, which may be nil, returns what a member sends with each join. Its
	// Owned and Generation are those of its last assignment, even if it has since
	// given those partitions up.
	UserData func(context.Context, Member) ([]byte, error)

	// Assign runs on the leader, and must not change the group. The consumer
	// refuses a plan unless it gives each partition to exactly one member that
	// subscribes to its topic.
	Assign func(context.Context, Group) (Plan, error)
}

// A Member is one consumer of a group.
type Member struct {
	ID         string
	InstanceID string   // set for a static member
	Rack       string   // empty without one
	Topics     []string // sorted

	// Owned is what the member says that it holds, and Generation is when it was
	// given that, or -1. A member that was away may claim what is now another's.
	Owned      []client.TopicPartition
	Generation int32

	// UserData is what the member's [Assignor.UserData] returned.
	UserData []byte
}

// A Group is what there is to plan for.
type Group struct {
	Members []Member // sorted by ID

	// Partitions counts those of each topic that exists and has a subscriber.
	Partitions map[string]int32

	// Racks lists where each partition has replicas. It is nil unless a member has a rack.
	Racks map[client.TopicPartition][]string
}

// A Plan lists the partitions of each member, by its ID. It may leave out a
// member that gets none.
type Plan map[string][]client.TopicPartition
