package txn

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/minibroker/internal/coordinator/machine"
)

// Describe returns the state of one ID.
func (t *Table) Describe(id string) (described kmsg.DescribeTransactionsResponseTransactionState, err error) {
	e := t.entries[id]
	if e == nil {
		return described, wire.TransactionalIDNotFound
	}
	described.State, described.TimeoutMillis, described.StartTimestamp = e.state.String(), int32(e.timeout.Milliseconds()), e.started
	described.ProducerID, described.ProducerEpoch = e.producer.ID, e.producer.Epoch
	for _, topic := range e.topics() {
		described.Topics = append(described.Topics, kmsg.DescribeTransactionsResponseTransactionStateTopic(topic))
	}
	return described, nil
}

// A Filter chooses the IDs to list.
type Filter struct {
	UnknownStates []string // those that the request names, and no ID can be in

	request *kmsg.ListTransactionsRequest
	pattern *regexp.Regexp // nil for any ID
}

// ParseFilter checks a request, which it keeps.
func ParseFilter(req *kmsg.ListTransactionsRequest) (*Filter, error) {
	f := &Filter{request: req}
	if p := req.TransactionalIDPattern; p != nil && *p != "" {
		var err error
		if f.pattern, err = regexp.Compile(*p); err != nil {
			return nil, fmt.Errorf("%w: %w", wire.InvalidRegularExpression, err)
		}
		f.pattern.Longest()
	}
	known := kmsg.TransactionStateStrings()
	f.UnknownStates = slices.Compact(slices.Sorted(slices.Values(req.StateFilters)))
	f.UnknownStates = slices.DeleteFunc(f.UnknownStates, func(name string) bool { return slices.Contains(known, name) })
	return f, nil
}

func (f *Filter) passes(id string, e *entry, now int64) bool {
	req := f.request
	return (len(req.ProducerIDFilters) == 0 || slices.Contains(req.ProducerIDFilters, e.producer.ID)) &&
		(len(req.StateFilters) == 0 || slices.Contains(req.StateFilters, e.state.String())) &&
		(req.DurationFilterMillis < 0 || now-e.started > req.DurationFilterMillis) &&
		(f.pattern == nil || f.pattern.FindString(id) == id)
}

// List returns the IDs that pass a filter.
func (t *Table) List(step *machine.Step, f *Filter) (listed []kmsg.ListTransactionsResponseTransactionState) {
	for _, id := range t.ids() {
		if e := t.entries[id]; f.passes(id, e, step.Now.UnixMilli()) {
			listed = append(listed, kmsg.ListTransactionsResponseTransactionState{TransactionalID: id, ProducerID: e.producer.ID, TransactionState: e.state.String()})
		}
	}
	return listed
}
