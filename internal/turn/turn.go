// Package turn has a lock for work that waits for a network or a disk. Unlike a mutex,
// it can be waited for with a context, and lets the clock of testing/synctest run.
package turn

import "context"

// A Lock lets its callers act one at a time, in the order that they came.
type Lock chan struct{}

// New returns a lock that is free.
func New() Lock { return make(Lock, 1) }

// Do calls act in its turn. If ctx ends first, it returns the cause of that.
func (l Lock) Do(ctx context.Context, act func() error) error {
	select {
	case l <- struct{}{}:
		defer l.Unlock()
		return act()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Lock waits for the turn however long that takes.
func (l Lock) Lock() { l <- struct{}{} }

// Unlock passes the turn on.
func (l Lock) Unlock() { <-l }
