package server_test

import (
	"bytes"
	"testing"

	"github.com/sluice/sluice/internal/batch"
	. "github.com/sluice/sluice/minibroker/internal/testkit"
)

// The batch gets a true checksum, which a fuzzer would never find for itself.
func FuzzABatchIsRefusedWholeOrReadsBack(f *testing.F) {
	for _, codec := range codecs {
		f.Add(Keyed("a=1", "b", "a=3").At(1, 3, 2).Compressed(codec).Bytes(f), uint8(codec))
	}
	f.Add(Keyed("a=1").At(1).From(7, 0, 0).Bytes(f), uint8(1))
	settings := []string{"compression.type=producer", "compression.type=snappy", "cleanup.policy=compact", "message.timestamp.type=LogAppendTime"}
	f.Fuzz(func(t *testing.T, b []byte, setting uint8) {
		h, err := batch.ParseHeader(b)
		if err != nil {
			return
		}
		b = bytes.Clone(b)
		h.Seal(b)
		withBroker(t, func(t *testing.T, f *fixture) {
			f.Create("t", 1, settings[int(setting)%len(settings)])
			stored := 0
			if Produced(f.Do(ProduceRequest("t", 0, b))).ErrorCode == 0 {
				stored = int(h.Count)
			}
			Equal(t, "records read back", len(f.ReadAll("t")), stored)
		})
	})
}
