package log

import (
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/batch"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/minibroker/internal/settings"
	. "github.com/sluice/sluice/minibroker/internal/testkit"
	"github.com/sluice/sluice/minibroker/internal/vfs"
)

const dir = "t-0"

func newDisk(t testing.TB) *vfs.Mem {
	disk := vfs.NewMem()
	Must(t, disk.Mkdir(dir))
	Must(t, disk.SyncDir("."))
	return disk
}

// tryOpen takes the topic's settings as name=value.
func tryOpen(t testing.TB, disk vfs.FS, own ...string) (*Log, error) {
	broker, err := settings.Parse(nil)
	Must(t, err)
	given := map[string]string{}
	for _, setting := range own {
		name, value, _ := strings.Cut(setting, "=")
		given[name] = value
	}
	l, err := Open(NewShared(disk, broker, slog.New(slog.DiscardHandler)), dir, broker.Topic(given), func() {})
	if err == nil {
		t.Cleanup(l.Abandon)
	}
	return l, err
}

func open(t testing.TB, disk vfs.FS, own ...string) *Log {
	t.Helper()
	l, err := tryOpen(t, disk, own...)
	Must(t, err)
	return l
}

func tryAppend(t testing.TB, l *Log, b *Batch, epoch int32) (Receipt, error) {
	encoded := b.Bytes(t)
	return l.Append(encoded, b.Header, Permit{}, epoch, time.Now())
}

func add(t testing.TB, l *Log, b *Batch) Receipt {
	t.Helper()
	receipt, err := tryAppend(t, l, b, 0)
	Must(t, err)
	return receipt
}

// value is a record of about 100 bytes that says which offset it should have.
func value(offset int64) string { return fmt.Sprintf("%0100d", offset) }

// fill appends n batches of two records from one idempotent producer.
func fill(t testing.TB, l *Log, n int) {
	t.Helper()
	for range n {
		at := l.Progress().End
		add(t, l, NewBatch(value(at), value(at+1)).At(at, at+1).From(7, 0, int32(at)))
	}
}

func read(t testing.TB, l *Log, offset, limit int64, maxBytes int, atLeastOne bool) []byte {
	t.Helper()
	span, err := l.Read(offset, limit, maxBytes, atLeastOne)
	Must(t, err)
	defer span.Release()
	b := make([]byte, span.Size)
	if span.Size > 0 {
		Must(t, span.File.Read(b, span.Position))
	}
	return b
}

// wantFilled checks that the log holds what fill wrote, and returns its end.
func wantFilled(t testing.TB, l *Log) int64 {
	t.Helper()
	end := l.Progress().End
	for next := int64(0); next < end; {
		values := Values(t, read(t, l, next, end, math.MaxInt32, true))
		if len(values) == 0 {
			t.Fatalf("nothing at offset %d of %d", next, end)
		}
		for _, v := range values {
			if v != value(next) {
				t.Fatalf("offset %d holds %s", next, v)
			}
			next++
		}
	}
	return end
}

func file(t testing.TB, disk vfs.FS, base int64, suffix string) []byte {
	t.Helper()
	data, err := vfs.ReadFile(disk, segmentName(dir, base, suffix))
	Must(t, err)
	return data
}

func bases(l *Log) (bases []int64) {
	for _, s := range l.segments {
		bases = append(bases, s.Base)
	}
	return bases
}

func wantIs(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func TestReadStartsAtTheBatchThatHoldsTheOffset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, own := newDisk(t), []string{"internal.segment.bytes=60000", "index.interval.bytes=300"}
		l := open(t, disk, own...)
		fill(t, l, 400)
		check := func(l *Log) {
			for offset := range int64(800) {
				Equal(t, "first value", Values(t, read(t, l, offset, 800, 1, true))[0], value(offset&^1))
			}
		}
		check(l) // index entries in memory
		time.Sleep(indexWriteDelay)
		synctest.Wait()
		check(l) // most of them on disk
		Must(t, l.Close())
		check(open(t, disk, own...))
	})
}

func TestReadRespectsItsLimits(t *testing.T) {
	l := open(t, newDisk(t))
	fill(t, l, 3)
	size := int(l.active().Size / 3)
	Equal(t, "up to an offset", len(read(t, l, 0, 4, 10*size, false)), 2*size)
	Equal(t, "at the limit", len(read(t, l, 4, 4, 10*size, true)), 0)
	Equal(t, "cut off", len(read(t, l, 0, 6, size+5, false)), size+5)
	Equal(t, "no room for one", len(read(t, l, 0, 6, size-1, false)), 0)
	Equal(t, "one regardless", len(read(t, l, 0, 6, size-1, true)), size)
}

