package batch

import (
	"bytes"
	"slices"
	"testing"
)

// FuzzDecompressionIsBoundedOrRefused has bytes that are not snappy at all.
func FuzzSnappyReadsTheSameHoweverItIsChunkedAndNeverMoreIfItIsCut(f *testing.F) {
	f.Add([]byte("ababababab!"), uint8(3), uint16(20))
	f.Add(text(500), uint8(255), uint16(0))
	codecs := NewCodecs(1 << 24)
	f.Fuzz(func(t *testing.T, plain []byte, chunkSize uint8, cut uint16) {
		framed := xerial(xerialVersions)
		header := len(framed)
		for chunk := range slices.Chunk(plain, 1+int(chunkSize)) {
			framed = append(framed, xerialChunk(chunk)...)
		}
		if got, err := codecs.Decompress(nil, framed, Snappy); err != nil || !bytes.Equal(got, plain) {
			t.Fatalf("got %q, %v", got, err)
		}
		framed = framed[:min(len(framed), header+int(cut))]
		if got, _ := codecs.Decompress(nil, framed, Snappy); !bytes.HasPrefix(plain, got) {
			t.Fatalf("cut to %d bytes, it gives %q", len(framed), got)
		}
	})
}
