package server_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/batch"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/minibroker/internal/log"
	. "github.com/sluice/sluice/minibroker/internal/testkit"
)

var codecs = []batch.Codec{batch.None, batch.Gzip, batch.Snappy, batch.LZ4, batch.Zstd}

// stored returns the batch that holds offset in a topic's partition 0.
func (f *fixture) stored(topic string, offset int64) Batch {
	return Decode(f.t, Fetched(f.Do(FetchRequest(topic, offset)))[0].RecordBatches)[0]
}

func TestABatchIsStoredAsItCame(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1)
		for i, codec := range codecs {
			sent := NewBatch("a", "", "c").Compressed(codec).Bytes(t)
			result := Produced(f.Do(ProduceRequest("t", 0, sent)))
			Equal(t, "offset and times", []int64{result.BaseOffset, result.LogAppendTime, result.LogStartOffset}, []int64{int64(3 * i), -1, 0})
			batch.Place(sent, result.BaseOffset, 0)
			Equal(t, "bytes", Fetched(f.Do(FetchRequest("t", result.BaseOffset)))[0].RecordBatches, sent)
		}
		Equal(t, "what the broker logged", f.journal.String(), "")
	})
}

func TestEveryVersionOfProduceAndFetchCarriesRecords(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		id := f.Create("t", 1)
		var want []string
		for version := int16(3); version <= 13; version++ {
			want = append(want, fmt.Sprint(version))
			req := ProduceRequest("t", 0, NewBatch(fmt.Sprint(version)).Bytes(t))
			req.Version, req.Topics[0].TopicID = version, id
			WantCode(t, Produced(f.Do(req)).ErrorCode, wire.None)
		}
		for version := int16(4); version <= 18; version++ {
			req := FetchRequest("t", 0, 0)
			req.Version, req.Topics[0].TopicID = version, id
			f.Send(req)
			frame, err := f.ReadFrame()
			Must(t, err)
			resp, correlationID := req.ResponseKind(), int32(frame[3])
			Must(t, wire.ParseResponse(frame, resp, correlationID))
			Equal(t, "values", Values(t, Fetched(resp)[0].RecordBatches), want)

			byKmsg, err := wire.AppendResponse(nil, resp, correlationID)
			Must(t, err)
			Equal(t, "encoding", frame, byKmsg[wire.SizeBytes:])
		}
	})
}

func TestABadBatchIsRefusedAndNothingIsStored(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1, "max.message.bytes=1000")
		good := NewBatch("a", "b").Bytes(t)
		withByte := func(at int, value byte) []byte {
			b := bytes.Clone(good)
			b[at] = value
			return b
		}
		with := func(change func(*Batch)) []byte {
			b := NewBatch("a", "b")
			change(b)
			return b.Bytes(t)
		}
		sealed := func(codec batch.Codec, records string) []byte {
			b := append(make([]byte, batch.HeaderSize), records...)
			NewBatch("a").Compressed(codec).Seal(b)
			return b
		}
		for name, tc := range map[string]struct {
			records []byte
			want    wire.Code
		}{
			"null":                     {nil, wire.InvalidRecord},
			"half a header":            {good[:30], wire.InvalidRecord},
			"cut short":                {good[:len(good)-1], wire.InvalidRecord},
			"two batches":              {bytes.Repeat(good, 2), wire.InvalidRecord},
			"old format":               {withByte(16, 1), wire.InvalidRecord},
			"unknown format":           {withByte(16, 3), wire.CorruptMessage},
			"bad checksum":             {withByte(len(good)-2, 'x'), wire.CorruptMessage},
			"base offset":              {withByte(7, 1), wire.InvalidRecord},
			"no records":               {NewBatch().Bytes(t), wire.InvalidRecord},
			"count against last delta": {with(func(b *Batch) { b.LastOffsetDelta = 9 }), wire.InvalidRecord},
			"count too high":           {with(func(b *Batch) { b.Count, b.LastOffsetDelta = math.MaxInt32, math.MaxInt32-1 }), wire.InvalidRecord},
			"count too low":            {with(func(b *Batch) { b.Count, b.LastOffsetDelta = 1, 0 }), wire.InvalidRecord},
			"count, compressed":        {with(func(b *Batch) { b.Compressed(batch.LZ4).Records = b.Records[:1] }), wire.InvalidRecord},
			"deltas, compressed":       {with(func(b *Batch) { b.Compressed(batch.LZ4).Records[1].OffsetDelta = 0 }), wire.UnknownServerError},
			"not records":              {sealed(batch.None, "not records"), wire.InvalidRecord},
			"not gzip":                 {sealed(batch.Gzip, "not gzip"), wire.UnknownServerError},
			"unknown codec":            {sealed(5, "x"), wire.UnknownServerError},
			"control":                  {with(func(b *Batch) { b.Attributes |= batch.Control }), wire.InvalidRecord},
			"transactional":            {with(func(b *Batch) { b.Attributes |= batch.Transactional }), wire.TransactionalIDAuthorizationFailed},
			"negative sequence":        {with(func(b *Batch) { b.From(1, 0, -1) }), wire.InvalidRecord},
			"too large":                {NewBatch(strings.Repeat("x", 1000)).Bytes(t), wire.MessageTooLarge},
		} {
			result := Produced(f.Do(ProduceRequest("t", 0, tc.records)))
			Equal(t, "code for "+name, wire.Code(result.ErrorCode), tc.want)
			Equal(t, "offset for "+name, result.BaseOffset, -1)
		}
		Equal(t, "values", f.ReadAll("t"), nil)
	})
}

