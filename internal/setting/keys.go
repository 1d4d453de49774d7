package setting

import (
	"slices"
	"strings"
)

// maxTypos is how far a key may be from the one that was meant.
const maxTypos = 2

// IsSecurity reports a key whose neglect could weaken a connection.
func IsSecurity(key string) bool {
	return slices.ContainsFunc([]string{"security.", "ssl.", "sasl.", "enable.ssl.", "enable.sasl.", "config.providers"},
		func(prefix string) bool { return strings.HasPrefix(strings.ToLower(key), prefix) })
}

// Nearest returns the known key that key is most likely a slip for, or "". Letter case
// and the kind of separator do not count as slips.
func Nearest(key string, known []string) (nearest string) {
	plain := strings.NewReplacer("_", ".", "-", ".").Replace(strings.ToLower(key))
	least := min(maxTypos, len(key)/3) + 1
	for _, candidate := range known {
		if len(plain) > len(candidate)+maxTypos || candidate == key {
			continue
		}
		if d := distance(plain, strings.ToLower(candidate)); d < least {
			nearest, least = candidate, d
		}
	}
	return nearest
}

// distance counts the bytes to insert, delete or replace.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
