package log

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/batch"
	. "github.com/sluice/sluice/minibroker/internal/testkit"
	"github.com/sluice/sluice/minibroker/internal/vfs"
)

var compacted = []string{"cleanup.policy=compact", "internal.segment.bytes=400", "index.interval.bytes=100", "delete.retention.ms=3600000"}

// merging has room for several of those segments in one.
var merging = append(slices.Clip(compacted), "internal.segment.bytes=900")

// put appends and commits one batch.
func put(t testing.TB, l *Log, pairs ...string) {
	t.Helper()
	l.Commit(add(t, l, Keyed(pairs...)).Next)
}

func batchesOf(t testing.TB, l *Log) (all []Batch) {
	t.Helper()
	for p := l.Progress(); p.Start < p.End; p.Start = all[len(all)-1].NextOffset() {
		all = append(all, Decode(t, read(t, l, p.Start, p.End, math.MaxInt32, true))...)
	}
	return all
}

func listing(t testing.TB, l *Log) []string {
	t.Helper()
	return Listing(batchesOf(t, l))
}

func compact(t testing.TB, l *Log) {
	t.Helper()
	Must(t, l.Compact(t.Context(), time.Now()))
}

func TestCompactionKeepsEachKeysLatestRecordWhereItWas(t *testing.T) {
	for codec := batch.None; codec <= batch.Zstd; codec++ {
		l := open(t, newDisk(t), compacted...)
		l.Commit(add(t, l, Keyed("a=1", "b=1", "c=1", "d").At(40, 10, 30, 20).Compressed(codec)).Next)
		put(t, l, "b=2")
		put(t, l, "a=2", "b=3")
		compact(t, l)
		Equal(t, "records", listing(t, l), []string{"2 c=1", "3 d", "5 a=2", "6 b=3"})
		first := batchesOf(t, l)[0]
		Equal(t, "codec", first.Attributes.Codec(), codec)
		Equal(t, "timestamps", []int64{first.Timestamp(first.Records[0].TimestampDelta), first.Timestamp(first.Records[1].TimestampDelta), first.MaxTimestamp}, []int64{30, 20, 30})
		mark, err := l.FindTime(31)
		Must(t, err)
		Equal(t, "first record after 30", mark.Offset, 5)
		Equal(t, "next offset", add(t, l, Keyed("e=1")).First, 7)
	}
}

func TestCompactionLeavesWhatIsUncommittedOrTooRecent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := open(t, newDisk(t), append(compacted, "min.compaction.lag.ms=1000")...)
		put(t, l, "a=1", "a=2")
		time.Sleep(999 * time.Millisecond)
		compact(t, l)
		Equal(t, "within the lag", listing(t, l), []string{"0 a=1", "1 a=2"})
		add(t, l, Keyed("a=3").At(0))
		time.Sleep(time.Millisecond)
		compact(t, l)
		Equal(t, "with the last uncommitted", listing(t, l), []string{"1 a=2", "2 a=3"})
	})
}

func TestATombstoneStaysForItsDelayEvenAcrossARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := newDisk(t)
		l := open(t, disk, compacted...)
		put(t, l, "a=1", "b=", "a")
		compact(t, l)
		Must(t, l.Close())
		l = open(t, disk, compacted...)
		time.Sleep(time.Hour - time.Millisecond)
		compact(t, l)
		Equal(t, "just before", listing(t, l), []string{"1 b=", "2 a"})
		time.Sleep(15 * time.Second)
		synctest.Wait()
		Equal(t, "after, unasked", listing(t, l), []string{"1 b="})
	})
}

func TestALogCompactsItselfOnceItIsDirtyEnoughOrOldEnough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := open(t, newDisk(t), append(compacted, "max.compaction.lag.ms=600000")...)
		records := func(wait time.Duration) int {
			time.Sleep(wait)
			synctest.Wait()
			return len(listing(t, l))
		}
		for i := range 21 { // five to a segment
			put(t, l, fmt.Sprintf("%02d=1", max(i, 1)))
		}
		Equal(t, "before the cleaner wakes", records(15*time.Second-1), 21)
		Equal(t, "once it has", records(1), 20)
		for range 5 {
			put(t, l, "01=2")
		}
		Equal(t, "with a fifth of it dirty", records(5*time.Minute), 25)
		Equal(t, "past the longest lag", records(6*time.Minute), 20)
	})
}

// churn writes records for a few keys, in several epochs and from several
// producers, and keeps each key's value in state.
func churn(t testing.TB, l *Log, luck *rand.Rand, batches int, state map[string]string) {
	t.Helper()
	for range batches {
		var pairs []string
		end := l.Progress().End
		for range 1 + luck.IntN(3) {
			key := fmt.Sprint("k", luck.IntN(12))
			if delete(state, key); luck.IntN(5) > 0 {
				state[key] = fmt.Sprint(end)
				key += "=" + state[key]
			}
			pairs = append(pairs, key)
		}
		receipt, err := tryAppend(t, l, Keyed(pairs...).From(end/10, int16(end%10), 0), int32(end/25))
		Must(t, err)
		l.Commit(receipt.Next)
	}
}

func replayed(t testing.TB, l *Log) map[string]string {
	state := map[string]string{}
	for _, record := range listing(t, l) {
		key, value, has := strings.Cut(strings.Fields(record)[1], "=")
		if delete(state, key); has {
			state[key] = value
		}
	}
	return state
}

