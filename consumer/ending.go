package consumer

import (
	"context"
	"errors"
	"io"
)

// An ending is the error of a call whose context has ended, with a cause that could
// pass for the consumer's news: another consumer's error in the same errgroup, say, or
// a worker's. Whoever took it so would poll again for ever, skip a good record, or
// believe that everything has been read.
type ending struct {
	err  error // has the cause
	kind error // the context's Err
}

// veil returns err as an ending if it needs to be one.
func veil(ctx context.Context, err error) error {
	cause := context.Cause(ctx)
	if err == nil || cause == nil {
		return err
	}
	_, unreadable := errors.AsType[*ReadError](cause)
	_, trouble := errors.AsType[*GroupError](cause)
	// A cause that cannot be compared does not even match itself, and may be in any error.
	unrelated := errors.Is(cause, cause) && !errors.Is(err, cause)
	if unrelated || !unreadable && !trouble && !errors.Is(cause, io.EOF) {
		return err
	}
	return &ending{err, ctx.Err()}
}

func (e *ending) Error() string { return e.err.Error() }

func (e *ending) Is(target error) bool {
	return target == e.kind || target != io.EOF && errors.Is(e.err, target)
}

func (e *ending) As(target any) bool {
	switch target.(type) {
	case **ReadError, **GroupError:
		return false
	default:
		return errors.As(e.err, target)
	}
}

// news returns err as a *ReadError or a *GroupError, if it is one itself. One that it
// only wraps has come from the application's code, and is about something else.
func news[E error](err error) (E, bool) {
	e, ok := err.(E) //nolint:errorlint // as said
	return e, ok
}
