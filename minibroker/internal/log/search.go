package log

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/sluice/sluice/internal/batch"
	"github.com/sluice/sluice/internal/wire"
)

// A Mark is a place in a log.
type Mark struct {
	Offset      int64
	Timestamp   int64
	LeaderEpoch int32
}

// NoMark is the answer of a search that finds nothing.
var NoMark = Mark{Offset: -1, Timestamp: noTimestamp, LeaderEpoch: NoEpoch}

// errRecordTooLarge ends a search, as in Kafka. Such a record is in a log only if the
// broker compressed it, or the limit has been lowered.
var errRecordTooLarge = fmt.Errorf("%w: a record is above max.decompressed.message.bytes", wire.InvalidRecord)

// FindTime returns the first record, in offset order, that is stamped at or
// after timestamp. Timestamps need not rise with offsets.
func (l *Log) FindTime(timestamp int64) (Mark, error) {
	return l.findTime(timestamp, l.Progress().Start)
}

// FindMaxTime returns the first record that has the log's largest timestamp. As
// in Kafka, a deleted record counts until its segment goes.
func (l *Log) FindMaxTime() (Mark, error) {
	largest := int64(noTimestamp)
	l.mu.Lock()
	for _, s := range l.segments {
		largest = max(largest, s.MaxTimestamp)
	}
	l.mu.Unlock()
	if largest == noTimestamp {
		return NoMark, nil
	}
	return l.findTime(largest, 0)
}

// findTime ignores the records before the offset from.
func (l *Log) findTime(timestamp, from int64) (Mark, error) {
	for {
		s, err := l.borrow(func(segments []*segment) int {
			return slices.IndexFunc(segments, func(s *segment) bool { return s.Next > from && s.MaxTimestamp >= timestamp })
		})
		if s == nil {
			return NoMark, err
		}
		mark, err := l.findTimeIn(s, timestamp, from)
		s.file.Release()
		if errors.Is(err, errRecordTooLarge) {
			return NoMark, err
		}
		switch err = readError(err); {
		case l.overtaken(s, err):
		case err != nil || mark != NoMark:
			return mark, err
		default:
			from = s.Next
		}
	}
}

func (l *Log) findTimeIn(s *segment, timestamp, from int64) (Mark, error) {
	relativeOffset, err := s.times.floor(timestamp)
	if err != nil {
		return NoMark, err
	}
	relativeOffset = max(relativeOffset, from-s.Base)
	position, err := s.offsets.floor(relativeOffset)
	if err != nil {
		return NoMark, err
	}
	l.mu.Lock()
	limit := l.config.MaxDecompressedBytes
	l.mu.Unlock()
	c := l.walk(s, position, s.Size, seekWindow)
	defer c.close()
	for h := &c.header; ; {
		if err := c.next(); errors.Is(err, io.EOF) {
			return NoMark, nil
		} else if err != nil {
			return NoMark, err
		}
		if h.MaxTimestamp < timestamp {
			continue
		}
		if _, err := l.verify(s, s.Base+relativeOffset, c.position+1); err != nil {
			return NoMark, err
		}
		records, err := c.records(l.shared.Codecs)
		if err != nil {
			return NoMark, err
		}
		for i := range records {
			if h.Attributes.Codec() != batch.None && len(c.plain) > limit && bodySize(&records[i]) > int64(limit) {
				return NoMark, errRecordTooLarge
			}
			mark := Mark{h.BaseOffset + int64(records[i].OffsetDelta), h.Timestamp(records[i].TimestampDelta), h.LeaderEpoch}
			if mark.Timestamp >= timestamp && mark.Offset >= from {
				return mark, nil
			}
		}
	}
}

func bodySize(r *batch.Record) int64 {
	size, _ := binary.Varint(r.AppendTo(nil))
	return size
}
