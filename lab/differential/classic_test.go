package differential

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/wire"
)

// longMillis is a timeout that no run reaches.
const longMillis = 1_800_000

// A classicGroup goes from one stable generation to the next. Requests that wait for each
// other are sent in an order that leaves a broker no choice.
type classicGroup struct {
	*sequence
	id           string
	protocolType string
	protocol     string
	generation   int32
	members      []*classicMember // the leader comes first
	instances    int
}

type classicMember struct {
	id        string
	instance  *string
	protocols []kmsg.JoinGroupRequestProtocol
}

func rebalanceClassic(s *sequence) {
	s.name("a", "b")
	s.create(s.topics[0], 2)
	s.create(s.topics[1], 1)
	g := &classicGroup{sequence: s, id: s.prefix + "group", protocolType: mostly(s, "consumer", "connect")}
	for range 10 {
		if len(g.members) == 0 {
			g.arrive()
		} else {
			s.moves(1, g.arrive, g.arrive, g.depart, g.depart, g.resubscribe, g.restart)
		}
		g.probe(4)
	}
	s.cleanUp()
}

func (g *classicGroup) anyone() identity {
	if len(g.members) == 0 {
		return identity{group: g.id, epoch: -1}
	}
	m := pick(g.sequence, g.members...)
	return identity{g.id, m.id, m.instance, g.generation}
}

// probe makes requests that are answered at once.
func (g *classicGroup) probe(count int) {
	general := func() { g.probeGroup(g.anyone()) }
	g.moves(count, general, general, general, general, general, g.heartbeat, g.heartbeat, g.badJoin, g.badSync, g.badLeave, func() { g.deleteGroups(g.id) })
}

func (g *classicGroup) heartbeat() {
	who := g.distort(g.anyone())
	g.do(&kmsg.HeartbeatRequest{Version: g.version(kmsg.Heartbeat), Group: who.group, MemberID: who.member, InstanceID: who.instance, Generation: who.epoch})
}

// offer has every member rank protocols alike, since Kafka breaks a tied vote by hash.
func (g *classicGroup) offer() (protocols []kmsg.JoinGroupRequestProtocol) {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{pick(g.sequence, g.topics...).name}, UserData: fmt.Append(nil, len(g.history))}
	for _, name := range pick(g.sequence, []string{"range"}, []string{"sticky", "range"}, []string{"sticky", "range", "other"}) {
		protocols = append(protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: subscription.AppendTo(nil)})
	}
	return protocols
}

func (g *classicGroup) joinRequest(m *classicMember) *kmsg.JoinGroupRequest {
	const knowsInstances = 5
	versions := g.versions[kmsg.JoinGroup]
	if m.instance != nil {
		versions.lowest = knowsInstances
	}
	return &kmsg.JoinGroupRequest{
		Version: g.within(versions), Group: g.id, MemberID: m.id, InstanceID: m.instance,
		SessionTimeoutMillis: longMillis, RebalanceTimeoutMillis: longMillis, ProtocolType: g.protocolType, Protocols: m.protocols,
	}
}

func (g *classicGroup) badJoin() {
	req := g.joinRequest(&classicMember{id: pick(g.sequence, "", g.anyone().member), protocols: g.offer()})
	g.moves(1,
		func() { req.Group = "" },
		func() { req.MemberID = "stranger" },
		func() { req.SessionTimeoutMillis = pick[int32](g.sequence, 5999, longMillis+1) },
		func() { req.Protocols = nil },
		func() { req.ProtocolType = "" },
	)
	g.do(req)
	g.awaitGroup(g.id)
}

func (g *classicGroup) syncRequest(who identity) *kmsg.SyncGroupRequest {
	return &kmsg.SyncGroupRequest{
		Version: g.version(kmsg.SyncGroup), Group: who.group, MemberID: who.member, InstanceID: who.instance, Generation: who.epoch,
		ProtocolType: &g.protocolType, Protocol: &g.protocol,
	}
}

func (g *classicGroup) badSync() {
	req := g.syncRequest(g.anyone())
	g.moves(1,
		func() { req.Group = pick(g.sequence, "", g.prefix+"none") },
		func() { req.MemberID = "stranger" },
		func() { req.Generation++ },
		func() { req.Version, req.Protocol = 5, pick(g.sequence, nil, new("unheard of")) },
	)
	g.do(req)
}

