package log

import (
	"encoding/binary"
	"hash/crc32"
	"testing"

	. "github.com/sluice/sluice/minibroker/internal/testkit"
	"github.com/sluice/sluice/minibroker/internal/vfs"
)

// These files are Go structs laid end to end, and one that no longer fits is taken for
// damage and rebuilt. So a directory of an old release still opens after a field has
// been added or moved, and only these tests notice. Such a change needs a new format version.

// counting returns a file whose numbers are 1, 2, 3 and so on. Each character of layout
// is a number's width in bytes, and # is a list's count of one.
func counting(layout string) (b []byte) {
	var n byte
	for _, c := range layout {
		switch c {
		case ' ':
		case '#':
			b = append(b, 0, 0, 0, 1)
		default:
			n++
			b = append(append(b, make([]byte, c-'1')...), n)
		}
	}
	return binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b))
}

func TestTheCheckpointKeepsTheLayoutOfVersion1(t *testing.T) {
	c, err := decodeCheckpoint(counting("#888888888 84 84  #48  #828 44888 44888 44888 44888 44888 8884  #88  #888  #8888"))
	Must(t, err)
	Equal(t, "segments", c.segments, []segmentSummary{{
		Extent:  extent{Base: 1, Next: 2, Size: 3, AgeFrom: 4, WrittenAt: 5, MaxTimestamp: 6, MaxTimestampAt: 7, IndexedPosition: 8, IndexedTimestamp: 9},
		Offsets: indexSummary{Count: 10, Checksum: 11}, Times: indexSummary{Count: 12, Checksum: 13},
	}})
	Equal(t, "epochs", c.epochs, epochs{{Epoch: 14, Offset: 15}})
	p := Producer{ID: 16, Epoch: 17, LastWrite: 18, LastTimestamp: 44, OpenedAt: 45, MarkedAt: 46, CoordinatorEpoch: 47}
	for i := range p.Batches {
		n := int64(19 + 5*i)
		p.Batches[i] = sequenced{FirstSequence: int32(n), LastSequence: int32(n + 1), Receipt: Receipt{First: n + 2, Next: n + 3, MaxTimestamp: n + 4}}
	}
	Equal(t, "producers", c.producers, []Producer{p})
	Equal(t, "compaction", c.cleaned, []cleaned{{UpTo: 48, Horizon: 49}})
	Equal(t, "unsettled transactions", c.txns.unsettled, []transaction{{ProducerID: 50, First: 51, Marker: 52}})
	Equal(t, "aborted transactions", c.txns.aborted, []abort{{ProducerID: 53, First: 54, Marker: 55, Stable: 56}})
}

func TestTheWatermarksKeepTheLayoutOfVersion1(t *testing.T) {
	disk := newDisk(t)
	l := open(t, disk)
	Must(t, vfs.WriteFile(disk, dir+"/watermarks", counting("88")))
	Equal(t, "watermarks", l.readWatermarks(), watermarks{Flushed: 1, High: 2})
}
