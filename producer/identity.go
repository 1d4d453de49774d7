package producer

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/cluster"
)

// identity is the sender's producer ID, from which partitions start their
// sequences.
type identity struct {
	label    label
	known    bool
	fetching bool
	failures int
	trouble  error
}

// ensureID reports whether p can label its next batch, and asks for an ID if
// that is what it lacks.
func (s *sender) ensureID(p *partition) bool {
	if s.coordinator != nil {
		return s.ensureEnlisted(p)
	}
	seq, id := &p.sequencer, &s.identity
	if retry := seq.pending(); !s.cfg.idempotent() || !seq.needsID() || retry != nil && retry.labeled {
		return true
	}
	if seq.hasID && seq.next.producerID == id.label.producerID {
		id.known = false // this partition has used up its epochs
	}
	if id.known && seq.inFlight == 0 {
		seq.adopt(id.label)
		return true
	}
	if !id.known && !id.fetching {
		id.fetching = true
		s.workers++
		failures := id.failures
		s.goroutines.Go(func() { s.events <- s.fetchID(failures) })
	}
	return false
}

func (s *sender) fetchID(failures int) idFetched {
	if failures > 0 {
		cluster.Sleep(s.ctx, s.cluster.Backoff.After(failures))
	}
	reply, err := s.cluster.Any(s.ctx, kmsg.NewPtrInitProducerIDRequest())
	if err != nil {
		return idFetched{err: err}
	}
	resp := reply.Response.(*kmsg.InitProducerIDResponse)
	return idFetched{label{producerID: resp.ProducerID, epoch: resp.ProducerEpoch}, reply.Err(resp.ErrorCode, nil)}
}

type idFetched struct {
	label label
	err   error
}

func (e idFetched) handle(s *sender, _ time.Time) {
	s.workers--
	if e.err == nil {
		s.identity = identity{label: e.label, known: true}
		return
	}
	id := &s.identity
	id.fetching, id.failures, id.trouble = false, id.failures+1, fmt.Errorf("get a producer ID: %w", e.err)
	if cluster.Retriable(e.err) || s.ctx.Err() != nil {
		return
	}
	for _, p := range s.active {
		if p.sequencer.needsID() {
			s.failAll(p, id.trouble)
		}
	}
}
