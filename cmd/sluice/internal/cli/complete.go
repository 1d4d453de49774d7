package cli

import (
	"context"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client/admin"
)

// completionPatience is how long a person will wait after pressing Tab.
const completionPatience = 2 * time.Second

var flagChoices = map[string][]string{
	"format": {"lines", "json"}, "compression": {"none", "gzip", "snappy", "lz4", "zstd"},
	"from": {"earliest", "latest"}, "to": {"earliest", "latest"}, "at": {"earliest", "latest"},
}

// A lister names things in a cluster.
type lister func(context.Context, *admin.Admin) ([]string, error)

func topicNames(ctx context.Context, adm *admin.Admin) (names []string, err error) {
	topics, err := adm.ListTopics(ctx)
	for _, topic := range topics {
		names = append(names, topic.Name)
	}
	return names, err
}

func groupNames(ctx context.Context, adm *admin.Admin) (names []string, err error) {
	groups, err := adm.ListGroups(ctx)
	for _, group := range groups {
		names = append(names, group.Name)
	}
	return names, err
}

// addCompletions lets a shell complete the values of flags, and the names of topics and
// groups, for a command and all beneath it.
func (a *app) addCompletions(cmd *cobra.Command) {
	for _, member := range cmd.Commands() {
		a.addCompletions(member)
	}
	// Registering fails for a flag that the command lacks.
	for flag, choices := range flagChoices {
		_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
	}
	conn := a.connections[cmd]
	if conn == nil {
		return
	}
	for flag, list := range map[string]lister{"topic": topicNames, "group": groupNames, "from-group": groupNames} {
		_ = cmd.RegisterFlagCompletionFunc(flag, conn.completion(list))
	}
	if list := map[string]lister{"topics": topicNames, "groups": groupNames}[cmd.Parent().Name()]; list != nil && cmd.Use != cmd.Name() {
		cmd.ValidArgsFunction = conn.completion(list)
	}
}

func (c *connection) completion(list lister) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) (choices []cobra.Completion, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionPatience)
		defer cancel()
		cl, err := c.open(ctx)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer cl.Close()
		names, _ := list(ctx, admin.New(cl)) // some are better than none
		for _, name := range names {
			// Anyone can name a group, and completion scripts hand what they get to a shell.
			if strings.HasPrefix(name, prefix) && !strings.ContainsFunc(name, needsQuoting) {
				choices = append(choices, name)
			}
		}
		return choices, cobra.ShellCompDirectiveNoFileComp
	}
}

func needsQuoting(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-", r)
}
