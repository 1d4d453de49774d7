package client

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Settings holds properties under the Java client's names. Each config's Apply
// method takes those that it knows, and [Settings.Unused] lists the rest. It is
// not safe for concurrent use.
type Settings struct {
	values map[string]string
	unused map[string]string
}

// NewSettings copies properties.
func NewSettings(properties map[string]string) *Settings {
	return &Settings{values: maps.Clone(properties), unused: maps.Clone(properties)}
}

// Lookup returns a property's value without surrounding space, and marks the
// property as used.
func (s *Settings) Lookup(key string) (value string, ok bool) {
	value, ok = s.values[key]
	delete(s.unused, key)
	return strings.TrimSpace(value), ok
}

// Format prints only the keys, since a value may be a secret.
func (s Settings) Format(f fmt.State, _ rune) {
	_, _ = fmt.Fprint(f, slices.Sorted(maps.Keys(s.values)))
}

// Unused returns, sorted, the keys that nobody has looked up.
func (s *Settings) Unused() []string {
	return slices.Sorted(maps.Keys(s.unused))
}
