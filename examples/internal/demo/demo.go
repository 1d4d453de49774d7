// Package demo sets the stage for an example: a broker in memory, or the cluster that
// the flag -brokers names, and some records.
package demo

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"log"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/client/admin"
	"github.com/sluice/sluice/minibroker"
)

var (
	brokers = flag.String("brokers", "", "run on the cluster at `host:port[,host:port]`, instead of an embedded broker")
	prefix  = "sluice-example-" + strings.ToLower(rand.Text()[:8]) + "-"
)

// Args returns the arguments that follow the flags.
func Args() []string {
	flag.Parse()
	return flag.Args()
}

// Embedded reports whether the example is to run on a broker of its own.
func Embedded() bool {
	flag.Parse()
	return *brokers == ""
}

// Name names a topic, a group or a transactional ID. A real cluster may have "orders"
// already, so there each run has names of its own.
func Name(name string) string {
	if *brokers == "" {
		return name
	}
	return prefix + name
}

// Main gives an example a client, and exits if it fails.
func Main(example func(context.Context, *client.Client) error) {
	MainWithAddrs(func(ctx context.Context, cl *client.Client, _ []string) error { return example(ctx, cl) })
}

// MainWithAddrs is Main for an example that makes more clients.
func MainWithAddrs(example func(context.Context, *client.Client, []string) error) {
	flag.Parse()
	if err := Run(context.Background(), example); err != nil {
		log.Fatal(err)
	}
}

// Run is MainWithAddrs for a test, which has parsed its flags and wants the error.
func Run(ctx context.Context, example func(context.Context, *client.Client, []string) error) error {
	addrs := strings.Split(*brokers, ",")
	if *brokers == "" {
		broker, err := minibroker.Start(ctx, minibroker.Config{})
		if err != nil {
			return err
		}
		defer broker.Close() //nolint:errcheck // in memory, it has nothing to flush
		addrs = broker.Addrs()
	}
	cl, err := client.New(client.Config{Brokers: addrs})
	if err != nil {
		return err
	}
	defer cl.Close()
	if err = cl.Ping(ctx); err != nil {
		return err
	}
	return errors.Join(example(ctx, cl, addrs), deleteOwnTopics(ctx, admin.New(cl)))
}

func deleteOwnTopics(ctx context.Context, adm *admin.Admin) error {
	topics, err := adm.ListTopics(ctx)
	for _, topic := range topics {
		if strings.HasPrefix(topic.Name, prefix) {
			err = errors.Join(err, adm.DeleteTopic(ctx, topic.Name))
		}
	}
	return err
}
