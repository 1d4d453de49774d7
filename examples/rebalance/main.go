// Rebalance puts three members on seven partitions, stops one, and shows what each
// assignor makes of that.
package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/assignors"
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/examples/internal/demo"
)

const partitions = 7

func main() {
	demo.MainWithAddrs(func(ctx context.Context, cl *client.Client, brokers []string) error {
		if err := demo.Create(ctx, cl, demo.Name("orders"), partitions); err != nil {
			return err
		}
		for _, a := range []assignors.Assignor{assignors.Range(), assignors.RoundRobin(), assignors.Sticky(), assignors.CooperativeSticky()} {
			if err := show(ctx, brokers, a); err != nil {
				return err
			}
		}
		return nil
	})
}

func show(ctx context.Context, brokers []string, assignor assignors.Assignor) (err error) {
	g := &group{brokers: brokers, assignor: assignor, changed: make(chan struct{}, 1), shares: make(map[string][]int32)}
	fmt.Println(assignor.Name)
	for _, name := range []string{"a", "b", "c"} {
		leave, joinErr := g.join(ctx, name)
		if joinErr != nil {
			return joinErr
		}
		defer func() { err = errors.Join(err, leave()) }()
		if shares := g.settle(); name == "c" {
			fmt.Println("  before:", shares)
			err = leave()
		}
	}
	fmt.Println("  after: ", g.settle())
	return err
}

// A group follows its members' partitions through their listeners.
type group struct {
	brokers  []string
	assignor assignors.Assignor
	changed  chan struct{}

	mu     sync.Mutex
	shares map[string][]int32
}

func (g *group) join(ctx context.Context, name string) (leave func() error, err error) {
	// A member's ID begins with its client's, and assignors go by the order of those.
	cl, err := client.New(client.Config{Brokers: g.brokers, ID: name})
	if err != nil {
		return nil, err
	}
	c, err := consumer.New(cl, consumer.Config{
		Group:     demo.Name(g.assignor.Name),
		Topics:    []string{demo.Name("orders")},
		Assignors: []assignors.Assignor{g.assignor},
		Heartbeat: 50 * time.Millisecond, // which is how a member hears of a rebalance
		OnRebalance: func(_ context.Context, change consumer.Rebalance) error {
			g.note(name, change)
			return nil
		},
	}, consumer.Decoding[string, string]{})
	if err != nil {
		cl.Close()
		return nil, err
	}
	g.note(name, consumer.Rebalance{})
	_, err = c.Assignment(ctx) // like polling, this makes it join
	return func() error {
		defer cl.Close()
		err := c.Close(ctx)
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.shares, name)
		return err
	}, err
}

func (g *group) note(name string, change consumer.Rebalance) {
	g.mu.Lock()
	defer g.mu.Unlock()
	share := g.shares[name]
	for _, tp := range slices.Concat(change.Revoked, change.Lost) {
		share = slices.DeleteFunc(share, func(p int32) bool { return p == tp.Partition })
	}
	for _, tp := range change.Assigned {
		share = append(share, tp.Partition)
	}
	g.shares[name] = slices.Sorted(slices.Values(share))
	select {
	case g.changed <- struct{}{}:
	default:
	}
}

// settle waits until every member has partitions, and every partition a member.
func (g *group) settle() string {
	for {
		g.mu.Lock()
		owned, idle, shares := 0, false, fmt.Sprint(g.shares)
		for _, share := range g.shares {
			owned, idle = owned+len(share), idle || len(share) == 0
		}
		g.mu.Unlock()
		if owned == partitions && !idle {
			return strings.TrimPrefix(shares, "map")
		}
		<-g.changed
	}
}