func TestIndexesAreInKafkasFormat(t *testing.T) {
	disk := newDisk(t)
	l := open(t, disk)
	var size int
	for i, timestamp := range []int64{10, 50, 20, 30, 40, 60} {
		b := NewBatch(strings.Repeat("x", 2500), "y").At(timestamp, timestamp)
		Equal(t, "offset", add(t, l, b).First, int64(2*i))
		size = b.Size
	}
	Must(t, l.Close())

	be := binary.BigEndian
	// The third and fifth batches are the first to start over 4096 bytes on.
	Equal(t, ".index", file(t, disk, 0, indexSuffix),
		be.AppendUint32(be.AppendUint32(be.AppendUint32(be.AppendUint32(nil, 5), uint32(2*size)), 9), uint32(4*size)))
	// The largest timestamp had not grown by the fifth; closing adds the last.
	Equal(t, ".timeindex", file(t, disk, 0, timeIndexSuffix),
		be.AppendUint32(be.AppendUint64(be.AppendUint32(be.AppendUint64(nil, 50), 3), 60), 11))
}

func TestSegmentsRoll(t *testing.T) {
	size := len(NewBatch("v").Bytes(t))
	for name, tc := range map[string]struct {
		own  []string
		want []int64
	}{
		"not by default":      {nil, []int64{0}},
		"by size":             {[]string{fmt.Sprint("internal.segment.bytes=", 2*size)}, []int64{0, 2, 4}},
		"by age":              {[]string{"segment.ms=20"}, []int64{0, 3}},
		"when an index fills": {[]string{"index.interval.bytes=0", "segment.index.bytes=48"}, []int64{0, 4}},
	} {
		l := open(t, newDisk(t), tc.own...)
		for i := range int64(6) {
			add(t, l, NewBatch("v").At(10*i))
		}
		Equal(t, name, bases(l), tc.want)
	}
	_, err := tryAppend(t, open(t, newDisk(t), fmt.Sprint("internal.segment.bytes=", size-1)), NewBatch("v"), 0)
	wantIs(t, err, wire.RecordListTooLarge)
}

func TestASegmentRollsWhenItsOffsetIndexAloneIsFull(t *testing.T) {
	l := open(t, newDisk(t), "index.interval.bytes=0", "segment.index.bytes=48")
	for range 9 {
		add(t, l, NewBatch("v").At(1))
	}
	Equal(t, "segments", bases(l), []int64{0, 7})
}

func TestNoSegmentSpansMoreOffsetsThanItsIndexCanName(t *testing.T) {
	spanning := func(base, next int64) *segment {
		s := &segment{}
		s.Base, s.Next, s.Size = base, next, 1
		return s
	}
	const limit = math.MaxInt32 + 1
	l := open(t, newDisk(t))
	add(t, l, NewBatch("v").At(0))
	Equal(t, "room at the limit", l.segments[0].hasRoom(&batch.Header{BaseOffset: limit - 1}, l.config, 0), true)
	Equal(t, "room beyond it", l.segments[0].hasRoom(&batch.Header{BaseOffset: limit - 1, LastOffsetDelta: 1}, l.config, 0), false)
	Equal(t, "segments merged", len(nextGroup([]*segment{spanning(0, 9), spanning(9, limit), spanning(limit, limit+1)}, 100)), 2)
}

func TestFindTimeReturnsTheFirstRecordInOffsetOrder(t *testing.T) {
	l := open(t, newDisk(t), "internal.segment.bytes=3000", "index.interval.bytes=200")
	luck := rand.New(rand.NewPCG(1, 2))
	var stamps []int64
	for i := range int64(150) {
		three := []int64{i + luck.Int64N(40), i + luck.Int64N(40), i + luck.Int64N(40)}
		add(t, l, NewBatch("a", "b", "c").At(three...).Compressed(batch.Codec(i%2)*batch.Snappy))
		stamps = append(stamps, three...)
	}
	first := func(target int64) Mark {
		if i := slices.IndexFunc(stamps, func(s int64) bool { return s >= target }); i >= 0 {
			return Mark{Offset: int64(i), Timestamp: stamps[i]}
		}
		return NoMark
	}
	for target := range int64(200) {
		got, err := l.FindTime(target)
		Must(t, err)
		Equal(t, fmt.Sprint("mark for ", target), got, first(target))
	}
	got, err := l.FindMaxTime()
	Must(t, err)
	Equal(t, "largest", got, first(slices.Max(stamps)))
}

