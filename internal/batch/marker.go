package batch

import "encoding/binary"

// The types of control record that end a transaction.
const (
	abortType  = 0
	commitType = 1
)

// A Marker ends a producer's transaction in one partition.
type Marker struct {
	Commit           bool
	CoordinatorEpoch int32
}

// Build returns the sealed control batch that holds the marker.
func (m Marker) Build(producerID int64, epoch int16, millis int64) []byte {
	key := []byte{0, 0, 0, abortType} // each of key and value starts with an int16 version
	if m.Commit {
		key[3] = commitType
	}
	record := Record{Key: key, Value: binary.BigEndian.AppendUint32([]byte{0, 0}, uint32(m.CoordinatorEpoch))}
	b := record.AppendTo(make([]byte, HeaderSize))
	h := Header{
		LeaderEpoch: -1, Attributes: Transactional | Control, BaseTimestamp: millis, MaxTimestamp: millis,
		ProducerID: producerID, ProducerEpoch: epoch, BaseSequence: -1, Count: 1,
	}
	h.Seal(b)
	return b
}

// ParseMarker reads what follows the header of a control batch. It reports false
// for another kind of control record, and for a batch that compaction has emptied.
func ParseMarker(records []byte) (Marker, bool) {
	var record Record
	if _, err := record.Decode(records); err != nil || len(record.Key) < 4 || len(record.Value) < 6 {
		return Marker{}, false
	}
	kind := binary.BigEndian.Uint16(record.Key[2:])
	m := Marker{Commit: kind == commitType, CoordinatorEpoch: int32(binary.BigEndian.Uint32(record.Value[2:]))}
	return m, kind == abortType || kind == commitType
}
