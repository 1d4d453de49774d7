package differential

import (
	"encoding/binary"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/batch"
)

const day = int64(24 * time.Hour / time.Millisecond)

// yesterday is about when records are stamped: before the run, but not so long before
// that a broker's own timestamp would roll the segment.
var yesterday = began - day

// A producer has an ID, and counts its records.
type producer struct {
	id    int64
	epoch int16
	next  map[place]int32
	sent  map[place][]draft // the batches that were stored
}

func newProducer(id int64, epoch int16) *producer {
	return &producer{id, epoch, map[place]int32{}, map[place][]draft{}}
}

// A draft is a batch that can be spoilt before it is encoded.
type draft struct {
	batch.Header
	records []batch.Record
}

func (s *sequence) bytes() []byte {
	b := make([]byte, pick(s, 0, 3, 10, 40, 150))
	for i := range b {
		b[i] = byte('a' + s.IntN(4))
	}
	return mostly(s, b, nil)
}

func (s *sequence) draft(p *producer, at place) draft {
	d := draft{Header: batch.Header{LeaderEpoch: -1, BaseTimestamp: yesterday + s.Int64N(1000), ProducerID: -1, ProducerEpoch: -1, BaseSequence: -1}}
	d.Attributes = d.Attributes.WithCodec(pick(s, batch.None, batch.None, batch.None, batch.Gzip, batch.Snappy, batch.LZ4, batch.Zstd))
	for i := range 1 + s.Int32N(4) {
		r := batch.Record{OffsetDelta: i, TimestampDelta: int64(i) * (s.Int64N(100) - 20), Key: s.bytes(), Value: s.bytes()}
		if s.oneIn(4) {
			r.HeaderCount, r.Headers = 1, batch.AppendHeader(nil, "h", s.bytes())
		}
		d.records, d.MaxTimestamp = append(d.records, r), max(d.MaxTimestamp, d.BaseTimestamp+r.TimestampDelta)
		d.Count, d.LastOffsetDelta = i+1, i
	}
	if p != nil {
		d.ProducerID, d.ProducerEpoch, d.BaseSequence = p.id, mostly(s, p.epoch, max(0, p.epoch-1), p.epoch+1), mostly(s, p.next[at], 0, p.next[at]+1, -1, math.MaxInt32)
		if sent := p.sent[at]; len(sent) > 0 && s.oneIn(6) {
			return pick(s, sent...)
		}
	}
	return d
}

func (s *sequence) encode(d draft) []byte {
	var records []byte
	for _, r := range d.records {
		records = r.AppendTo(records)
	}
	b, err := codecs.Compress(make([]byte, batch.HeaderSize), records, d.Attributes.Codec())
	s.must(err)
	d.Size = len(b)
	d.Seal(b)
	return b
}

// spoil encodes a batch with one fault, which a broker may refuse or put right.
func (s *sequence) spoil(d draft) []byte {
	edit := func(change func()) func() []byte { return func() []byte { change(); return s.encode(d) } }
	b := s.encode(d)
	return pick(s,
		edit(func() { d.BaseOffset = 5 }),
		edit(func() { d.LeaderEpoch = 7 }),
		edit(func() { d.Count++ }),
		edit(func() { d.LastOffsetDelta++ }),
		edit(func() { d.Count, d.LastOffsetDelta = d.Count+1, d.Count }),
		edit(func() { d.Count, d.LastOffsetDelta = d.Count-1, d.Count-2 }),
		edit(func() { d.MaxTimestamp += pick[int64](s, -500, 500) }),
		edit(func() { d.BaseTimestamp += pick(s, 400*day, -3*day) }),
		edit(func() { d.Attributes |= pick(s, batch.Control, batch.LogAppendTime) }),
		edit(func() { d.records = slices.Clone(d.records); d.records[0].Value = make([]byte, 3000) }),
		func() []byte { b[checksumAt]++; return b },
		func() []byte { b[len(b)-1]++; return b },
		func() []byte { b[magicAt] = pick[byte](s, 1, 3); return b },
		func() []byte { binary.BigEndian.PutUint32(b[lengthAt:], 5); return b },
		func() []byte { return b[:pick(s, 0, 10, 30, len(b)-1)] },
		func() []byte { return append(b, b[:pick(s, 5, 30, len(b))]...) },
	)()
}