func lastBatches(l *Log) map[int64]int64 {
	firsts := map[int64]int64{}
	for id, p := range l.producers {
		firsts[id] = p.Batches[0].Receipt.First
	}
	return firsts
}

// twoPasses returns a closed log that has been compacted once, has tombstones
// that are due, and has as much again that is new.
func twoPasses(t *testing.T, luck *rand.Rand) (disk *vfs.Mem, state map[string]string) {
	disk, state = newDisk(t), map[string]string{}
	l := open(t, disk, compacted...)
	churn(t, l, luck, 14, state)
	Must(t, l.Compact(t.Context(), time.Now().Add(-2*time.Hour)))
	churn(t, l, luck, 14, state)
	Must(t, l.Close())
	return disk, state
}

func TestACrashAtAnyStepOfCompactionLosesNothing(t *testing.T) {
	for seed := range Seeds(1, 100) {
		synctest.Test(t, func(t *testing.T) {
			luck := rand.New(rand.NewPCG(seed, 0))
			disk, _ := twoPasses(t, luck)
			l := open(t, disk, merging...)
			churn(t, l, luck, 2, map[string]string{}) // unflushed, so these may be lost
			synctest.Wait()
			before, segments := listing(t, l), len(l.segments)
			crashes := endsDuring(disk, luck, func() { compact(t, l) })
			after := listing(t, l)
			Equal(t, "records went and segments merged", len(after) < len(before) && len(l.segments) < segments, true)

			for _, crashed := range crashes {
				recovered := open(t, crashed, merging...)
				end, got := recovered.Progress().End, listing(t, recovered)
				if end < l.Progress().End {
					Equal(t, "records, with the tail lost", got, before[:len(got)])
					continue
				}
				Equal(t, "values", replayed(t, recovered), replayed(t, l))
				Equal(t, "invented records", slices.ContainsFunc(got, func(r string) bool { return !slices.Contains(before, r) }), false)
				Equal(t, "epochs", recovered.epochs, l.epochs)
				Equal(t, "producers", lastBatches(recovered), lastBatches(l))
				recovered.Commit(end)
				compact(t, recovered)
				Equal(t, "records after finishing the job", listing(t, recovered), after)
				wantNoLeftovers(t, crashed, recovered)
			}
		})
	}
}

func wantNoLeftovers(t *testing.T, disk vfs.FS, l *Log) {
	t.Helper()
	names, err := disk.List(dir)
	Must(t, err)
	names = slices.DeleteFunc(names, func(name string) bool {
		return name[0] != '0' || strings.HasSuffix(name, startSuffix) || dir+"/"+name == l.snapshot
	})
	Equal(t, fmt.Sprint("files among ", names), len(names), 3*len(l.segments))
}

func TestADiskErrorAtAnyStepOfCompactionLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		good, state := twoPasses(t, rand.New(rand.NewPCG(1, 0)))
		for failAt, ops := 1, 1; failAt <= ops; failAt++ {
			disk := good.AfterKill()
			l := open(t, disk, merging...)
			seen := make(chan int, 1)
			seen <- 0
			disk.Intercept(func(vfs.Op, string) (err error) {
				n := <-seen + 1
				if seen <- n; n == failAt {
					return errors.New("injected")
				}
				return nil
			})
			_ = l.Compact(t.Context(), time.Now())
			l.Abandon()
			ops = <-seen
			Equal(t, fmt.Sprint("values after failing step ", failAt), replayed(t, open(t, disk.AfterKill(), compacted...)), state)
		}
	})
}

func TestACleanerWithLittleMemoryTakesMorePasses(t *testing.T) {
	l, state := open(t, newDisk(t), compacted...), map[string]string{}
	l.shared.settings.CleanerMemory = 2 * bytesPerKey
	churn(t, l, rand.New(rand.NewPCG(1, 0)), 40, state)
	compact(t, l)
	Equal(t, "values", replayed(t, l), state)
	keys := map[string]int{}
	for _, b := range batchesOf(t, l) {
		for _, r := range b.Records {
			keys[string(r.Key)]++
		}
	}
	Equal(t, "most records for a key", slices.Max(slices.Collect(maps.Values(keys))), 1)
}

func TestCompactionStartsAgainIfTheLogIsTruncatedUnderIt(t *testing.T) {
	disk := newDisk(t)
	l := open(t, disk, compacted...)
	put(t, l, "a=1")
	put(t, l, "a=2")
	disk.Intercept(func(op vfs.Op, name string) error {
		if op == vfs.OpSync && strings.HasSuffix(name, cleanedSuffix) {
			disk.Intercept(nil)
			return l.Truncate(1)
		}
		return nil
	})
	compact(t, l)
	Equal(t, "records", listing(t, l), []string{"0 a=1"})
}

func TestASpanOutlivesItsSegmentsReplacement(t *testing.T) {
	l := open(t, newDisk(t), compacted...)
	put(t, l, "a=1")
	put(t, l, "a=2")
	span, err := l.Read(0, 2, math.MaxInt32, true)
	Must(t, err)
	defer span.Release()
	compact(t, l)
	Must(t, l.Truncate(1))
	b := make([]byte, span.Size)
	Must(t, span.File.Read(b, span.Position))
	Equal(t, "values", Values(t, b), []string{"1", "2"})
}
