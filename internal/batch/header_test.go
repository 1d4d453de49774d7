package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"testing"

	"pgregory.net/rapid"
)

func TestSealedHeaderParsesBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.Make[Header]().Draw(t, "header")
		b := append(make([]byte, HeaderSize), rapid.SliceOf(rapid.Byte()).Draw(t, "records")...)
		want.Seal(b)
		want.Size = len(b)

		must(t, Verify(b))
		got, err := ParseHeader(b[:HeaderSize])
		must(t, err)
		if got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	})
}

func TestChecksumNoticesAnyBitFromItselfOn(t *testing.T) {
	b := unhex(javaBatches["none"].hex)
	for bit := range 8 * len(b) {
		b[bit/8] ^= 1 << (bit % 8)
		if noticed := errors.Is(Verify(b), ErrCorrupt); noticed != (bit/8 >= checksumAt) {
			t.Fatalf("flipping a bit of byte %d: noticed is %t", bit/8, noticed)
		}
		b[bit/8] ^= 1 << (bit % 8)
	}
}

func TestPlaceChangesOnlyWhatABrokerAssigns(t *testing.T) {
	b := unhex(javaBatches["none"].hex)
	Place(b, math.MaxInt64-2, 12)

	must(t, Verify(b))
	got, err := ParseHeader(b)
	must(t, err)
	want := javaHeader
	want.Size, want.BaseOffset, want.LeaderEpoch = len(b), math.MaxInt64-2, 12
	if got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestBadHeaderIsRefusedForItsReason(t *testing.T) {
	valid := unhex(javaBatches["none"].hex)
	withMagic := func(m byte) []byte {
		b := bytes.Clone(valid)
		b[magicAt] = m
		return b
	}
	withLength := func(n int32) []byte {
		b := bytes.Clone(valid)
		binary.BigEndian.PutUint32(b[lengthAt:], uint32(n))
		return b
	}
	for name, c := range map[string]struct {
		b    []byte
		want error
	}{
		"nothing":                       {nil, ErrShort},
		"a byte short":                  {valid[:HeaderSize-1], ErrShort},
		"magic 0":                       {withMagic(0), ErrOldFormat},
		"magic 1, smaller than a batch": {withMagic(1)[:34], ErrOldFormat},
		"magic 3":                       {withMagic(3), ErrCorrupt},
		"magic 255":                     {withMagic(255), ErrCorrupt},
		"negative length":               {withLength(-1), ErrCorrupt},
		"length within the header":      {withLength(48), ErrCorrupt},
		"least length":                  {withLength(49), nil},
		"greatest length":               {withLength(math.MaxInt32 - 12), nil},
		"size beyond an int32":          {withLength(math.MaxInt32 - 11), ErrCorrupt},
	} {
		if _, err := ParseHeader(c.b); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
	if err := Verify(valid[:HeaderSize-1]); !errors.Is(err, ErrShort) {
		t.Errorf("Verify: got %v, want %v", err, ErrShort)
	}
}

func TestNextOffsetCountsRecordsThatCompactionRemoved(t *testing.T) {
	h := Header{BaseOffset: 100, LastOffsetDelta: 9, Count: 2}
	if last, next := h.LastOffset(), h.NextOffset(); last != 109 || next != 110 {
		t.Errorf("last is %d and next is %d, want 109 and 110", last, next)
	}
}

func TestLogAppendTimeOverridesARecordsOwn(t *testing.T) {
	h, r := Header{BaseTimestamp: 1000, MaxTimestamp: 5000}, Record{TimestampDelta: -7}
	if got := h.Timestamp(r.TimestampDelta); got != 993 {
		t.Errorf("create time is %d, want 993", got)
	}
	h.Attributes |= LogAppendTime
	if got := h.Timestamp(r.TimestampDelta); got != 5000 {
		t.Errorf("log append time is %d, want 5000", got)
	}
}

func TestChangingTheCodecKeepsTheFlags(t *testing.T) {
	a := (Transactional | Control).WithCodec(LZ4).WithCodec(Zstd)
	if a != 0x34 || a.Codec() != Zstd || !a.Has(Control) || a.Has(LogAppendTime) {
		t.Errorf("attributes are %#x, want 0x34", a)
	}
}

func TestSequencesWrapToZero(t *testing.T) {
	for _, c := range [][3]int32{{0, 5, 5}, {math.MaxInt32 - 1, 1, math.MaxInt32}, {math.MaxInt32, 1, 0}, {math.MaxInt32 - 2, 10, 7}} {
		if got := AddSequence(c[0], c[1]); got != c[2] {
			t.Errorf("%d + %d is %d, want %d", c[0], c[1], got, c[2])
		}
	}
}

func FuzzHeaderThatParsesSealsToTheSameBytes(f *testing.F) {
	f.Add(unhex(javaBatches["none"].hex))
	f.Fuzz(func(t *testing.T, b []byte) {
		h, err := ParseHeader(b)
		if err != nil || h.Size > len(b) {
			return
		}
		b = b[:h.Size]
		sealed := bytes.Clone(b)
		h.Seal(sealed)
		if intact := Verify(b) == nil; bytes.Equal(sealed, b) != intact {
			t.Errorf("%x seals to %x, and intact is %t", b, sealed, intact)
		}
		if !bytes.Equal(sealed[attributesAt:], b[attributesAt:]) {
			t.Errorf("sealing %x changed its fields to %x", b, sealed)
		}
	})
}
