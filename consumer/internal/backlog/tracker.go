package backlog

import "github.com/sluice/sluice/internal/offsets"

// A Ticket stands for one unfinished record.
type Ticket struct {
	Offset int64
	Epoch  int32 // of its batch

	previous, next *Ticket
}

// A Tracker lists a partition's unfinished records. Every other offset that reading
// has passed is finished, those that hold no record included. The zero value is ready.
type Tracker struct {
	first, last *Ticket
	count       int
}

// Open adds a record, which must come after all that are open.
func (t *Tracker) Open(ticket *Ticket) {
	if ticket.previous = t.last; t.last == nil {
		t.first = ticket
	} else {
		t.last.next = ticket
	}
	t.last = ticket
	t.count++
}

// Finish takes out a record that is open.
func (t *Tracker) Finish(ticket *Ticket) {
	if ticket.previous == nil {
		t.first = ticket.next
	} else {
		ticket.previous.next = ticket.next
	}
	if ticket.next == nil {
		t.last = ticket.previous
	} else {
		ticket.next.previous = ticket.previous
	}
	ticket.previous, ticket.next = nil, nil
	t.count--
}

// Len returns how many records are open.
func (t *Tracker) Len() int { return t.count }

// Oldest returns the first open record, or nil. No commit may pass it.
func (t *Tracker) Oldest() *Ticket { return t.first }

// Beyond returns what is finished after the oldest open record, given that reading
// has come to position.
func (t *Tracker) Beyond(position int64) (spans []offsets.Span) {
	for ticket := t.first; ticket != nil && ticket.Offset < position; ticket = ticket.next {
		span := offsets.Span{From: ticket.Offset + 1, To: position}
		if ticket.next != nil {
			span.To = min(ticket.next.Offset, position)
		}
		if span.From < span.To {
			spans = append(spans, span)
		}
	}
	return spans
}
