package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
)

const partitionsPerLink = 10

// crowdedBroker writes to each of 10,000 partitions and reads them over 1,000 connections.
// It then compares a request's cost beside those, now idle, with its cost on an empty broker.
func (b *bench) crowdedBroker(ctx context.Context) error {
	return b.withBroker(ctx, brokerSpec{name: minibrokerName, profileAs: minibrokerName}, func(crowded *broker) (err error) {
		links := make([]link, shrunk(b, 1000))
		for i := range links {
			if links[i], err = dial(ctx, crowded); err != nil {
				return err
			}
			defer links[i].Close() //nolint:errcheck // every answer has been read
		}
		files, err := mostOpenFiles(crowded, func() error { return useEveryPartition(ctx, crowded, links) })
		if err != nil {
			return err
		}
		b.find(finding{what: "most open files, with 1,000 connections", ours: float64(files), goal: atMost(1024)})
		return b.withBroker(ctx, brokerSpec{name: minibrokerName, profileAs: "minibroker, empty"}, func(empty *broker) error {
			return b.compareRoundTrips(ctx, crowded, empty)
		})
	})
}

func valueFor(partition int32) []byte { return fmt.Appendf(nil, "<partition %d>", partition) }

func useEveryPartition(ctx context.Context, on *broker, links []link) error {
	records := make([]*kgo.Record, len(links)*partitionsPerLink)
	topic, err := on.newTopic(ctx, int32(len(records)))
	if err != nil {
		return err
	}
	cl, err := kgo.NewClient(kgo.SeedBrokers(on.addrs...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
	if err != nil {
		return err
	}
	defer cl.Close()
	for p := range int32(len(records)) {
		records[p] = &kgo.Record{Topic: topic, Partition: p, Value: valueFor(p)}
	}
	if err = cl.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return err
	}
	var group errgroup.Group
	for i, l := range links {
		group.Go(func() error { return l.readBack(topic, int32(i*partitionsPerLink)) })
	}
	return group.Wait()
}

// readBack checks that each of the link's partitions, from first on, has its one record.
func (l link) readBack(topic string, first int32) error {
	req, resp := kmsg.NewPtrFetchRequest(), kmsg.NewPtrFetchResponse()
	req.Version, req.ReplicaID, req.Topics = 4, -1, []kmsg.FetchRequestTopic{{Topic: topic}}
	for p := first; p < first+partitionsPerLink; p++ {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.FetchRequestTopicPartition{Partition: p, PartitionMaxBytes: 1 << 20})
	}
	if err := l.ask(req, resp); err != nil {
		return err
	}
	right := 0
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if p.HighWatermark == 1 && bytes.Contains(p.RecordBatches, valueFor(p.Partition)) {
				right++
			}
		}
	}
	if right != partitionsPerLink {
		return fmt.Errorf("%d of the %d partitions from %d on have their record", right, partitionsPerLink, first)
	}
	return nil
}

// mostOpenFiles samples the files that the broker holds in its directory, during work and after it.
func mostOpenFiles(on *broker, work func() error) (most int, err error) {
	done := make(chan error, 1)
	go func() { done <- work() }()
	tick := time.NewTicker(20 * time.Millisecond)
	defer tick.Stop()
	for working := true; working; {
		select {
		case err = <-done:
			working = false
		case <-tick.C:
		}
		most = max(most, openFiles(on))
	}
	if most == 0 {
		err = errors.Join(err, errors.New("/proc shows none of the broker's files"))
	}
	return most, err
}

func openFiles(on *broker) (count int) {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", on.pid)) // it fails only on a bad pattern
	for _, descriptor := range descriptors {
		if file, err := os.Readlink(descriptor); err == nil && strings.Contains(file, filepath.Base(on.dir)) {
			count++
		}
	}
	return count
}

func (b *bench) compareRoundTrips(ctx context.Context, crowded, empty *broker) error {
	var micros [2][]float64
	for range b.rounds {
		for i, on := range []*broker{crowded, empty} {
			each, err := roundTripCPU(ctx, on, shrunk(b, 3000))
			if err != nil {
				return err
			}
			micros[i] = append(micros[i], each.Seconds()*1e6)
		}
	}
	// The goal is no growth, with a tenth allowed for noise.
	b.find(finding{what: "CPU µs for a produce and a fetch", ours: median(micros[0]), rival: "no idle partitions", theirs: median(micros[1]), goal: atMost(1.1)})
	return nil
}

// roundTripCPU returns what the broker spends to store one record and serve it.
func roundTripCPU(ctx context.Context, on *broker, trips int) (time.Duration, error) {
	topic, err := on.newTopic(ctx, 1)
	if err != nil {
		return 0, err
	}
	cl, err := newEchoingFranz(on.addrs, topic)
	if err != nil {
		return 0, err
	}
	defer cl.Close()
	if err = roundTrip(ctx, cl); err != nil { // connects
		return 0, err
	}
	spent, err := on.cpuDuring(func() (err error) {
		for i := 0; i < trips && err == nil; i++ {
			err = roundTrip(ctx, cl)
		}
		return err
	})
	return spent / time.Duration(trips), err
}

func roundTrip(ctx context.Context, cl *kgo.Client) error {
	sent, err := cl.ProduceSync(ctx, &kgo.Record{Value: valueFor(0)}).First()
	if err != nil {
		return err
	}
	fetches := cl.PollFetches(ctx)
	if got := fetches.Records(); len(got) != 1 || got[0].Offset != sent.Offset {
		return errors.Join(fmt.Errorf("a fetch had %d records, want the one at %d", len(got), sent.Offset), fetches.Err())
	}
	return nil
}
