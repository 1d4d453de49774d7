package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

// field draws null, empty, or bytes long enough for a length of two varint bytes.
var field = rapid.OneOf(rapid.Just[[]byte](nil), rapid.Just([]byte{}), rapid.SliceOfN(rapid.Byte(), 1, 8), rapid.SliceOfN(rapid.Byte(), 60, 70))

func TestRecordsAreEncodedAsKmsgEncodesThem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ours := Record{
			OffsetDelta: rapid.Int32Min(0).Draw(t, "offset"), TimestampDelta: rapid.Int64().Draw(t, "time"),
			Key: field.Draw(t, "key"), Value: field.Draw(t, "value"),
			HeaderCount: rapid.IntRange(0, 4).Draw(t, "headers"), Headers: []byte{},
		}
		theirs := kmsg.Record{OffsetDelta: ours.OffsetDelta, TimestampDelta64: ours.TimestampDelta, Key: ours.Key, Value: ours.Value}
		for range ours.HeaderCount {
			h := kmsg.Header{Key: rapid.String().Draw(t, "name"), Value: field.Draw(t, "header")}
			ours.Headers, theirs.Headers = AppendHeader(ours.Headers, h.Key, h.Value), append(theirs.Headers, h)
		}
		theirs.Length = int32(len(theirs.AppendTo(nil)) - 1) // a length of 0 takes one byte
		encoded := theirs.AppendTo(nil)

		if got := ours.AppendTo(nil); !bytes.Equal(got, encoded) || ours.Size() != len(encoded) {
			t.Fatalf("encoded %x with Size %d, want %x", got, ours.Size(), encoded)
		}
		decoded := javaRecords[0] // nothing of an earlier record may remain
		rest, err := decoded.Decode(append(encoded, "next"...))
		must(t, err)
		if diff := cmp.Diff(ours, decoded); diff != "" || string(rest) != "next" {
			t.Fatalf("left %q, and decoded (-want +got):\n%s", rest, diff)
		}
		rest = decoded.Headers
		for _, want := range theirs.Headers {
			var key, value []byte
			if key, value, rest = NextHeader(rest); string(key) != want.Key || !cmp.Equal(value, want.Value) {
				t.Fatalf("header is %q=%#v, want %q=%#v", key, value, want.Key, want.Value)
			}
		}
	})
}

func TestVarintSizeIsExactAtEveryBoundary(t *testing.T) {
	for shift := range 64 {
		for _, v := range []int64{1<<shift - 1, 1 << shift, -1 << shift, -1<<shift - 1} {
			if got, want := varintSize(v), len(binary.AppendVarint(nil, v)); got != want {
				t.Errorf("%d takes %d bytes, not %d", v, want, got)
			}
		}
	}
}

// rawRecord puts a true length before parts: numbers as varints, strings as they are.
func rawRecord(parts ...any) []byte {
	body := []byte{0}
	for _, part := range parts {
		if s, ok := part.(string); ok {
			body = append(body, s...)
		} else {
			body = binary.AppendVarint(body, int64(part.(int)))
		}
	}
	return append(binary.AppendVarint(nil, int64(len(body))), body...)
}

// Zero, padded to five bytes and to six. Java reads at most five as an int32.
const longZero, overlongZero = "\x80\x80\x80\x80\x00", "\x80\x80\x80\x80\x80\x00"

var lyingRecords = map[string][]byte{
	"zero length":                 {0},
	"negative length":             {1, 0, 0, 0, 1, 1, 0},
	"huge length":                 append(binary.AppendVarint(nil, math.MaxInt64), 0, 0, 0, 1, 1, 0),
	"overlong length":             []byte("\x8c\x80\x80\x80\x80\x00\x00\x00\x00\x01\x01\x00"),
	"endless timestamp":           rawRecord(longZero[:4]+longZero[:4]+longZero, 0, -1, -1, 0),
	"negative offset":             rawRecord(0, -1, -1, -1, 0),
	"offset beyond an int32":      rawRecord(0, "\x80\x80\x80\x80\x10", -1, -1, 0),
	"overlong offset":             rawRecord(0, overlongZero, -1, -1, 0),
	"key beyond the record":       rawRecord(0, 0, 9, "key", -1, 0),
	"overlong key length":         rawRecord(0, 0, overlongZero, -1, 0),
	"value beyond the record":     rawRecord(0, 0, -1, math.MaxInt32, "value", 0),
	"no header count":             rawRecord(0, 0, -1, -1),
	"negative header count":       rawRecord(0, 0, -1, -1, -1),
	"huge header count":           rawRecord(0, 0, -1, -1, math.MaxInt32, 0, 0),
	"overlong header count":       rawRecord(0, 0, -1, -1, overlongZero),
	"fewer headers than counted":  rawRecord(0, 0, -1, -1, 2, 1, "a", -1),
	"more headers than counted":   rawRecord(0, 0, -1, -1, 1, 1, "a", -1, 1, "b", -1),
	"null header key":             rawRecord(0, 0, -1, -1, 1, -1, -1),
	"header beyond the record":    rawRecord(0, 0, -1, -1, 1, 1, "a", 5, "b"),
	"bytes after the last header": rawRecord(0, 0, -1, -1, 0, "x"),
}

