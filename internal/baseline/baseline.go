// Package baseline holds a test to what earlier releases offered. A baseline is a sorted
// file with a line for each thing that users may rely on.
package baseline

import (
	"os"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/want"
)

// Check fails if a line of the file is no longer offered, or a new one is not in it.
// With SLUICE_RECORD=1 it adds the new ones. It never removes any.
func Check(t want.Tester, file string, offered []string) {
	t.Helper()
	text, err := os.ReadFile(file)
	want.Nil(t, err)
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	offered = slices.Compact(slices.Sorted(slices.Values(offered)))

	broken := without(promised, offered)
	want.That(t, len(broken) == 0, "this breaks what %s has promised:\n%s", file, strings.Join(broken, "\n"))
	if os.Getenv("SLUICE_RECORD") == "1" {
		want.Nil(t, os.WriteFile(file, []byte(strings.Join(offered, "\n")+"\n"), 0o644))
		return
	}
	added := without(offered, promised)
	want.That(t, len(added) == 0, "to promise these for good, run this test with SLUICE_RECORD=1:\n%s", strings.Join(added, "\n"))
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}
