package consumer

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/client"
)

// Commit stores the position after every record that has been handed out, and
// waits until it is stored. From a [Listener], and while Run has several workers,
// it stores only what is finished.
//
// Commits take effect in the order of the calls, and none moves a partition back
// unless a seek came before it. If ctx ends first, the commit may still be made.
// [ErrLost] means that another member may get some of the records again.
func (c *Consumer[K, V]) Commit(ctx context.Context) error {
	marks, lost, err := c.deliveredMarks(ctx)
	if err == nil {
		err = c.session.committer.commit(ctx, marks)
	}
	return commitError(err, lost)
}

// CommitOffsets is Commit for chosen offsets, each of which is the next to read:
// one more than the last record's. It refuses an offset that reading has not come
// to, and passes over one that is behind the last commit.
func (c *Consumer[K, V]) CommitOffsets(ctx context.Context, offsets map[client.TopicPartition]int64) error {
	marks, err := c.chosenMarks(offsets)
	if err == nil {
		err = c.session.committer.commit(ctx, marks)
	}
	return commitError(err, false)
}

// A CommitCallback hears how a commit went. Callbacks run in order, on the goroutine
// that commits, so a slow one holds up later commits. Pass ctx to any call that it
// makes on the consumer: one that would wait for the callback then fails instead.
type CommitCallback func(ctx context.Context, err error)

// CommitAsync is Commit without the wait, unless 256 commits are already waiting.
// If it returns nil, done gets the outcome. Without a done, a failure is logged.
func (c *Consumer[K, V]) CommitAsync(ctx context.Context, done CommitCallback) error {
	marks, lost, err := c.deliveredMarks(ctx)
	if err == nil {
		err = c.submit(ctx, marks, lost, done)
	}
	return commitError(err, false)
}

// CommitOffsetsAsync is CommitOffsets in the manner of CommitAsync.
func (c *Consumer[K, V]) CommitOffsetsAsync(ctx context.Context, offsets map[client.TopicPartition]int64, done CommitCallback) error {
	marks, err := c.chosenMarks(offsets)
	if err == nil {
		err = c.submit(ctx, marks, false, done)
	}
	return commitError(err, false)
}

// CommitWith is Commit for an application that stores its work and the checkpoints
// in one transaction, and so does each record's work exactly once. It needs a
// [Config.Store], into which write must put the checkpoints as that store's Commit
// would:
//
//	err := c.CommitWith(ctx, func(ctx context.Context, cps []consumer.Checkpoint) error {
//		return store.Tx(ctx, cps, func(tx *sql.Tx) error { return insert(tx, batch.Records) })
//	})
//
// Call it before polling again, unless the mode is manual. After any error the
// consumer goes back to what the store holds, so drop the work and poll: records
// whose work was not stored come again, to this member or another. If some of them
// are already lost, it returns [ErrLost] without calling write. So it does from a
// [Listener] if some are unfinished, as they can be on Close.
func (c *Consumer[K, V]) CommitWith(ctx context.Context, write func(context.Context, []Checkpoint) error) error {
	switch {
	case c.cfg.Store == nil || c.cfg.Commit.kind == beforeWork:
		return fmt.Errorf("%w: CommitWith needs a Store, and a mode other than CommitBeforeWork", client.ErrConfig)
	case c.parallel():
		return fmt.Errorf("%w: CommitWith needs RunBatches, or a Run with one worker", client.ErrConfig)
	case c.session.calledFrom(ctx) == fromCommit:
		return commitError(errInCommit, false)
	default:
		defer c.gathering.Store(false)
		err := c.session.committer.commitWith(ctx, c.forfeits.Load(), write)
		c.running.Load().decide(ctx, err)
		return commitError(err, false)
	}
}

func (c *Consumer[K, V]) parallel() bool {
	r := c.running.Load()
	return r != nil && r.parallel
}

func (c *Consumer[K, V]) deliveredMarks(ctx context.Context) (_ []mark, lost bool, err error) {
	if c.session == nil {
		return nil, false, errNoGroup
	}
	c.session.start()
	if c.session.calledFrom(ctx) == fromListener || c.parallel() {
		marks, _ := c.session.holdings.marks(finished)
		return marks, false, nil
	}
	marks, forfeits := c.session.holdings.marks(delivered)
	defer c.gathering.Store(false)
	return marks, forfeits != c.forfeits.Load(), nil
}

func (c *Consumer[K, V]) chosenMarks(offsets map[client.TopicPartition]int64) ([]mark, error) {
	if c.session == nil {
		return nil, errNoGroup
	}
	c.session.start()
	return c.session.holdings.chosen(offsets)
}

func (c *Consumer[K, V]) submit(ctx context.Context, marks []mark, lost bool, done CommitCallback) error {
	if done == nil {
		done = c.session.committer.logFailure
	}
	return c.session.committer.submit(ctx, commitRequest{marks, func(ctx context.Context, err error) { done(ctx, commitError(err, lost)) }, ctx})
}

func commitError(err error, lost bool) error {
	if err == nil && lost {
		err = ErrLost
	}
	if err == nil {
		return nil
	}
	return fmt.Errorf("commit: %w", err)
}

// batchLimit returns how many records may be handed out before the next commit.
func (c *Consumer[K, V]) batchLimit() int {
	if c.cfg.Commit.kind == everyRecords {
		return c.cfg.Commit.records
	}
	return c.cfg.MaxPollRecords
}

// commitBehind commits finished records, if the mode asks for that before more
// are handed out.
func (c *Consumer[K, V]) commitBehind(ctx context.Context, batchEnded bool) error {
	if c.uncommitted < c.batchLimit() && (c.cfg.Commit.kind != eachBatch || !batchEnded && c.reader.Advance()) {
		return nil
	}
	marks, _ := c.session.holdings.marks(finished)
	err := c.session.committer.commit(ctx, marks)
	if err != nil && (ctx.Err() != nil || !errors.Is(err, ErrLost) && !errors.Is(err, ErrFenced)) {
		return c.autoCommitError(ctx, err)
	}
	c.uncommitted = 0
	return nil
}

// commitAhead commits records before they are handed out. If that fails they are
// taken back.
func (c *Consumer[K, V]) commitAhead(ctx context.Context) (ok bool, err error) {
	if err = c.Commit(ctx); err == nil {
		return true, nil
	}
	if c.reader.Unread(); errors.Is(err, ErrLost) || errors.Is(err, ErrFenced) {
		return false, nil
	}
	return false, c.autoCommitError(ctx, errors.Unwrap(err))
}

func (c *Consumer[K, V]) autoCommitError(ctx context.Context, err error) error {
	if ctx.Err() != nil || errors.Is(err, client.ErrClosed) {
		return err
	}
	return &GroupError{Group: c.cfg.Group, Err: commitError(err, false)}
}
