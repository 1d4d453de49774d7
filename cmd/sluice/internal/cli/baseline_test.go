package cli

import (
	"fmt"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/baseline"
)

func TestCommandsAndFlagsKeepTheirPromises(t *testing.T) {
	baseline.Check(t, "testdata/flags.txt", offeredBy(new(app).root()))
}

func offeredBy(cmd *cobra.Command) []string {
	path := cmd.CommandPath()
	lines := []string{path}
	for _, alias := range cmd.Aliases {
		lines = append(lines, path+" is also "+alias)
	}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if lines = append(lines, fmt.Sprintf("%s --%s, by default %q", path, f.Name, f.DefValue)); f.Shorthand != "" {
			lines = append(lines, fmt.Sprintf("%s --%s is also -%s", path, f.Name, f.Shorthand))
		}
	})
	for _, member := range cmd.Commands() {
		lines = append(lines, offeredBy(member)...)
	}
	return lines
}
