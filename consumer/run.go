package consumer

import (
	"context"

	"github.com/sluice/sluice/client"
)

// RunOptions configures Run. The zero value handles one record at a time, in order.
type RunOptions struct{}

// Run calls handle for each record, one at a time and in order. A record is
// finished, and so can be committed, when handle has returned nil.
//
// Run returns the first error that Poll would, and nil at the end under StopAtEnd.
// An error from handle comes back in a [ReadError]. That record is not finished,
// and the next Run or Poll begins with it unless the caller uses Skip, or the mode
// is CommitBeforeWork.
func (c *Consumer[K, V]) Run(ctx context.Context, _ RunOptions, handle func(context.Context, *client.Received[K, V]) error) error {
	for record, err := range c.all(ctx) {
		if err != nil {
			return err
		}
		tp, offset := record.Raw.TopicPartition(), record.Raw.Offset
		if err = c.chain.process(ctx, 0, record, handle); err != nil {
			if c.cfg.Commit.kind != beforeWork {
				offset = c.reader.UnreadLast()
			}
			return &ReadError{Topic: tp.Topic, Partition: tp.Partition, Offset: offset, Next: offset + 1, Record: new(record.Raw.Clone()), Err: err}
		}
	}
	return nil
}
