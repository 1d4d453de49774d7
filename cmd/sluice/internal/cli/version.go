package cli

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

func (a *app) versionCommand() *cobra.Command {
	cmd := a.command("version", "Print the version", func(context.Context, []string) error {
		_, err := fmt.Fprintln(a.stdout, "sluice", version())
		return err
	})
	cmd.Example = "  sluice version"
	return cmd
}

// version is what the Go toolchain recorded: a tag, or a commit's pseudo-version.
func version() string {
	module := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		module = info.Main.Version
	}
	return fmt.Sprintf("%s %s %s/%s", module, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
