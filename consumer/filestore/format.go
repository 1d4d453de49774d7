package filestore

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/consumer/fencing"
)

const (
	formatName    = "sluice-offsets"
	formatVersion = 1
)

// A header is what every version of the file has.
type header struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
}

// A document is the file, which is JSON so that an operator can read it.
type document struct {
	header
	CRC32       uint32  `json:"crc32"`
	Checkpoints []entry `json:"checkpoints"`
}

type entry struct {
	Group       string `json:"group"`
	Topic       string `json:"topic"`
	Partition   int32  `json:"partition"`
	Token       int64  `json:"token"`
	Next        int64  `json:"next"`
	TopicID     string `json:"topicID"` // in hexadecimal
	LeaderEpoch int32  `json:"leaderEpoch"`
	Metadata    string `json:"metadata"`
}

func encode(checkpoints []consumer.Checkpoint) ([]byte, error) {
	entries := make([]entry, len(checkpoints))
	for i, c := range checkpoints {
		entries[i] = entry{c.Group, c.Topic, c.Partition, c.Token, c.Next, hex.EncodeToString(c.TopicID[:]), c.LeaderEpoch, c.Metadata}
	}
	data, err := json.MarshalIndent(document{header{formatName, formatVersion}, checksum(entries), entries}, "", "\t")
	return append(data, '\n'), err
}

// checksum covers the values and not their spelling, so that the file survives a
// change of line endings, or a tool that reformats JSON.
func checksum(entries []entry) uint32 {
	b := fmt.Appendln(nil, len(entries)) // so that an empty list does not sum to a missing checksum
	for _, e := range entries {
		b = fmt.Appendf(b, "%x %x %d %d %d %s %d %x\n", e.Group, e.Topic, e.Partition, e.Token, e.Next, e.TopicID, e.LeaderEpoch, e.Metadata)
	}
	return crc32.ChecksumIEEE(b)
}

// decode returns the checkpoints in order.
func decode(data []byte) ([]consumer.Checkpoint, error) {
	var doc document
	err := json.Unmarshal(data, &doc)
	switch {
	case doc.Format == formatName && doc.Version > formatVersion: // whose other fields may not fit
		return nil, fmt.Errorf("it has format version %d, and this release reads %d: use a newer release", doc.Version, formatVersion)
	case len(data) == 0:
		return nil, damaged(errors.New("it is empty"))
	case err != nil:
		return nil, damaged(err)
	case doc.header != header{formatName, formatVersion}:
		return nil, damaged(fmt.Errorf("it does not say that it is %s, version %d", formatName, formatVersion))
	}
	checkpoints, err := doc.checkpoints()
	if err != nil {
		return nil, damaged(err)
	}
	return checkpoints, nil
}

func (d document) checkpoints() ([]consumer.Checkpoint, error) {
	if checksum(d.Checkpoints) != d.CRC32 {
		return nil, errors.New("its checksum does not match")
	}
	checkpoints := make([]consumer.Checkpoint, len(d.Checkpoints))
	for i, e := range d.Checkpoints {
		checkpoints[i] = consumer.Checkpoint{
			Group: e.Group, Topic: e.Topic, Partition: e.Partition, Token: e.Token,
			Previous: e.Next, Next: e.Next, LeaderEpoch: e.LeaderEpoch, Metadata: e.Metadata,
		}
		id, err := hex.DecodeString(e.TopicID)
		if err != nil {
			return nil, fmt.Errorf("a topicID: %w", err)
		}
		copy(checkpoints[i].TopicID[:], id)
	}
	return fencing.Sorted(checkpoints)
}

func damaged(cause error) error {
	return fmt.Errorf("it is damaged or is not an offset file (%w): restore it, or remove it to start without its offsets", cause)
}
