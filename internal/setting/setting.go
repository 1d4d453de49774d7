// Package setting fills config structs from Java property names, and checks
// their fields.
package setting

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// ErrInvalid is matched by every error of this package.
var ErrInvalid = errors.New("invalid configuration")

// A Reader sets fields from properties and keeps the first error. A property
// that is absent leaves its field alone.
//
// A zero field means "the default", so an explicit 0 becomes the least value
// that does not: one byte, or one nanosecond.
type Reader struct {
	Lookup func(key string) (string, bool)
	Err    error
}

// Text reads any text.
func (r *Reader) Text(key string, field *string) {
	if text, ok := r.Lookup(key); ok {
		*field = text
	}
}

// List reads items separated by commas.
func (r *Reader) List(key string, field *[]string) {
	if text, ok := r.Lookup(key); ok {
		*field = strings.FieldsFunc(text, func(c rune) bool { return c == ',' || c == ' ' || c == '\t' })
	}
}

// Int reads a size or a count.
func (r *Reader) Int(key string, field *int) {
	if n, ok := r.number(key, math.MaxInt); ok {
		*field = max(int(n), 1)
	}
}

// Millis reads a duration in milliseconds.
func (r *Reader) Millis(key string, field *time.Duration) {
	if n, ok := r.number(key, math.MaxInt64); ok {
		const forever = 100 * 365 * 24 * time.Hour // leaves room to add to
		*field = max(time.Duration(min(n, forever.Milliseconds()))*time.Millisecond, time.Nanosecond)
	}
}

// Bool reads a boolean.
func (r *Reader) Bool(key string, field *bool) {
	Choice(r, key, field, map[string]bool{"true": true, "false": false})
}

// Not reads a boolean into a field of the opposite sense.
func (r *Reader) Not(key string, field *bool) {
	Choice(r, key, field, map[string]bool{"true": false, "false": true})
}

// Choice reads one of a set of words, in any letter case.
func Choice[T any](r *Reader, key string, field *T, choices map[string]T) {
	text, ok := r.Lookup(key)
	if !ok {
		return
	}
	if choice, known := choices[strings.ToLower(text)]; known {
		*field = choice
		return
	}
	r.fail(key, text, "one of "+strings.Join(slices.Sorted(maps.Keys(choices)), ", "))
}

func (r *Reader) number(key string, limit int64) (int64, bool) {
	text, ok := r.Lookup(key)
	if !ok {
		return 0, false
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 || n > limit {
		r.fail(key, text, "a whole number, zero or more")
		return 0, false
	}
	return n, true
}

func (r *Reader) fail(key, text, want string) {
	if r.Err == nil {
		r.Err = fmt.Errorf("%w: %s is %q, and must be %s", ErrInvalid, key, Quotable(text), want)
	}
}

// Quotable cuts a value for an error. Where a line break was lost, the next property
// is part of it, and that may be a secret.
func Quotable(value string) string {
	if before, _, more := strings.Cut(value, "="); more {
		return before + "=…"
	}
	return value
}