func TestDecompressionIsBounded(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1, "max.decompressed.message.bytes=100")
		// Raw snappy that promises one byte more than the limit.
		bomb := binary.AppendUvarint(make([]byte, batch.HeaderSize), log.MaxDecompressedBatch+1)
		NewBatch("a").Compressed(batch.Snappy).Seal(bomb)
		WantCode(t, Produced(f.Do(ProduceRequest("t", 0, bomb))).ErrorCode, wire.MessageTooLarge)

		sixty := strings.Repeat("x", 60)
		WantCode(t, f.TryProduce("t", NewBatch(sixty+sixty).Compressed(batch.Gzip)).ErrorCode, wire.InvalidRecord)
		WantCode(t, f.TryProduce("t", NewBatch(sixty, sixty).Compressed(batch.Gzip)).ErrorCode, wire.None)
	})
}

func TestABadRequestIsRefusedForEachPartition(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1)
		for want, change := range map[wire.Code]func(*kmsg.ProduceRequest){
			wire.None:                       func(r *kmsg.ProduceRequest) { r.Acks = 1 },
			wire.InvalidRequiredAcks:        func(r *kmsg.ProduceRequest) { r.Acks = 2 },
			wire.UnsupportedCompressionType: func(r *kmsg.ProduceRequest) { r.Version = 6 },
			wire.UnknownTopicID:             func(r *kmsg.ProduceRequest) { r.Version = 13 },
			wire.UnknownTopicOrPartition:    func(r *kmsg.ProduceRequest) { r.Topics[0].Partitions[0].Partition = -1 },
		} {
			req := ProduceRequest("t", 0, NewBatch("a").Compressed(batch.Zstd).Bytes(t))
			change(req)
			WantCode(t, Produced(f.Do(req)).ErrorCode, want)
		}
		Equal(t, "values", f.ReadAll("t"), []string{"a"})
	})
}

func TestAcksZeroGetsNoReplyAndLearnsOfFailureByDisconnection(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1)
		req := ProduceRequest("t", 0, NewBatch("a").Bytes(t))
		req.Acks = 0
		f.Send(req)
		Equal(t, "values", f.ReadAll("t"), []string{"a"})
		req.Topics[0].Topic = "missing"
		f.Send(req)
		Equal(t, "wait to be closed", takes(f.WantClosed), 0)
	})
}

func TestBadRecordsAreNamed(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		wantNamed := func(result kmsg.ProduceResponseTopicPartition, code wire.Code, want ...int32) {
			t.Helper()
			WantCode(t, result.ErrorCode, code)
			var named []int32
			for _, r := range result.ErrorRecords {
				named = append(named, r.RelativeOffset)
			}
			Equal(t, "records", named, want)
		}
		f.Create("compacted", 1, "cleanup.policy=compact")
		keyed := NewBatch("a", "b")
		keyed.Records[0].Key = []byte{}
		wantNamed(f.TryProduce("compacted", keyed), wire.InvalidRecord, 1)

		f.Create("recent", 1, "message.timestamp.before.max.ms=10")
		now, hour := time.Now().UnixMilli(), time.Hour.Milliseconds()
		wantNamed(f.TryProduce("recent", NewBatch("a", "b", "c", "d", "e").At(now-11, now-10, -1, now+hour, now+hour+1)), wire.InvalidTimestamp, 0, 4)
	})
}

