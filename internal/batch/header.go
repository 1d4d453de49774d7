package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
)

// HeaderSize is the number of bytes before a batch's records.
const HeaderSize = 61

const (
	magic = 2

	lengthAt      = 8
	leaderEpochAt = 12
	magicAt       = 16
	checksumAt    = 17
	attributesAt  = 21
)

var (
	// ErrCorrupt reports a batch or record whose bytes contradict each other.
	ErrCorrupt = errors.New("corrupt record batch")
	// ErrShort reports bytes that end before the batch's header does.
	ErrShort = errors.New("record batch is cut short")
	// ErrOldFormat reports a message set from before Kafka 0.11.
	ErrOldFormat = errors.New("records are in a format older than Kafka 0.11")
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Attributes holds a batch's codec and flags.
type Attributes int16

// The flags among a batch's attributes.
const (
	LogAppendTime Attributes = 0x08 // every record's time is the batch's MaxTimestamp
	Transactional Attributes = 0x10
	Control       Attributes = 0x20 // a transaction marker, hidden from applications
	DeleteHorizon Attributes = 0x40 // BaseTimestamp is when compaction may drop tombstones

	codecMask Attributes = 0x07
)

// Has reports whether a flag is set.
func (a Attributes) Has(flag Attributes) bool { return a&flag != 0 }

// Codec returns the codec that compressed the records.
func (a Attributes) Codec() Codec { return Codec(a & codecMask) }

// WithCodec returns the same flags with another codec.
func (a Attributes) WithCodec(c Codec) Attributes { return a&^codecMask | Attributes(c) }

// A Header describes a batch. Timestamps are Unix milliseconds. A batch from a
// producer that is not idempotent has -1 as its ID, epoch and sequence.
type Header struct {
	BaseOffset      int64
	Size            int // of the whole batch, header included
	LeaderEpoch     int32
	Attributes      Attributes
	LastOffsetDelta int32
	BaseTimestamp   int64
	MaxTimestamp    int64
	ProducerID      int64
	ProducerEpoch   int16
	BaseSequence    int32
	Count           int32
}

// ParseHeader reads the header at the start of b, which need not hold the rest
// of the batch: compare Size with what is there before slicing.
func ParseHeader(b []byte) (Header, error) {
	if len(b) > magicAt && b[magicAt] != magic {
		if b[magicAt] < magic {
			return Header{}, ErrOldFormat
		}
		return Header{}, fmt.Errorf("%w: unknown magic %d", ErrCorrupt, b[magicAt])
	}
	if len(b) < HeaderSize {
		return Header{}, ErrShort
	}
	be := binary.BigEndian
	length := be.Uint32(b[lengthAt:])
	if length < HeaderSize-leaderEpochAt || length > math.MaxInt32-leaderEpochAt {
		return Header{}, fmt.Errorf("%w: impossible length %d", ErrCorrupt, int32(length))
	}
	return Header{
		BaseOffset:      int64(be.Uint64(b)),
		Size:            leaderEpochAt + int(length),
		LeaderEpoch:     int32(be.Uint32(b[leaderEpochAt:])),
		Attributes:      Attributes(be.Uint16(b[attributesAt:])),
		LastOffsetDelta: int32(be.Uint32(b[23:])),
		BaseTimestamp:   int64(be.Uint64(b[27:])),
		MaxTimestamp:    int64(be.Uint64(b[35:])),
		ProducerID:      int64(be.Uint64(b[43:])),
		ProducerEpoch:   int16(be.Uint16(b[51:])),
		BaseSequence:    int32(be.Uint32(b[53:])),
		Count:           int32(be.Uint32(b[57:])),
	}, nil
}

// Seal writes h over the first HeaderSize bytes of b, which is a whole batch,
// with b's own length and a new checksum. It ignores h.Size.
func (h *Header) Seal(b []byte) {
	be := binary.BigEndian
	Place(b, h.BaseOffset, h.LeaderEpoch)
	be.PutUint32(b[lengthAt:], uint32(len(b)-leaderEpochAt))
	b[magicAt] = magic
	be.PutUint16(b[attributesAt:], uint16(h.Attributes))
	be.PutUint32(b[23:], uint32(h.LastOffsetDelta))
	be.PutUint64(b[27:], uint64(h.BaseTimestamp))
	be.PutUint64(b[35:], uint64(h.MaxTimestamp))
	be.PutUint64(b[43:], uint64(h.ProducerID))
	be.PutUint16(b[51:], uint16(h.ProducerEpoch))
	be.PutUint32(b[53:], uint32(h.BaseSequence))
	be.PutUint32(b[57:], uint32(h.Count))
	be.PutUint32(b[checksumAt:], crc32.Checksum(b[attributesAt:], castagnoli))
}

// Place sets the two fields that a broker assigns. The checksum covers neither.
func Place(b []byte, baseOffset int64, leaderEpoch int32) {
	binary.BigEndian.PutUint64(b, uint64(baseOffset))
	binary.BigEndian.PutUint32(b[leaderEpochAt:], uint32(leaderEpoch))
}

// Verify checks the checksum of b, which is exactly one batch.
func Verify(b []byte) error {
	if len(b) < HeaderSize {
		return ErrShort
	}
	if binary.BigEndian.Uint32(b[checksumAt:]) != crc32.Checksum(b[attributesAt:], castagnoli) {
		return fmt.Errorf("%w: checksum does not match", ErrCorrupt)
	}
	return nil
}

// LastOffset returns the last offset that the batch spans. Compaction may have
// removed the record that had it.
func (h *Header) LastOffset() int64 { return h.BaseOffset + int64(h.LastOffsetDelta) }

// NextOffset returns the offset to read after this batch.
func (h *Header) NextOffset() int64 { return h.LastOffset() + 1 }

// Timestamp returns the time of a record with that TimestampDelta.
func (h *Header) Timestamp(delta int64) int64 {
	if h.Attributes.Has(LogAppendTime) {
		return h.MaxTimestamp
	}
	return h.BaseTimestamp + delta
}

// AddSequence returns the sequence number n records after seq. Sequences wrap
// to zero, never to a negative number.
func AddSequence(seq, n int32) int32 { return (seq + n) & math.MaxInt32 }
