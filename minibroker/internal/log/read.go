package log

import (
	"errors"
	"io/fs"
	"slices"
	"sort"

	"github.com/sluice/sluice/internal/batch"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/minibroker/internal/vfs"
)

// A Span is a run of bytes in a segment file. It stays readable until Release,
// even if the segment is deleted first. The zero value is empty.
type Span struct {
	File     *vfs.Handle
	Position int64
	Size     int
	// AtSegmentEnd is set if what follows is in the next segment, so that
	// waiting would not make this span any longer.
	AtSegmentEnd bool
	// Withheld is set if the span is empty because its first batch is too large.
	Withheld bool
}

// Release lets go of the file, and empties the span.
func (s *Span) Release() {
	if s.File != nil {
		s.File.Release()
	}
	*s = Span{}
}

// Read finds the batches from the one that holds offset up to the offset limit,
// in one segment. As in Kafka, the span stops at maxBytes even in the middle of
// a batch. If the first batch is larger than that, the span is empty, or with
// atLeastOne is that whole batch.
func (l *Log) Read(offset, limit int64, maxBytes int, atLeastOne bool) (Span, error) {
	span, _, err := l.read(offset, limit, maxBytes, atLeastOne, false)
	return span, err
}

// read also returns an offset that the span ends before: if asked, a near one.
func (l *Log) read(offset, limit int64, maxBytes int, atLeastOne, near bool) (Span, int64, error) {
	if offset >= limit {
		return Span{}, limit, nil
	}
	for {
		s, err := l.borrow(func(segments []*segment) int { return holding(segments, offset) })
		if s == nil {
			return Span{}, limit, err
		}
		var span Span
		if offset < s.Base {
			err = wire.OffsetOutOfRange // it has just been deleted
		} else if span, err = l.span(s, offset, limit, maxBytes, atLeastOne); err != nil {
			err = readError(err)
		}
		if span.Size == 0 {
			s.file.Release()
		}
		if l.overtaken(s, err) {
			continue
		}
		if near && (span.Size > 0 || span.Withheld) {
			limit = s.offsetBeyond(span.Position + int64(span.Size))
		}
		return span, limit, err
	}
}

// offsetBeyond returns an offset that is above all those before position. If the
// index cannot be read it is only further off.
func (s *segment) offsetBeyond(position int64) int64 {
	beyond := s.Next
	sort.Search(int(s.offsets.count), func(i int) bool {
		last, at, err := s.offsets.entry(int64(i))
		past := at > position || at == position && i > 0 // Kafka's search misses a tie in the first entry
		if err == nil && past {
			beyond = s.Base + last
		}
		return past
	})
	return beyond
}

// holding returns the index of the first segment that ends after offset.
func holding(segments []*segment, offset int64) int {
	return sort.Search(len(segments), func(i int) bool { return segments[i].Next > offset })
}

// overtaken reports whether err came of s being replaced or deleted while it was
// read. A reader keeps only the batches alive, and not the indexes.
func (l *Log) overtaken(s *segment, err error) bool {
	if !errors.Is(err, ErrClosed) {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return !slices.ContainsFunc(l.segments, func(live *segment) bool { return live.file == s.file })
}

func (l *Log) span(s *segment, offset, limit int64, maxBytes int, atLeastOne bool) (Span, error) {
	start, firstSize, err := l.locate(s, offset)
	if err != nil || firstSize > maxBytes && !atLeastOne {
		return Span{Position: start, Withheld: err == nil}, err
	}
	sound, err := l.verify(s, offset, start+min(s.Size-start, int64(max(maxBytes, firstSize))))
	if sound <= start {
		return Span{}, err // otherwise the next read meets it
	}
	end := s.Size
	if limit < s.Next {
		if end, _, err = l.locate(s, limit); err != nil || end <= start {
			return Span{}, err
		}
	}
	size := min(end, sound) - start
	return Span{File: s.file, Position: start, Size: int(size), AtSegmentEnd: limit > s.Next && start+size == end}, nil
}

// borrow returns a snapshot of the segment that choose picks, or nil if it picks
// none. The caller must release the snapshot's file.
func (l *Log) borrow(choose func([]*segment) int) (*segment, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil, ErrClosed
	}
	i := choose(l.segments)
	if i < 0 || i >= len(l.segments) {
		return nil, nil
	}
	snapshot := *l.segments[i]
	snapshot.file.Retain()
	return &snapshot, nil
}

// locate finds the first batch that ends at or after offset, which s must have.
func (l *Log) locate(s *segment, offset int64) (position int64, size int, err error) {
	from, err := s.offsets.floor(offset - s.Base)
	if err != nil {
		return 0, 0, err
	}
	c := l.walk(s, from, s.Size, seekWindow)
	defer c.close()
	err = c.skipTo(func(h *batch.Header) bool { return h.LastOffset() >= offset })
	return c.position, c.header.Size, err
}

func readError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrClosed):
		return ErrClosed
	}
	return storageError(err)
}
