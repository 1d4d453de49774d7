package minibroker

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/sluice/sluice/internal/batch"
	"github.com/sluice/sluice/internal/wire"
	. "github.com/sluice/sluice/minibroker/internal/testkit"
	"github.com/sluice/sluice/minibroker/internal/vfs"
)

// readUntilDamage reads as a consumer would, and reports whether it was stopped.
func (c *cluster) readUntilDamage() (records []string, stopped bool) {
	for offset := int64(0); ; {
		p := Fetched(c.Do(FetchRequest("t", offset)))[0]
		if p.ErrorCode != 0 || len(p.RecordBatches) == 0 {
			return records, wire.Code(p.ErrorCode) == wire.KafkaStorageError
		}
		for rest := p.RecordBatches; len(rest) > 0; {
			h, err := batch.ParseHeader(rest)
			Must(c.t, err)
			if batch.Verify(rest[:h.Size]) != nil {
				return records, true
			}
			records, offset, rest = append(records, Listing(Decode(c.t, rest[:h.Size]))...), h.NextOffset(), rest[h.Size:]
		}
	}
}

func TestDamageToAnyFlushedByteIsReportedWithItsFile(t *testing.T) {
	const epochAt, epochEnd = 12, 16 // nothing covers a batch's leader epoch
	synctest.Test(t, func(t *testing.T) {
		c := startCluster(t, Config{}, vfs.NewMem(), "log.flush.interval.messages=1")
		c.Create("t", 1, "internal.segment.bytes=400", "index.interval.bytes=100")
		for i := range 9 {
			c.put(fmt.Sprint("a=", i), fmt.Sprint("b=", i))
		}
		written, batchSize := c.listing(), len(Keyed("a=0", "b=0").Bytes(t))
		synctest.Wait()
		killed := c.disk.AfterKill()
		c.stop()

		found := map[string]int{}
		for _, disk := range []*vfs.Mem{killed, c.disk} {
			for _, base := range []int{0, 10} {
				name := fmt.Sprintf("node-1/t-0/%020d.log", base)
				sound, err := vfs.ReadFile(disk, name)
				Must(t, err)
				for at := 0; at < len(sound); at += int(Seeds(13, 1)) {
					if field := at % batchSize; field >= epochAt && field < epochEnd {
						continue
					}
					for bit := range int(Seeds(1, 8)) {
						damaged, data := disk.AfterKill(), slices.Clone(sound)
						data[at] ^= 1 << ((at + bit) % 8)
						Must(t, vfs.WriteFile(damaged, name, data))
						found[wantReported(t, damaged, name, written)]++
						left, err := vfs.ReadFile(damaged, name)
						Must(t, err)
						Equal(t, "the file is left as it was", string(left), string(data))
					}
				}
			}
		}
		t.Log(found)
		Equal(t, "ways in which damage was found", len(found), 2)
	})
}

func wantReported(t *testing.T, disk *vfs.Mem, name string, written []string) (when string) {
	f, err := tryStart(t, Config{}, disk)
	if err != nil {
		WantError(t, err, name, "damaged")
		return "at the start"
	}
	defer f.stop()
	read, stopped := (&cluster{f, disk}).readUntilDamage()
	Equal(t, "records before the damage", strings.Join(read, " "), strings.Join(written[:len(read)], " "))
	Equal(t, "the reader was stopped", stopped, true)
	Equal(t, "the log names the file", strings.Contains(f.journal.String(), name+" is damaged"), true)
	return "when read"
}
