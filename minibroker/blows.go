package minibroker

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/offsets"
	"github.com/sluice/sluice/minibroker/internal/controller"
	"github.com/sluice/sluice/minibroker/internal/txn"
)

// A blow is one kind of fault in a [Chaos]. Whatever it does is undone after it.
type blow struct {
	text   string // NODE and TIME stand for the mishap's
	strike func(*havoc)
}

var blows = []blow{
	{"kill NODE for TIME", func(h *havoc) {
		h.kill(h.node)
		h.wait(h.lasts)
	}},
	{"kill every node for TIME", func(h *havoc) {
		for i := range h.broker.nodes {
			h.kill(1 + (h.node+i)%h.broker.nodes)
		}
		h.wait(h.lasts)
	}},
	{"have NODE lead everything, hold its replication for TIME, and kill it for as long", func(h *havoc) {
		h.lead(func(string) bool { return true }, func(controller.Partition) int32 { return h.node })
		h.awaitWrite()
		h.holdReplication()
		h.wait(h.lasts)
		h.kill(h.node)
		h.wait(h.lasts)
	}},
	{"hold the replication of NODE for TIME", func(h *havoc) {
		h.holdReplication()
		h.wait(h.lasts)
	}},
	{"pause NODE for TIME", func(h *havoc) {
		h.holdReplication()
		h.inject(Fault{Node: h.node, Hold: true})
		h.wait(h.lasts)
	}},
	{"lose every reply of NODE for TIME", func(h *havoc) {
		// Without the first, no connection would get past its handshake.
		h.spare(Fault{Node: h.node, Request: "ApiVersions"})
		h.inject(Fault{Node: h.node, Drop: true, After: true})
		h.wait(h.lasts)
	}},
	{"move every topic's leaders", func(h *havoc) {
		h.rotate(func(topic string) bool { return topic != offsets.Topic && topic != txn.Topic })
	}},
	{"move every group's coordinator", func(h *havoc) {
		h.rotate(func(topic string) bool { return topic == offsets.Topic })
	}},
	{"move every transaction's coordinator", func(h *havoc) {
		h.rotate(func(topic string) bool { return topic == txn.Topic })
	}},
}

// A havoc is a mishap under way. After an error, its methods do nothing.
type havoc struct {
	mishap
	ctx    context.Context
	broker *Broker

	injections []*Injection
	undo       []func() error
	err        error
}

func (h *havoc) do(act func() error) (done bool) {
	if h.err == nil {
		h.err = act()
	}
	return h.err == nil
}

func (h *havoc) wait(d time.Duration) {
	h.do(func() error {
		select {
		case <-time.After(d):
		case <-h.ctx.Done():
		}
		return h.ctx.Err()
	})
}

// spare puts a fault in force without counting its hits, and returns nil if it cannot.
func (h *havoc) spare(f Fault) (injection *Injection) {
	if h.do(func() (err error) { injection, err = h.broker.Inject(f); return err }) {
		h.undo = append(h.undo, func() error { injection.Remove(); return nil })
	}
	return injection
}

func (h *havoc) inject(f Fault) (remove func()) {
	injection := h.spare(f)
	if injection == nil {
		return func() {}
	}
	h.injections = append(h.injections, injection)
	return injection.Remove
}

// catch holds requests for a moment, so that what comes next finds some in flight.
func (h *havoc) catch(f Fault) (release func()) {
	f.Hold = true
	release = h.inject(f)
	h.wait(h.calm / 5)
	return release
}

// awaitWrite gives producers a while to find the node. They may still be backing off from
// the last blow, and would sit this one out.
func (h *havoc) awaitWrite() {
	const paces = 10
	if write := h.spare(Fault{Request: "Produce", Node: h.node, Times: 1, After: true}); write != nil {
		ctx, cancel := context.WithTimeout(h.ctx, paces*h.pace)
		defer cancel()
		_ = write.AwaitHits(ctx, 1) // there may be no producer
		write.Remove()
	}
}

// kill ends a node that has done requests, and not yet answered them.
func (h *havoc) kill(node int32) {
	defer h.catch(Fault{Node: node, After: true})()
	if h.do(func() error { return h.broker.Kill(node) }) {
		h.undo = append(h.undo, func() error { return h.broker.Restart(node) })
	}
}

func (h *havoc) holdReplication() {
	if h.do(func() error { return h.broker.HoldReplication(h.node) }) {
		h.undo = append(h.undo, func() error { return h.broker.ReleaseReplication(h.node) })
	}
}

// rotate passes some topics' partitions to their next replicas, while requests are on
// their way to the last.
func (h *havoc) rotate(moves func(topic string) bool) {
	defer h.catch(Fault{})()
	h.lead(moves, func(p controller.Partition) int32 {
		return p.Replicas[(slices.Index(p.Replicas, p.Leader)+1)%len(p.Replicas)]
	})
}

func (h *havoc) lead(moves func(topic string) bool, leader func(controller.Partition) int32) {
	h.do(func() error {
		return h.broker.inTurn("move leaders", func() error {
			ctrl := h.broker.common.Controller
			topics := ctrl.Image().Topics()
			return ctrl.Update(context.Background(), func(d *controller.Draft) {
				for _, topic := range topics {
					for index, p := range topic.Partitions {
						if moves(topic.Name) {
							_ = d.MoveLeader(topic.Name, int32(index), leader(p)) // without a replica there, it stays
						}
					}
				}
			})
		})
	})
}
