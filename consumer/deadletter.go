package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/producer"
)

const (
	letterHeaderPrefix = "sluice.dead-letter."
	// maxLetterError keeps an error's text from making its letter too large to send.
	maxLetterError = 1024
)

// A mailbox writes dead letters.
type mailbox struct {
	topic, group string
	writer       *producer.Writer[[]byte, []byte]
}

// newMailbox returns nil if there is no dead-letter topic.
func newMailbox(to DeadLetter, group string) (*mailbox, error) {
	if to.Producer == nil {
		return nil, nil
	}
	writer, err := producer.NewWriter(to.Producer, producer.WriterConfig[[]byte, []byte]{Topic: to.Topic})
	return &mailbox{to.Topic, group, writer}, err
}

// post returns nil once the record's letter is acknowledged, and otherwise the error
// that the run stops with.
func (m *mailbox) post(ctx context.Context, record *client.Record, s setback) error {
	var err error
	switch {
	case m == nil:
		return s.err
	case record.Topic == m.topic:
		err = errors.New("the record is from that topic, and would go round for ever")
	default:
		_, err = m.writer.SendSync(ctx, m.letter(record, s))
	}
	if err != nil {
		return fmt.Errorf("%w; and its dead letter to %s failed: %w", s.err, m.topic, err)
	}
	return nil
}

// letter leaves the time to the producer. With the record's, retention could delete
// the letter as soon as it is written.
func (m *mailbox) letter(record *client.Record, s setback) client.Message[[]byte, []byte] {
	headers := slices.DeleteFunc(slices.Clone(record.Headers), func(h client.Header) bool {
		return strings.HasPrefix(h.Key, letterHeaderPrefix) // from an earlier death
	})
	text := s.err.Error()
	for _, field := range [][2]string{
		{"topic", record.Topic},
		{"partition", strconv.Itoa(int(record.Partition))},
		{"offset", strconv.FormatInt(record.Offset, 10)},
		{"timestamp", strconv.FormatInt(record.Time.UnixMilli(), 10)},
		{"group", m.group},
		{"attempts", strconv.Itoa(s.attempts)},
		{"error", strings.ToValidUTF8(text[:min(len(text), maxLetterError)], "")},
	} {
		headers = append(headers, client.Header{Key: letterHeaderPrefix + field[0], Value: []byte(field[1])})
	}
	return client.Message[[]byte, []byte]{
		Key: record.Key, EmptyKey: record.Key != nil && len(record.Key) == 0,
		Value: record.Value, Tombstone: record.Value == nil, Headers: headers,
	}
}
