// Alone is Sluice's producer and consumer with no peer, plugin or tracer linked in, so
// that its resident memory and its idle CPU are theirs.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/lab/bench/internal/trial"
	"github.com/sluice/sluice/producer"
)

type (
	writer  = producer.Writer[[]byte, []byte]
	reader  = consumer.Consumer[[]byte, []byte]
	message = client.Message[[]byte, []byte]
)

func main() { trial.Main(run) }

func run(ctx context.Context, t *trial.Trial) error {
	cl, err := client.New(client.Config{Brokers: t.Brokers})
	if err != nil {
		return err
	}
	defer cl.Close()
	switch t.Task {
	case trial.StallBroker:
		return writing(ctx, cl, t, func(w *writer) error { return stallBroker(ctx, t, w) })
	case trial.StallConsumer:
		return reading(ctx, cl, t, func(c *reader) error { return stallConsumer(ctx, t, c) })
	default:
		return writing(ctx, cl, t, func(*writer) error {
			return reading(ctx, cl, t, func(c *reader) error { return idle(ctx, t, c) })
		})
	}
}

// writing lends a writer whose first record has been stored.
func writing(ctx context.Context, cl *client.Client, t *trial.Trial, use func(*writer) error) (err error) {
	p, err := producer.New(cl, producer.Config{BufferBytes: t.BufferBytes})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close(ctx)) }()
	w, err := producer.NewWriter(p, producer.WriterConfig[[]byte, []byte]{Topic: t.Topic})
	if err != nil {
		return err
	}
	key, value := t.Record(0)
	if _, err = w.SendSync(ctx, message{Key: key, Value: value}); err != nil {
		return err
	}
	return use(w)
}

// reading lends a consumer that has polled once.
func reading(ctx context.Context, cl *client.Client, t *trial.Trial, use func(*reader) error) error {
	cfg := consumer.Config{Topics: []string{t.Topic}, Group: t.Group, Start: client.Earliest(), BufferBytes: t.BufferBytes}
	c, err := consumer.New(cl, cfg, consumer.Decoding[[]byte, []byte]{})
	if err != nil {
		return err
	}
	if err = poll(ctx, t, c); err == nil {
		err = use(c)
	}
	return errors.Join(err, c.Close(ctx))
}

func poll(ctx context.Context, t *trial.Trial, c *reader) error {
	batch, err := c.Poll(ctx)
	for i := range batch.Records {
		t.Consumed(batch.Records[i].Value)
	}
	return err
}

// stallBroker freezes the broker, and goes on offering records after the buffer has filled.
func stallBroker(ctx context.Context, t *trial.Trial, w *writer) (err error) {
	t.Acknowledged(nil)
	if err = syscall.Kill(t.BrokerPID, syscall.SIGSTOP); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, syscall.Kill(t.BrokerPID, syscall.SIGCONT)) }()
	done := func(_ context.Context, r client.Result) { t.Acknowledged(r.Err) }
	for stalled := time.Duration(0); stalled < t.Hold; {
		key, value := t.Record(t.Records)
		switch err = w.TrySend(ctx, message{Key: key, Value: value}, done); {
		case err == nil:
			t.Records++
		case errors.Is(err, producer.ErrBufferFull):
			time.Sleep(time.Millisecond)
			stalled += time.Millisecond
		default:
			return err
		}
	}
	t.Measurement.PeakMiB, err = trial.PeakMiB(os.Getpid())
	return err
}

func stallConsumer(ctx context.Context, t *trial.Trial, c *reader) (err error) {
	time.Sleep(t.Hold)
	t.Measurement.PeakMiB, err = trial.PeakMiB(os.Getpid())
	for err == nil && !t.Done() {
		err = poll(ctx, t, c)
	}
	return err
}

func idle(ctx context.Context, t *trial.Trial, c *reader) error {
	ctx, cancel := context.WithTimeout(ctx, t.Hold)
	defer cancel()
	cpu, began := trial.OwnCPU(), time.Now()
	if batch, err := c.Poll(ctx); !errors.Is(err, context.DeadlineExceeded) {
		return errors.Join(fmt.Errorf("an idle poll ended early, with %d records", len(batch.Records)), err)
	}
	t.Measurement.IdlePercent = 100 * float64(trial.OwnCPU()-cpu) / float64(time.Since(began))
	return nil
}
