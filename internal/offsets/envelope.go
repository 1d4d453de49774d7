package offsets

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// envelopeMark starts every envelope, and names its version. A field can be added
// without a new version, since readers pass over those that they do not know.
const envelopeMark = "sluice/1?"

// An Envelope is what Sluice keeps in a commit's metadata, wherever that is stored:
//
//	sluice/1?replay=backfill+7&replay=backfill+8&done=120.3.WA
//
// After the mark come fields in the form of a URL query. With no field to keep,
// the metadata is empty.
type Envelope struct {
	// Replays are the IDs of the last few replays that rewound the partition, oldest
	// first. With only one, members with an old and a new ID would take turns
	// rewinding it for as long as a deployment rolls.
	Replays []string

	// Done is finished beyond the committed offset, which is Base. The field has Base,
	// the epoch and the spans, so it means nothing once a tool has moved the offset.
	Base int64
	Done Done
}

const (
	// MaxReplayID is the longest ID, in bytes.
	MaxReplayID = 64
	maxReplays  = 4
	maxMetadata = 4096 // offset.metadata.max.bytes, by default
)

// WithReplay returns the envelope of a partition that has just been rewound.
func (e Envelope) WithReplay(id string) Envelope {
	return Envelope{Replays: append(slices.Clone(e.Replays[max(0, len(e.Replays)+1-maxReplays):]), id)}
}

// At returns the envelope of a commit of next, with done finished beyond it.
func (e Envelope) At(next int64, done Done) Envelope {
	return Envelope{Replays: e.Replays, Base: next, Done: done.From(next)}
}

// Beyond returns what is finished beyond a committed offset.
func (e Envelope) Beyond(next int64) Done {
	if next != e.Base {
		return Done{}
	}
	return e.Done
}

// ParseEnvelope reads metadata. Another client's counts as empty.
func ParseEnvelope(metadata string) Envelope {
	query, ours := strings.CutPrefix(metadata, envelopeMark)
	if !ours {
		return Envelope{}
	}
	fields, _ := url.ParseQuery(query) // it returns the fields that are sound

	// What is read gets committed again, so it has to stay within the broker's limit.
	replays := slices.DeleteFunc(fields["replay"], func(id string) bool { return len(id) > MaxReplayID })
	e := Envelope{Replays: replays[max(0, len(replays)-maxReplays):]}
	var packed string
	if _, err := fmt.Sscanf(fields.Get("done"), "%d.%d.%s", &e.Base, &e.Done.Epoch, &packed); err == nil && e.Base >= 0 {
		e.Done.Spans = unpackSpans(e.Base, packed)
	}
	return e
}

// String returns the metadata, which is at most 4,096 bytes of ASCII. The furthest
// spans are left out if they do not fit, and their records are then handled again.
func (e Envelope) String() string {
	query := url.Values{"replay": e.Replays}.Encode()
	if len(e.Done.Spans) > 0 {
		query = strings.TrimPrefix(fmt.Sprintf("%s&done=%d.%d.", query, e.Base, e.Done.Epoch), "&")
		query += packSpans(e.Base, e.Done.Spans, maxMetadata-len(envelopeMark)-len(query))
	}
	if query == "" {
		return ""
	}
	return envelopeMark + query
}
