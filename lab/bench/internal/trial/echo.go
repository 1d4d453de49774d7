package trial

import (
	"context"
	"encoding/binary"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// EchoInterval is the time from one record of an echo to the next.
const EchoInterval = time.Millisecond

// Echo times each record from just before send until poll hands it over.
func (t *Trial) Echo(ctx context.Context, send func(ctx context.Context, key, value []byte) error, poll func(context.Context, func(value []byte)) error) error {
	group, ctx := errgroup.WithContext(ctx)
	began, flowing := time.Now(), make(chan struct{})
	group.Go(func() error {
		tick := time.NewTicker(EchoInterval)
		defer tick.Stop()
		for i := range t.Records {
			key, value := t.Record(i)
			value = slices.Clone(value)
			binary.BigEndian.PutUint64(value, uint64(time.Since(began)))
			if err := send(ctx, key, value); err != nil {
				return err
			}
			// No backlog may build up while the consumer connects.
			select {
			case <-flowing:
			case <-ctx.Done():
				return ctx.Err()
			}
			<-tick.C
		}
		return nil
	})
	micros := make([]float64, 0, t.Records)
	group.Go(func() (err error) {
		for err == nil && !t.Done() {
			err = poll(ctx, func(value []byte) {
				took := time.Since(began) - time.Duration(binary.BigEndian.Uint64(value))
				if micros = append(micros, took.Seconds()*1e6); len(micros) == 1 {
					close(flowing)
				}
				t.Consumed(value)
			})
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	micros = micros[len(micros)/10:] // the first tenth warms up
	slices.Sort(micros)
	t.Measurement.P50Micros, t.Measurement.P99Micros = micros[len(micros)/2], micros[len(micros)*99/100]
	return nil
}