func TestRecordThatLiesIsRefused(t *testing.T) {
	var r Record
	for _, honest := range [][]byte{rawRecord(0, 0, -1, -1, 1, 1, "a", -1), rawRecord(overlongZero, longZero, longZero, -1, longZero)} {
		_, err := r.Decode(honest)
		must(t, err)
	}
	for name, b := range lyingRecords {
		// The bytes of a neighbor must not make up for what a record lacks.
		if _, err := r.Decode(append(bytes.Clone(b), make([]byte, 100)...)); !errors.Is(err, ErrCorrupt) {
			t.Errorf("%s: got %v, want %v", name, err, ErrCorrupt)
		}
	}
}

func TestRecordCutAnywhereIsRefused(t *testing.T) {
	whole := javaRecords[0].AppendTo(nil)
	for n := range whole {
		if _, err := new(Record).Decode(whole[:n]); !errors.Is(err, ErrCorrupt) {
			t.Errorf("%d of %d bytes: got %v, want %v", n, len(whole), err, ErrCorrupt)
		}
	}
}

func TestAppendingToADecodedFieldLeavesTheBatchAlone(t *testing.T) {
	plain := unhex(javaPlain)
	var r Record
	_, err := r.Decode(plain)
	must(t, err)
	key, value, rest := NextHeader(r.Headers)
	for _, field := range [][]byte{r.Key, r.Value, r.Headers, key, value, rest} {
		_ = append(field, 0xff)
	}
	if want := unhex(javaPlain); !bytes.Equal(plain, want) {
		t.Errorf("the batch became\n%x from\n%x", plain, want)
	}
}

func TestRecordsAreEncodedAndDecodedWithoutAllocating(t *testing.T) {
	buffer := make([]byte, 0, 100)
	var r Record
	allocations := testing.AllocsPerRun(10, func() {
		if _, err := r.Decode(javaRecords[0].AppendTo(buffer)); err != nil {
			t.Fatal(err)
		}
		NextHeader(r.Headers)
	})
	if allocations != 0 {
		t.Errorf("%v allocations for a record, want none", allocations)
	}
}

func FuzzRecordThatDecodesEncodesToItself(f *testing.F) {
	f.Add(unhex(javaPlain))
	for _, b := range lyingRecords {
		f.Add(b)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		NextHeader(b)
		var first, second Record
		rest, err := first.Decode(b)
		if fullRest, fullErr := second.decodeAny(b); !errors.Is(err, fullErr) || err == nil && (len(rest) != len(fullRest) || !cmp.Equal(first, second)) {
			t.Fatalf("the shortcut gives %+v and %v, and the long way %+v and %v", first, err, second, fullErr)
		}
		if err != nil {
			return
		}
		if first.Size() > len(b)-len(rest) {
			t.Fatalf("a record of %d bytes came from %d", first.Size(), len(b)-len(rest))
		}
		_, err = second.Decode(first.AppendTo(nil))
		must(t, err)
		if diff := cmp.Diff(first, second); diff != "" {
			t.Errorf("(-first +second):\n%s", diff)
		}
	})
}

func TestShortcutDecodesAsTheFullPathDoes(t *testing.T) {
	taken := 0
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.OneOf(rapid.IntRange(0, 70), rapid.IntRange(8180, 8200))
		in := Record{
			OffsetDelta: int32(size.Draw(t, "offset")), TimestampDelta: int64(size.Draw(t, "time") - 3),
			Value: make([]byte, size.Draw(t, "value")),
		}
		if n := size.Draw(t, "key") - 1; n >= 0 {
			in.Key = make([]byte, n)
		}
		src := append(in.AppendTo(nil), make([]byte, rapid.IntRange(0, 4).Draw(t, "rest"))...)
		for range rapid.IntRange(0, 2).Draw(t, "damage") {
			src[rapid.IntRange(0, min(len(src), 16)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
		}

		var small, full Record
		if _, _, _, _, size := DecodeUsual(src); size > 0 {
			rest, _ := small.Decode(src)
			taken++
			fullRest, err := full.decodeAny(src)
			if diff := cmp.Diff(full, small); err != nil || diff != "" || len(rest) != len(fullRest) {
				t.Fatalf("the full path gives %v and leaves %d bytes, not %d:\n%s", err, len(fullRest), len(rest), diff)
			}
		}
	})
	if taken == 0 {
		t.Error("no record took the shortcut")
	}
}

func TestTheShortWayEncodesAsTheFullOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.OneOf(rapid.IntRange(-1, 70), rapid.IntRange(8100, 8200))
		field := func(name string) []byte {
			if n := size.Draw(t, name); n >= 0 {
				return bytes.Repeat([]byte(name[:1]), n)
			}
			return nil
		}
		r := Record{OffsetDelta: int32(size.Draw(t, "offset")), TimestampDelta: int64(size.Draw(t, "time")), Key: field("key"), Value: field("value")}
		full := r.appendAny([]byte("x"))
		dirty := bytes.Repeat([]byte("x"), len(full))
		if got := r.AppendTo(dirty[:1]); !bytes.Equal(got, full) || r.Size() != len(full)-1 {
			t.Fatalf("got %x and a size of %d, want %x", got, r.Size(), full)
		}
	})
}

func BenchmarkDecodeRecord(b *testing.B) {
	record := Record{OffsetDelta: 70, Key: make([]byte, 12), Value: make([]byte, 100)}
	src := record.AppendTo(nil)
	for name, decode := range map[string]func([]byte) ([]byte, error){"shortcut": record.Decode, "full": record.decodeAny} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, _ = decode(src)
			}
		})
	}
}
