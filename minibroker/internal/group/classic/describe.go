package classic

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// IsEmpty reports whether the group has no members, and expects none.
func (g *Group) IsEmpty() bool { return g.state == empty }

// HasConsumers reports whether its members are consumers, or were.
func (g *Group) HasConsumers() bool { return g.protocolType == consumerType }

// Reads reports whether a member may be subscribed to a topic.
func (g *Group) Reads(topic string) bool {
	if g.subscribed == nil {
		return g.HasConsumers()
	}
	return g.subscribed[topic]
}

// UnusedSince returns when the retention of an offset in a topic began, or zero
// if it has not (KIP-211).
func (g *Group) UnusedSince(topic string, committed time.Time) time.Time {
	switch {
	case g.Reads(topic):
		return time.Time{}
	case g.protocolType == "", g.state == stable && g.subscribed != nil:
		return committed
	case g.state != empty:
		return time.Time{}
	case committed.After(g.since):
		return committed // Kafka would let a tool's reset expire with the older offsets
	}
	return g.since
}

// Listing returns the group's entry in ListGroups.
func (g *Group) Listing() kmsg.ListGroupsResponseGroup {
	return kmsg.ListGroupsResponseGroup{Group: g.id, ProtocolType: g.protocolType, GroupState: string(g.state), GroupType: "classic"}
}

// Describe gives the protocol and its metadata only while they hold.
func (g *Group) Describe() kmsg.DescribeGroupsResponseGroup {
	d := kmsg.NewDescribeGroupsResponseGroup()
	d.Group, d.State, d.ProtocolType = g.id, string(g.state), g.protocolType
	for _, m := range g.members {
		described := kmsg.DescribeGroupsResponseGroupMember{MemberID: m.id, InstanceID: m.instanceID, ClientID: m.client.ID, ClientHost: m.client.Host, MemberAssignment: m.assignment}
		if g.state == stable {
			d.Protocol, described.ProtocolMetadata = g.protocol, m.metadata(g.protocol)
		}
		d.Members = append(d.Members, described)
	}
	return d
}
