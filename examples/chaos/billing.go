// Package chaos is a small service, whose test puts it through a schedule of faults:
//
//	go test -v ./examples/chaos
//	go test -v ./examples/chaos -run LostReplies -brokers kafka:9092
package chaos

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/client/serde"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/producer"
)

// A Shop takes orders into a topic, and bills them in a group.
type Shop struct {
	Client       *client.Client
	Topic, Group string
}

// An Order is what the shop sends and billing charges.
type Order struct {
	ID       string `json:"id"`
	Customer string `json:"customer"`
}

// TakeOrders sends twenty orders a second until ctx ends. For each, placed returns
// what is to hear of its result.
func (s Shop) TakeOrders(ctx context.Context, cfg producer.Config, placed func(Order) producer.Callback) (err error) {
	p, err := producer.New(s.Client, cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close(context.WithoutCancel(ctx))) }()
	w, err := producer.NewWriter(p, producer.WriterConfig[string, Order]{Topic: s.Topic, Value: serde.JSON[Order]()})
	for n := 1; err == nil; n++ {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(50 * time.Millisecond):
		}
		order := Order{ID: fmt.Sprint("order-", n), Customer: fmt.Sprint("customer-", n%10)}
		err = w.Send(ctx, client.Message[string, Order]{Key: order.Customer, Value: order}, placed(order))
	}
	return err
}

// Bill charges orders until ctx ends, each customer's in turn.
func (s Shop) Bill(ctx context.Context, charge func(context.Context, *client.Received[string, Order]) error) (err error) {
	c, err := consumer.New(s.Client, consumer.Config{Group: s.Group, Topics: []string{s.Topic}, Start: client.Earliest()},
		consumer.Decoding[string, Order]{Value: serde.JSON[Order]()})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Close(context.WithoutCancel(ctx))) }()
	return c.Run(ctx, consumer.RunOptions{Workers: 4, Order: consumer.ByKey}, charge)
}
