package offsets

import (
	"cmp"
	"encoding/base64"
	"math"
	"math/bits"
	"slices"
)

// A Span is the offsets from From up to, and not including, To.
type Span struct{ From, To int64 }

// Done is the offsets of a partition that are finished although earlier ones are
// not. Its methods leave it as it is, so it can be shared.
type Done struct {
	Spans []Span // in order, and neither empty nor touching
	// Epoch is the leader epoch that reading had come to. Only a log that has it, and only
	// up to its end there, has the records that were finished at these offsets.
	Epoch int32
}

// End returns the offset after the last, or 0 if there is none.
func (d Done) End() int64 {
	if len(d.Spans) == 0 {
		return 0
	}
	return d.Spans[len(d.Spans)-1].To
}

// Has reports whether an offset is finished.
func (d Done) Has(offset int64) bool {
	rest := d.endingAfter(offset)
	return len(rest) > 0 && rest[0].From <= offset
}

func (d Done) endingAfter(offset int64) []Span {
	i, _ := slices.BinarySearchFunc(d.Spans, offset, func(s Span, offset int64) int { return cmp.Compare(s.To-1, offset) })
	return d.Spans[i:]
}

// From returns what lies at or after an offset.
func (d Done) From(offset int64) Done {
	rest := d.endingAfter(offset)
	if len(rest) == 0 {
		return Done{}
	}
	if rest[0].From < offset {
		rest = slices.Clone(rest)
		rest[0].From = offset
	}
	return Done{rest, d.Epoch}
}

// Before returns what lies before an offset.
func (d Done) Before(offset int64) Done {
	kept := slices.DeleteFunc(slices.Clone(d.Spans), func(s Span) bool { return s.From >= offset })
	if len(kept) == 0 {
		return Done{}
	}
	last := &kept[len(kept)-1]
	last.To = min(last.To, offset)
	return Done{kept, d.Epoch}
}

// With returns what is finished in either.
func (d Done) With(other Done) Done {
	switch {
	case len(other.Spans) == 0:
		return d
	case len(d.Spans) == 0:
		return other
	}
	all := slices.Concat(d.Spans, other.Spans)
	slices.SortFunc(all, func(a, b Span) int { return cmp.Compare(a.From, b.From) })
	merged := all[:1]
	for _, s := range all[1:] {
		if last := &merged[len(merged)-1]; s.From <= last.To {
			last.To = max(last.To, s.To)
		} else {
			merged = append(merged, s)
		}
	}
	return Done{merged, max(d.Epoch, other.Epoch)}
}

// packSpans writes, as base64, as many of the first spans as fit in room bytes.
//
// Each gives two numbers: one more than its distance from the last one's end, or
// from base, and its length. A number of n bits follows n-1 zeros (Elias's gamma
// code). That costs about a bit an offset where finished and unfinished ones are
// mixed, as a bitmap would, and three bytes for a lone gap among thousands.
func packSpans(base int64, spans []Span, room int) string {
	var w bitWriter
	limit := base64.RawURLEncoding.DecodedLen(max(room, 0)) * 8
	for _, s := range spans {
		distance, length := uint64(s.From-base)+1, uint64(s.To-s.From)
		if w.count+gammaBits(distance)+gammaBits(length) > limit {
			break
		}
		w.gamma(distance)
		w.gamma(length)
		base = s.To
	}
	return base64.RawURLEncoding.EncodeToString(w.bytes)
}

// unpackSpans returns nothing for text that packSpans cannot have written.
func unpackSpans(base int64, text string) (spans []Span) {
	packed, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil {
		return nil
	}
	for r := (bitReader{bytes: packed}); !r.atPadding(); {
		distance, length := r.gamma()-1, r.gamma()
		if distance < 0 || distance == 0 && len(spans) > 0 || length == 0 || length > math.MaxInt64-base-distance {
			return nil
		}
		spans = append(spans, Span{base + distance, base + distance + length})
		base += distance + length
	}
	return spans
}

func gammaBits(n uint64) int { return 2*bits.Len64(n) - 1 }

type bitWriter struct {
	bytes []byte
	count int
}

func (w *bitWriter) gamma(n uint64) {
	for i := gammaBits(n) - 1; i >= 0; i-- {
		if w.count%8 == 0 {
			w.bytes = append(w.bytes, 0)
		}
		w.bytes[w.count/8] |= byte(n>>i&1) << (7 - w.count%8)
		w.count++
	}
}

type bitReader struct {
	bytes []byte
	count int
}

func (r *bitReader) left() int { return len(r.bytes)*8 - r.count }

func (r *bitReader) atPadding() bool {
	return r.left() == 0 || r.left() < 8 && r.bytes[r.count/8]<<(r.count%8) == 0
}

func (r *bitReader) bit() int64 {
	bit := r.bytes[r.count/8] >> (7 - r.count%8) & 1
	r.count++
	return int64(bit)
}

// gamma returns 0 for a number that is cut off or too large.
func (r *bitReader) gamma() int64 {
	for zeros := 0; zeros < 63 && zeros < r.left(); zeros++ {
		if r.bit() == 0 {
			continue
		}
		n := int64(1)
		for range zeros {
			n = n<<1 | r.bit()
		}
		return n
	}
	return 0
}