// produce sends batches to a few partitions, from a producer or from none.
func (s *sequence) produce(req *kmsg.ProduceRequest, p *producer, attributes batch.Attributes) {
	req.TimeoutMillis = timeoutMillis
	drafts := map[place]draft{}
	for _, t := range s.someTopics() {
		sent := kmsg.ProduceRequestTopic{Topic: t.name, TopicID: t.id}
		for _, index := range s.somePartitions(t) {
			d := s.draft(p, place{t, index})
			d.Attributes |= attributes
			records := s.encode(d)
			if s.oneIn(6) {
				records = s.spoil(d)
			}
			drafts[place{t, index}] = d
			sent.Partitions = append(sent.Partitions, kmsg.ProduceRequestTopicPartition{Partition: index, Records: records})
		}
		req.Topics = append(req.Topics, sent)
	}
	resp, _ := s.do(req).(*kmsg.ProduceResponse)
	if resp == nil {
		return
	}
	for _, t := range resp.Topics {
		for _, result := range t.Partitions {
			at := place{s.find(t.Topic, t.TopicID), result.Partition}
			if d := drafts[at]; result.ErrorCode == 0 && result.BaseOffset >= at.ends[at.index] {
				at.ends[at.index] = result.BaseOffset + int64(d.Count)
				p.stored(at, d)
			}
		}
	}
}

func (p *producer) stored(at place, d draft) {
	if p != nil {
		p.next[at], p.sent[at] = batch.AddSequence(d.BaseSequence, d.Count), append(p.sent[at], d)
	}
}

// find returns nil for a topic that is not the sequence's own.
func (s *sequence) find(name string, id [16]byte) *topic {
	if i := slices.IndexFunc(s.topics, func(t *topic) bool { return t.name == name || t.id == id }); i >= 0 {
		return s.topics[i]
	}
	return nil
}

// store writes, reads and deletes records, without transactions.
func store(s *sequence) {
	s.name("a", "b")
	r := &reader{sequence: s, sameSizes: !s.oneIn(4), sameTimes: !s.oneIn(4)}
	const smallSegments = "internal.segment.bytes=2000"
	setting := pick(s, smallSegments, "max.message.bytes=1000", "min.insync.replicas=2", "message.timestamp.before.max.ms=172800000")
	s.create(s.topics[0], 2, setting)
	deleteRecords := r.deleteRecords
	if setting == smallSegments {
		deleteRecords = r.fetch // Kafka would keep deleted segments until its next check
	}
	settings := []string{
		pick(s, "cleanup.policy=compact", "cleanup.policy=compact,delete", "index.interval.bytes=100"),
		pick(s, "flush.messages=1000", "max.decompressed.message.bytes=200"),
	}
	if !r.sameSizes {
		s.views[0].recompresses, s.views[1].recompresses = true, true
		settings = append(settings, "compression.type="+pick(s, "uncompressed", "gzip", "snappy", "lz4", "zstd"))
	}
	if !r.sameTimes {
		settings = append(settings, "message.timestamp.type=LogAppendTime")
	}
	s.create(s.topics[1], 1, settings...)

	producers := []*producer{nil, newProducer(8e9, 0)} // nothing stops a client from making up its ID
	enrol := func() {
		resp := ask[*kmsg.InitProducerIDResponse](s, &kmsg.InitProducerIDRequest{Version: s.version(kmsg.InitProducerID), ProducerID: mostly[int64](s, -1, 8e9), ProducerEpoch: mostly[int16](s, -1, 0)})
		if resp.ErrorCode == 0 {
			producers = append(producers, newProducer(resp.ProducerID, resp.ProducerEpoch))
		}
	}
	write := func() {
		p := pick(s, producers...)
		if p != nil && s.oneIn(15) {
			p.epoch, p.next = p.epoch+1, map[place]int32{}
		}
		s.produce(&kmsg.ProduceRequest{Version: s.version(kmsg.Produce), Acks: mostly(s, pick[int16](s, -1, 1), 0, 0, 2)}, p, 0)
	}
	for range 2 {
		enrol()
		s.moves(70, write, write, write, write, write, r.fetch, r.fetch, r.fetchInSession, r.fetchInSession, r.listOffsets, r.listOffsets,
			func() { s.moves(1, r.offsetForLeaderEpoch, deleteRecords, r.describeProducers) })
	}
	s.cleanUp()
}
