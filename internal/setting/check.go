package setting

import (
	"fmt"
	"time"
)

// A Check validates one config struct and keeps the first error.
type Check struct {
	Struct string // such as "producer.Config"
	Err    error
}

// That records an error about a field unless ok.
func (c *Check) That(ok bool, field, format string, args ...any) {
	if !ok && c.Err == nil {
		c.Err = fmt.Errorf("%w: %s.%s %s", ErrInvalid, c.Struct, field, fmt.Sprintf(format, args...))
	}
}

// Default replaces a zero with the default, and refuses a negative number.
func Default[N ~int | ~int64](c *Check, field string, value *N, fallback N) {
	c.That(*value >= 0, field, "is %v, and must not be negative", *value)
	if *value == 0 {
		*value = fallback
	}
}

// Breaker completes the fields of a client.Breaker, wherever one is used.
func Breaker(c *Check, field string, failures *int, cooldown *time.Duration) {
	Default(c, field+".Failures", failures, 5)
	Default(c, field+".Cooldown", cooldown, 2*time.Second)
}