func (g *classicGroup) badLeave() {
	who := g.distort(g.anyone())
	g.do(&kmsg.LeaveGroupRequest{
		Version: g.version(kmsg.LeaveGroup), Group: who.group, MemberID: "stranger",
		Members: mostly(g.sequence, []kmsg.LeaveGroupRequestMember{{MemberID: "stranger", InstanceID: who.instance}}, nil),
	})
}

func (g *classicGroup) arrive() {
	const needsInvitation = 4
	m := &classicMember{protocols: g.offer()}
	if g.oneIn(3) {
		m.instance = new(fmt.Sprint("instance-", g.instances))
		g.instances++
	}
	req := g.joinRequest(m)
	if req.Version >= needsInvitation && m.instance == nil {
		m.id = ask[*kmsg.JoinGroupResponse](g.sequence, req).MemberID
		req.MemberID = m.id
	}
	joined := g.park(req)
	if len(g.members) > 0 {
		g.awaitRebalance(g.id)
		g.do(&kmsg.DescribeGroupsRequest{Groups: []string{g.id}}) // which gives the newcomer its alias
		g.probe(3)
	}
	g.members = append(g.members, m)
	g.rebalance(map[*classicMember]func() kmsg.Response{m: joined})
}

// depart keeps the leader while there is a choice of successors, which Kafka makes by hash.
func (g *classicGroup) depart() {
	i := g.IntN(len(g.members))
	if len(g.members) > 2 {
		i = max(i, 1)
	}
	m := g.members[i]
	leaving := kmsg.LeaveGroupRequestMember{MemberID: m.id, InstanceID: m.instance}
	if m.instance != nil && g.oneIn(2) {
		leaving.MemberID = ""
	}
	g.do(&kmsg.LeaveGroupRequest{Version: g.version(kmsg.LeaveGroup), Group: g.id, MemberID: m.id, Members: []kmsg.LeaveGroupRequestMember{leaving}})
	if g.members = slices.Delete(g.members, i, i+1); len(g.members) > 0 {
		g.probe(3)
		g.rebalance(map[*classicMember]func() kmsg.Response{})
	}
}

func (g *classicGroup) resubscribe() {
	m := pick(g.sequence, g.members...)
	m.protocols = g.offer()
	joined := g.park(g.joinRequest(m))
	if len(g.members) > 1 {
		g.awaitRebalance(g.id)
		g.probe(3)
	}
	g.rebalance(map[*classicMember]func() kmsg.Response{m: joined})
}

// restart has a member join again without a rebalance.
func (g *classicGroup) restart() {
	m := pick(g.sequence, g.members...)
	before := identity{g.id, m.id, m.instance, g.generation}
	if m.instance != nil {
		m.id = ""
	} else if m == g.members[0] {
		return
	}
	m.id = ask[*kmsg.JoinGroupResponse](g.sequence, g.joinRequest(m)).MemberID
	g.do(g.syncRequest(before))
	g.do(g.syncRequest(identity{g.id, m.id, m.instance, g.generation}))
}

// rebalance has those join who have not yet, and then all sync.
func (g *classicGroup) rebalance(joins map[*classicMember]func() kmsg.Response) {
	for _, m := range g.members {
		if joins[m] == nil {
			joins[m] = g.park(g.joinRequest(m))
		}
	}
	var plan []kmsg.SyncGroupRequestGroupAssignment
	for _, m := range g.members {
		resp := joins[m]().(*kmsg.JoinGroupResponse)
		g.must(wire.ErrorFor(resp.ErrorCode, nil))
		m.id, g.generation, g.protocol = resp.MemberID, resp.Generation, *resp.Protocol
		plan = append(plan, kmsg.SyncGroupRequestGroupAssignment{MemberID: mostly(g.sequence, m.id, "stranger"), MemberAssignment: g.bytes()})
	}
	g.awaitGroup(g.id)
	g.probe(2)
	var syncs []func() kmsg.Response
	for i, m := range slices.Backward(g.members) {
		req := g.syncRequest(identity{g.id, m.id, m.instance, g.generation})
		if i == 0 {
			req.GroupAssignment = plan
		}
		syncs = append(syncs, g.park(req))
	}
	for _, synced := range syncs {
		synced()
	}
}
