package log

import (
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/sluice/sluice/minibroker/internal/vfs"
)

// An index is a file of sorted entries, each a key and a four-byte value:
//
//	.index      int32 last offset of a batch │ int32 position of that batch
//	.timeindex  int64 largest timestamp yet  │ int32 last offset of its batch
//
// Offsets are relative to the segment's base.
//
// New entries wait in memory and are written many at a time, which saves two
// system calls per batch. No entry ever changes, so a copy of an index is a
// snapshot that needs no lock.
type index struct {
	file    *vfs.Handle
	keySize int64

	count    int64
	written  int64  // how many entries the file has
	checksum uint32 // of all entries
	recent   []byte // the last entries, among them all that are unwritten
}

const (
	offsetKeySize = 4
	timeKeySize   = 8
	valueSize     = 4

	// Readers mostly follow the writer, and find their entry among these.
	entriesKeptInMemory = 64
)

func (x *index) entrySize() int64 { return x.keySize + valueSize }

func (x *index) firstRecent() int64 { return x.count - int64(len(x.recent))/x.entrySize() }

func (x *index) add(key, value int64) {
	start := len(x.recent)
	if x.keySize == offsetKeySize {
		x.recent = binary.BigEndian.AppendUint32(x.recent, uint32(key))
	} else {
		x.recent = binary.BigEndian.AppendUint64(x.recent, uint64(key))
	}
	x.recent = binary.BigEndian.AppendUint32(x.recent, uint32(value))
	x.checksum = crc32.Update(x.checksum, crc32.IEEETable, x.recent[start:])
	x.count++
}

// write brings the file up to date. If it fails, the entries stay in memory
// for the next attempt, and lookups still find them.
func (x *index) write() error {
	if x.written == x.count {
		return nil
	}
	size := x.entrySize()
	if err := x.file.Write(x.recent[(x.written-x.firstRecent())*size:], x.written*size); err != nil {
		return err
	}
	x.written = x.count
	if excess := int64(len(x.recent)) - entriesKeptInMemory*size; excess > 0 {
		x.recent = slices.Clone(x.recent[excess:])
	}
	return nil
}

func (x *index) entry(i int64) (key, value int64, err error) {
	var b []byte
	if first := x.firstRecent(); i >= first {
		b = x.recent[(i-first)*x.entrySize():]
	} else {
		b = make([]byte, x.entrySize())
		if err := x.file.Read(b, i*x.entrySize()); err != nil {
			return 0, 0, err
		}
	}
	if x.keySize == offsetKeySize {
		key = int64(binary.BigEndian.Uint32(b))
	} else {
		key = int64(binary.BigEndian.Uint64(b))
	}
	return key, int64(binary.BigEndian.Uint32(b[x.keySize:])), nil
}

// floor returns the value of the last entry whose key is at most target, or 0.
func (x *index) floor(target int64) (int64, error) {
	_, value, err := x.floorEntry(target)
	return value, err
}

func (x *index) floorEntry(target int64) (foundKey, found int64, err error) {
	low, high := int64(0), x.count
	// Probing the oldest entry in memory first keeps most searches off the disk.
	probe := min(x.firstRecent(), high-1)
	for low < high {
		key, value, err := x.entry(probe)
		if err != nil {
			return 0, 0, err
		}
		if key <= target {
			foundKey, found, low = key, value, probe+1
		} else {
			high = probe
		}
		probe = (low + high) / 2
	}
	return foundKey, found, nil
}
