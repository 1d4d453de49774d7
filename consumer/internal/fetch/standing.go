package fetch

import (
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/cluster"
)

// A Standing is what the fetcher knows of why a partition advances or does not.
type Standing struct {
	client.TopicPartition
	Position int64 // the first unfinished offset, or -1
	End      int64 // of the readable log when last heard, or -1
	Unstable int64 // how many offsets an open transaction then kept from being readable
	Open     int   // records in its ledger

	Paused, Held, Leaderless bool

	Fault   *Fault // that it has yet to get past
	Trouble error  // that may pass
}

// Standings describes every partition, in order.
func (f *Fetcher) Standings() []Standing {
	f.mu.Lock()
	defer f.mu.Unlock()
	all := make([]Standing, len(f.ordered))
	for i, c := range f.ordered {
		p := c.progress(c.run.next.Load())
		all[i] = Standing{
			TopicPartition: c.TopicPartition, Position: p.Finished.Offset, End: c.end, Unstable: c.held, Open: c.stretch.ledger.open(),
			Paused: c.paused.Load(), Held: c.stretch.held.Load(), Leaderless: c.leadership.Leader == cluster.NoNode,
			Fault: c.fault, Trouble: c.trouble,
		}
		if fault := c.stretch.reported; c.fault == nil && fault != nil && p.Finished.Offset <= fault.Offset && !p.Done.Has(fault.Offset) {
			all[i].Fault = fault
		}
	}
	return all
}

// Count returns how many partitions there are.
func (f *Fetcher) Count() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.ordered)
}

// Note remembers a fault that the application is being told of, for Standings and Skip.
func (f *Fetcher) Note(fault *Fault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if c := f.cursors[client.TopicPartition{Topic: fault.Topic, Partition: fault.Partition}]; c != nil {
		c.stretch.reported = fault
	}
}
