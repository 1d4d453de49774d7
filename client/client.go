package client

import (
	"context"
	"slices"

	"github.com/sluice/sluice/internal/cluster"
	"github.com/sluice/sluice/internal/report"
)

// The aliases keep the embedded fields unexported.
type (
	handle  = cluster.Handle
	reports = report.Handle[Stats, Observer] //nolint:unused // report.Of uses it
)

// A Client is a link to one Kafka cluster. It is safe for concurrent use.
type Client struct {
	handle
	reports //nolint:unused // report.Of uses it
}

// New checks cfg and returns a client. It connects when it is first used; call
// [Client.Ping] to find out at once whether it can.
func New(cfg Config) (*Client, error) {
	opts, err := cfg.options()
	if err != nil {
		return nil, err
	}
	return &Client{handle: cluster.NewHandle(cluster.New(opts))}, nil
}

// ID returns the name that the client gives to brokers.
func (c *Client) ID() string { return cluster.Of(c).ClientID }

// Seeds returns [Config.Brokers] as the client dials them, each as host:port.
func (c *Client) Seeds() []string { return slices.Clone(cluster.Of(c).Seeds) }

// Ping reports whether any broker answers. It tries each once, and its error
// gives the cause for each.
func (c *Client) Ping(ctx context.Context) error {
	_, err := cluster.Of(c).Metadata(ctx, []string{})
	return err
}

// Close drops every connection. Close producers and consumers first: whatever
// they still hold fails with [ErrClosed].
func (c *Client) Close() {
	cluster.Of(c).Close()
}
