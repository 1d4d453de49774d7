package log

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
)

const checkpointName = "checkpoint"

// A checkpoint is a log's state at a moment when all of it had been synced.
// The file holds these lists, each after an int32 count, and then a CRC.
// Numbers are big-endian, and fields are stored in the order declared.
type checkpoint struct {
	segments  []segmentSummary
	epochs    epochs
	producers []Producer
	cleaned   []cleaned // exactly one
	txns      transactions
}

// A segmentSummary lets recovery trust a segment without reading its batches.
// Having the indexes' checksums here also means that they need no fsync.
type segmentSummary struct {
	Extent  extent
	Offsets indexSummary
	Times   indexSummary
}

type indexSummary struct {
	Count    int64
	Checksum uint32
}

// end returns the offset up to which the checkpoint knows the log.
func (c *checkpoint) end() int64 {
	if len(c.segments) == 0 {
		return 0
	}
	return c.segments[len(c.segments)-1].Extent.Next
}

func (l *Log) encodeCheckpoint() []byte {
	summaries := make([]segmentSummary, len(l.segments))
	for i, s := range l.segments {
		summaries[i] = segmentSummary{
			Extent:  s.extent,
			Offsets: indexSummary{s.offsets.count, s.offsets.checksum},
			Times:   indexSummary{s.times.count, s.times.checksum},
		}
	}
	b := appendList(appendList(appendList(nil, summaries), l.epochs), l.producers.sorted())
	b = appendList(b, []cleaned{l.cleaned})
	return appendChecksum(appendList(appendList(b, l.txns.unsettled), l.txns.aborted))
}

var errBadCheckpoint = errors.New("the checkpoint is not valid")

func decodeCheckpoint(data []byte) (checkpoint, error) {
	var c checkpoint
	rest, ok := cutChecksum(data)
	if ok {
		c.segments, rest, ok = cutList[segmentSummary](rest)
	}
	if ok {
		c.epochs, rest, ok = cutList[epochStart](rest)
	}
	if ok {
		c.producers, rest, ok = cutList[Producer](rest)
	}
	if ok {
		c.cleaned, rest, ok = cutList[cleaned](rest)
	}
	if ok {
		c.txns.unsettled, rest, ok = cutList[transaction](rest)
	}
	if ok {
		c.txns.aborted, rest, ok = cutList[abort](rest)
	}
	if !ok || len(rest) > 0 || len(c.cleaned) != 1 {
		return checkpoint{}, errBadCheckpoint
	}
	return c, nil
}

// appendList needs T to be of fixed size, and then cannot fail.
func appendList[T any](dst []byte, list []T) []byte {
	dst, _ = binary.Append(binary.BigEndian.AppendUint32(dst, uint32(len(list))), binary.BigEndian, list)
	return dst
}

func cutList[T any](b []byte) (list []T, rest []byte, ok bool) {
	if len(b) < 4 {
		return nil, nil, false
	}
	count, b := binary.BigEndian.Uint32(b), b[4:]
	if uint64(count)*uint64(binary.Size(new(T))) > uint64(len(b)) {
		return nil, nil, false
	}
	list = make([]T, count)
	n, err := binary.Decode(b, binary.BigEndian, list)
	return list, b[n:], err == nil
}

func appendChecksum(b []byte) []byte { return binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b)) }

func cutChecksum(b []byte) (body []byte, ok bool) {
	if len(b) < crc32.Size {
		return nil, false
	}
	body, sum := b[:len(b)-crc32.Size], b[len(b)-crc32.Size:]
	return body, crc32.ChecksumIEEE(body) == binary.BigEndian.Uint32(sum)
}