func TestAHeaderIsCorrectedFromItsRecords(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1)
		b := NewBatch("a", "b").At(5, 9)
		b.MaxTimestamp, b.Attributes, b.Records[1].OffsetDelta = 7, batch.LogAppendTime, 0
		WantCode(t, f.TryProduce("t", b).ErrorCode, wire.None)
		got := f.stored("t", 0)
		Equal(t, "largest timestamp and flags", []int64{got.MaxTimestamp, int64(got.Attributes)}, []int64{9, 0})
		Equal(t, "values, at offsets 0 and 1", f.ReadAll("t"), []string{"a", "b"})
	})
}

func TestLogAppendTimeStampsRecordsWithTheBrokersClock(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1, "message.timestamp.type=LogAppendTime")
		b, now := NewBatch("a").At(math.MaxInt64).From(1, 0, 0), time.Now().UnixMilli()
		Equal(t, "time in the reply", f.TryProduce("t", b).LogAppendTime, now)
		got := f.stored("t", 0)
		Equal(t, "time in the log", got.Timestamp(got.Records[0].TimestampDelta), now)
		time.Sleep(time.Second)
		Equal(t, "time in the reply to a retry", f.TryProduce("t", b).LogAppendTime, now)
	})
}

func TestATopicsCompressionTypeDecidesHowBatchesAreStored(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		for i, name := range []string{"uncompressed", "gzip", "snappy", "lz4", "zstd"} {
			f.Create(name, 1, "compression.type="+name, "max.message.bytes=1000")
			for _, sent := range []batch.Codec{batch.None, batch.Snappy} {
				offset := f.TryProduce(name, NewBatch("a").Compressed(sent)).BaseOffset
				Equal(t, "codec", f.stored(name, offset).Attributes.Codec(), codecs[i])
			}
			Equal(t, "values", f.ReadAll(name), []string{"a", "a"})
		}
		swells := NewBatch(strings.Repeat("x", 1000)).Compressed(batch.Snappy)
		WantCode(t, f.TryProduce("uncompressed", swells).ErrorCode, wire.MessageTooLarge)
	})
}

func TestSequencesAreCheckedAndTheLastFiveBatchesRemembered(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1)
		id := f.NewProducerID()
		const start = math.MaxInt32 - 2
		for _, step := range []struct {
			what     string
			epoch    int16
			sequence int32
			want     wire.Code
			offset   int64
		}{
			{"any first sequence", 1, start, wire.None, 0},
			{"a batch that wraps", 1, start + 2, wire.None, 2},
			{"a gap", 1, 2, wire.OutOfOrderSequenceNumber, -1},
			{"an overlap", 1, 0, wire.OutOfOrderSequenceNumber, -1},
			{"the third", 1, 1, wire.None, 4},
			{"the fourth", 1, 3, wire.None, 6},
			{"the fifth", 1, 5, wire.None, 8},
			{"the first again", 1, start, wire.None, 0},
			{"the sixth", 1, 7, wire.None, 10},
			{"the first, now forgotten", 1, start, wire.OutOfOrderSequenceNumber, -1},
			{"an older epoch", 0, 9, wire.InvalidProducerEpoch, -1},
			{"a new epoch, not from 0", 2, 9, wire.OutOfOrderSequenceNumber, -1},
			{"a new epoch", 2, 0, wire.None, 12},
			{"the sixth, now fenced", 1, 7, wire.InvalidProducerEpoch, -1},
		} {
			result := f.TryProduce("t", NewBatch("a", "b").From(id, step.epoch, step.sequence))
			Equal(t, "code for "+step.what, wire.Code(result.ErrorCode), step.want)
			Equal(t, "offset for "+step.what, result.BaseOffset, step.offset)
		}
		Equal(t, "records", len(f.ReadAll("t")), 14)
	})
}
