package consumer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/client"
)

// work sees a serial's records through: it finishes them, gives them back to be read
// again, or returns the error that stops the run.
func (s *serial[K, V]) work(records []client.Received[K, V]) error {
	state := s.setbackOf(records)
	for term := s.renewTerm(); !state.final; {
		permit := s.run.judge.allow()
		pause := s.run.judge.cooling()
		if permit != nil {
			if s.cfg.Commit.kind != beforeWork && !s.reader.Intact() {
				permit(errNoVerdict) // the term is too new to know of the loss
				s.giveBack()
				return nil
			}
			err := s.call(term, records)
			if err == nil {
				permit(nil)
				s.finish(records)
				return nil
			}
			if term.Err() != nil || !s.reader.Intact() && (errors.Is(err, ErrLost) || errors.Is(err, ErrFenced)) {
				permit(errNoVerdict)
				s.giveBack()
				return nil //nolint:nilerr // a call that was cut short is no failure
			}
			pause = s.run.judge.failed(&state, permit, err)
			s.noteSetback(records, state)
		}
		if !state.final && (!s.rest(term, pause) || !s.reader.Intact()) {
			s.giveBack()
			return nil
		}
	}
	return s.giveUp(records, state)
}

func (s *serial[K, V]) call(ctx context.Context, records []client.Received[K, V]) (err error) {
	defer s.run.rescue(&err)
	return s.handle(ctx, records)
}

// rest waits without costing the member its place. It reports false if the records
// that are out should not wait any longer.
func (s *serial[K, V]) rest(term *term, pause time.Duration) bool {
	defer s.gate.excuse()()
	timer := time.NewTimer(pause)
	defer timer.Stop()
	for changed := s.gate.changed.Next(); !s.gate.pressing(); changed = s.gate.changed.Next() {
		select {
		case <-changed:
		case <-timer.C:
			return s.run.stop.Err() == nil
		case <-term.Done():
			return false
		case <-s.run.stop.Done():
			return false
		}
	}
	return false
}

func (s *serial[K, V]) finish(records []client.Received[K, V]) {
	s.reader.Finish()
	s.suspects = max(s.suspects-len(records), 0)
	s.forgetSetback(records)
}

// committed reports that the records which are out must not be read again.
func (s *serial[K, V]) committed() bool {
	return s.cfg.Commit.kind == beforeWork || s.run.fate.Load() == stored
}

// giveBack has the records read again, unless they are committed.
func (s *serial[K, V]) giveBack() {
	if !s.committed() {
		s.reader.Unread()
	}
}

// giveUp is for records that will not be tried again as they are.
func (s *serial[K, V]) giveUp(records []client.Received[K, V], state setback) error {
	switch committed := s.committed(); {
	case s.limit == 1 && s.run.fate.Load() == rewound:
		// Neither a letter nor Skip could pass the record now. Its turn is when it comes again.
		s.rewound = true
		s.giveBack()
		return nil
	case s.run.mailbox == nil:
		return s.stopAt(records, state.err)
	case s.limit > 1 && !committed:
		s.forgetSetback(records)
		s.suspects = len(records)
		s.giveBack()
		return nil
	case !s.reader.Intact() && !committed:
		s.giveBack() // a letter now could not finish the record
		return nil
	}
	term := s.renewTerm()
	for i := range records {
		if err := s.post(term, &records[i].Raw, state); err != nil && term.Err() != nil {
			s.giveBack()
			return nil //nolint:nilerr // the record comes again
		} else if err != nil {
			return s.stopAt(records[i:], err)
		}
	}
	if s.finish(records); s.rewound {
		// Or the next CommitWith to fail would bring the record back.
		s.rewound = false
		marks, _ := s.session.holdings.marks(finished)
		s.session.committer.logFailure(term, s.session.committer.commit(term, marks))
	}
	return nil
}

func (s *serial[K, V]) post(ctx context.Context, record *client.Record, state setback) error {
	defer s.gate.excuse()()
	return s.run.mailbox.post(ctx, record, state)
}

// stopAt gives the records back, and returns the error that names the first.
func (s *serial[K, V]) stopAt(records []client.Received[K, V], cause error) error {
	first := &records[0].Raw
	if s.limit > 1 {
		s.giveBack()
		return &ReadError{Topic: first.Topic, Partition: first.Partition, Offset: first.Offset, Next: -1, Err: cause}
	}
	offset := first.Offset
	if !s.committed() {
		offset = s.reader.UnreadLast()
	}
	return givenUp(first.TopicPartition(), offset, first, cause)
}

// heads returns the first of the records from each partition. A setback is kept under
// each, since records that are read again may come in another mix.
func heads[K, V any](records []client.Received[K, V]) (places []place) {
	for i := range records {
		tp := records[i].Raw.TopicPartition()
		if i > 0 && tp == records[i-1].Raw.TopicPartition() {
			continue
		}
		if !slices.ContainsFunc(places, func(p place) bool { return p.TopicPartition == tp }) {
			places = append(places, place{tp, records[i].Raw.Offset})
		}
	}
	return places
}

func (s *serial[K, V]) setbackOf(records []client.Received[K, V]) (worst setback) {
	if !s.failing {
		return worst
	}
	s.run.mu.Lock()
	defer s.run.mu.Unlock()
	for _, p := range heads(records) {
		if known := s.run.setbacks[p]; known.attempts > worst.attempts {
			worst = known
		}
	}
	s.failing = len(s.run.setbacks) > 0
	return worst
}

// noteSetback keeps one for each partition at most, so those of records that never
// come again do not pile up.
func (s *serial[K, V]) noteSetback(records []client.Received[K, V], state setback) {
	s.failing = true
	for _, head := range heads(records) {
		s.run.forget(func(p place) bool { return p.TopicPartition == head.TopicPartition && p != head })
		state.offset = head.offset
		s.run.note(head.TopicPartition, state)
	}
}

func (s *serial[K, V]) forgetSetback(records []client.Received[K, V]) {
	if s.failing {
		for _, head := range heads(records) {
			s.run.clear(head)
		}
	}
}
