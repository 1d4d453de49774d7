package consumer

import (
	"slices"

	"github.com/sluice/sluice/client"
)

// A pool is never inside the gate, since it always has records out. The steward waits
// for its consent instead, and the watchdog for the handlers' calls.

// A handover is one taking of the gate by the steward. The zero value is none.
type handover struct {
	serial  uint64
	leaving []client.TopicPartition // sorted
	all     bool                    // a listener is going to run, and no record may be out
}

func (h handover) covers(tp client.TopicPartition) bool {
	_, leaving := slices.BinarySearchFunc(h.leaving, tp, client.TopicPartition.Compare)
	return leaving || h.all
}

func (g *gate) setPooled(pooled bool) { g.update(func() { g.pooled, g.inside = pooled, false }) }

func (g *gate) handoverWanted() handover {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.wanted {
		return handover{}
	}
	return g.handover
}

// consent says that no handler is in a handover's way, and that none will start.
func (g *gate) consent(h handover) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.consented != h.serial {
		g.consented = h.serial
		g.changed.Notify()
	}
}

func (g *gate) awaitsConsent() bool { return g.pooled && g.consented != g.handover.serial }

// beginCall counts a handler's call. A probe is not answered until the calls from before
// it have ended, which finds one that hangs without any of them reading the clock.
func (g *gate) beginCall() (phase uint32) {
	phase = g.phase.Load()
	g.calls[phase%2].Add(1)
	return phase
}

func (g *gate) endCall(phase uint32) {
	if g.calls[phase%2].Add(-1) == 0 && g.phase.Load() != phase {
		g.changed.Notify()
	}
}