func TestEachEpochEndsWhereTheNextBegins(t *testing.T) {
	disk := newDisk(t)
	l := open(t, disk)
	for _, epoch := range []int32{1, 1, 3} {
		_, err := tryAppend(t, l, NewBatch("v"), epoch)
		Must(t, err)
	}
	rebuilt := open(t, disk.AfterKill())
	for _, l := range []*Log{l, rebuilt} {
		l.BeginEpoch(4) // writes nothing
		l.BeginEpoch(5)
		for asked, want := range map[int32][2]int64{-1: {-1, -1}, 0: {0, 0}, 1: {1, 2}, 2: {1, 2}, 3: {3, 3}, 4: {3, 3}, 5: {5, 3}, 6: {-1, -1}} {
			epoch, end := l.EndOfEpoch(asked)
			Equal(t, fmt.Sprint("end of epoch ", asked), [2]int64{int64(epoch), end}, want)
		}
		Equal(t, "epochs at offsets", []int32{l.EpochAt(1), l.EpochAt(2), l.EpochAt(3)}, []int32{1, 3, 5})
	}
}

func TestAnIdleProducerIsForgottenAfterADay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := open(t, newDisk(t))
		add(t, l, NewBatch("v").From(1, 0, 0))
		time.Sleep(24 * time.Hour)
		_, err := tryAppend(t, l, NewBatch("v").From(1, 0, 9), 0)
		wantIs(t, err, wire.OutOfOrderSequenceNumber)
		time.Sleep(time.Millisecond)
		Equal(t, "offset", add(t, l, NewBatch("v").From(1, 0, 9)).First, 1)
	})
}

func TestFlushSettingsDecideWhatSurvivesAPowerLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		survives := func(disk *vfs.Mem) int64 {
			synctest.Wait()
			return wantFilled(t, open(t, disk.AfterPowerLoss(nil)))
		}
		disk := newDisk(t)
		l := open(t, disk, "flush.messages=4")
		fill(t, l, 1)
		Equal(t, "below flush.messages", survives(disk), 0)
		fill(t, l, 1)
		Equal(t, "at flush.messages", survives(disk), 4)

		for setting, wait := range map[string]time.Duration{"flush.ms=1000": time.Second, "": time.Minute} {
			disk = newDisk(t)
			fill(t, open(t, disk, setting), 1)
			time.Sleep(wait - time.Nanosecond)
			Equal(t, "just before "+wait.String(), survives(disk), 0)
			time.Sleep(time.Nanosecond)
			Equal(t, "after "+wait.String(), survives(disk), 2)
		}
	})
}

func TestAnAppendThatFailsAtAnyStepChangesNothing(t *testing.T) {
	for failAt := 1; ; failAt++ {
		hit := false
		synctest.Test(t, func(t *testing.T) {
			disk := newDisk(t)
			l := open(t, disk, "internal.segment.bytes=300")
			fill(t, l, 1)
			ops := 0
			disk.Intercept(func(op vfs.Op, name string) error {
				if op == vfs.OpSync || !strings.Contains(name, "2.") { // only the new segment's files
					return nil
				}
				if ops++; ops == failAt {
					hit = true
					return errors.New("injected")
				}
				return nil
			})
			_, err := tryAppend(t, l, NewBatch(value(2), value(3)).From(7, 0, 2).At(2, 3), 0)
			disk.Intercept(nil)
			if hit {
				wantIs(t, err, wire.KafkaStorageError)
				Equal(t, "end after a restart", wantFilled(t, open(t, disk.AfterKill())), 2)
				fill(t, l, 1)
			}
			Equal(t, "end", wantFilled(t, l), 4)
		})
		if !hit {
			Equal(t, "steps that were failed", failAt > 4, true)
			return
		}
	}
}

func TestASpanOutlivesTheDeletionOfItsLog(t *testing.T) {
	disk := newDisk(t)
	l := open(t, disk)
	fill(t, l, 1)
	span, err := l.Read(0, 2, math.MaxInt32, true)
	Must(t, err)
	defer span.Release()
	l.Abandon()
	Must(t, disk.Remove(dir))

	b := make([]byte, span.Size)
	Must(t, span.File.Read(b, span.Position))
	Equal(t, "values", Values(t, b), []string{value(0), value(1)})
	_, err = l.Read(0, 2, 1, true)
	wantIs(t, err, ErrClosed)
}
