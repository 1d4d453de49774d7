package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sluice/sluice/assignors"
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/consumer/filestore"
	"github.com/sluice/sluice/interceptors"
	"github.com/sluice/sluice/partitioners"
	"github.com/sluice/sluice/plugins"
)

// servePlugin has a part for each of these settings:
//
//	partition=N   send every record to partition N
//	suffix=TEXT   add it to values both ways; drop "drop" and the key "0", and refuse "refuse"
//	assignor=NAME give each member what range would
//	store=FILE    keep offsets there
func servePlugin() {
	plugins.Serve(func(ctx context.Context, settings *client.Settings) (set plugins.Set, err error) {
		if number, ok := settings.Lookup("partition"); ok {
			n, err := strconv.ParseInt(number, 10, 32)
			if err != nil {
				return set, err
			}
			set.Partitioner = partitioners.Func(func(partitioners.Topic, *client.Record) int32 { return int32(n) })
		}
		if suffix, ok := settings.Lookup("suffix"); ok {
			set.Interceptor = interceptors.Batch{OnSend: adding(suffix), OnFetch: adding(suffix)}
		}
		if name, ok := settings.Lookup("assignor"); ok {
			set.Assignor = assignors.Assignor{Name: name, Assign: assignors.Range().Assign}
		}
		if path, ok := settings.Lookup("store"); ok {
			set.OffsetStore, err = filestore.Open(ctx, path)
		}
		return set, err
	})
}

func adding(suffix string) interceptors.Screen {
	return func(_ context.Context, records []client.Record, errs []error) error {
		for i, r := range records {
			switch {
			case string(r.Value) == "drop" || string(r.Key) == "0":
				errs[i] = interceptors.ErrDrop
			case string(r.Value) == "refuse":
				errs[i] = errors.New("not this one")
			default:
				records[i].Value = fmt.Appendf(nil, "%s%s", r.Value, suffix)
			}
		}
		return nil
	}
}

// replay stands for an application, since the command has no flag for a replay ID.
func replay(ts *testscript.TestScript, _ bool, args []string) {
	ctx := context.Background()
	cl, err := client.New(client.Config{Brokers: strings.Split(ts.Getenv("SLUICE_BROKERS"), ",")})
	ts.Check(err)
	defer cl.Close()
	cfg := consumer.Config{Topics: []string{"t"}, Group: args[0], StopAtEnd: true, Replay: consumer.Replay{ID: "fix", From: client.Earliest()}}
	if len(args) > 1 {
		cfg.Store, err = filestore.Open(ctx, ts.MkAbs(args[1]))
		ts.Check(err)
	}
	c, err := consumer.New(cl, cfg, consumer.Decoding[string, string]{})
	ts.Check(err)
	count := 0
	err = c.Run(ctx, consumer.RunOptions{}, func(context.Context, *client.Received[string, string]) error { count++; return nil })
	ts.Check(errors.Join(err, c.Close(ctx)))
	_, err = fmt.Fprintln(ts.Stdout(), "read", count)
	ts.Check(err)
}
