package consumer

import (
	"time"

	"github.com/sluice/sluice/minibroker/internal/coordinator/machine"
)

// reconcile moves a member towards its target as far as is safe, and reports
// whether its assignment changed. What it owns is nil if it did not say.
//
// A member takes the target's epoch only once it has let go of all else, so a
// commit in the present epoch is never for a partition that has moved on.
func (g *Group) reconcile(now time.Time, m *member, owned map[Partition]bool) (changed bool) {
	if len(m.revoking) > 0 && m.stillRevoking(owned) {
		return false
	}
	settled := g.isSettled(m)
	g.finishRevoking(m)
	for p, since := range m.assigned {
		if !m.target[p] {
			m.revoking[p], changed = since, true
			delete(m.assigned, p)
		}
	}
	if changed && m.stillRevoking(owned) {
		m.revokeBy = now.Add(m.rebalance)
		m.enter(m.epoch)
		return true
	}
	g.finishRevoking(m)
	if !settled {
		m.enter(g.planned)
	}
	for p := range m.target {
		if g.owners[p] == nil {
			g.owners[p], m.assigned[p], changed = m, m.epoch, true
		}
	}
	return changed
}

// revokeUnread takes away the topics that a member has stopped reading. These need not
// wait until it has let go of what it was asked for earlier.
func (m *member) revokeUnread(topics machine.Topics) (changed bool) {
	for p, since := range m.assigned {
		if t := topics.TopicByID(p.Topic); t == nil || !m.reads(t.Name) {
			m.revoking[p], changed = since, true
			delete(m.assigned, p)
		}
	}
	return changed
}

// enter may name the present epoch: as in Kafka, any step of reconciling ends the use of the previous one.
func (m *member) enter(epoch int32) { m.previousEpoch, m.epoch = m.epoch, epoch }

func (m *member) stillRevoking(owned map[Partition]bool) bool {
	for p := range m.revoking {
		if owned[p] {
			return true
		}
	}
	return owned == nil
}

func (g *Group) finishRevoking(m *member) {
	g.release(m.revoking)
	clear(m.revoking)
	m.revokeBy = time.Time{}
}

func (g *Group) release(partitions map[Partition]int32) {
	for p := range partitions {
		delete(g.owners, p)
	}
}

func (m *member) hasAll(partitions map[Partition]bool) bool {
	for p := range partitions {
		if _, has := m.assigned[p]; !has {
			return false
		}
	}
	return true
}

func (g *Group) isSettled(m *member) bool {
	return m.epoch == g.planned && len(m.revoking) == 0 && m.hasAll(m.target)
}
