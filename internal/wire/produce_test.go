package wire

import (
	"bytes"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

func TestASplicedRequestIsTheSameAsAWholeOne(t *testing.T) {
	var spliced SplicedProduce
	rapid.Check(t, func(t *rapid.T) {
		req := &kmsg.ProduceRequest{
			Version: rapid.Int16Range(3, 13).Draw(t, "version"), TransactionID: rapid.Ptr(rapid.String(), true).Draw(t, "transaction"),
			Acks: rapid.Int16Range(-1, 1).Draw(t, "acks"), TimeoutMillis: rapid.Int32().Draw(t, "timeout"),
		}
		for i := range rapid.IntRange(0, 3).Draw(t, "topics") {
			topic := kmsg.ProduceRequestTopic{Topic: rapid.String().Draw(t, "name"), TopicID: [16]byte{byte(i), 15: 1}}
			for j, size := range rapid.SliceOfN(rapid.IntRange(0, 3*minSplicedBytes), 0, 4).Draw(t, "batches") {
				topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: int32(j), Records: bytes.Repeat([]byte{byte(j)}, size)})
			}
			req.Topics = append(req.Topics, topic)
		}
		whole, _ := AppendRequest(nil, req, 7, "client")
		spliced.ProduceRequest = req
		frame, _ := AppendRequest(nil, &spliced, 7, "client")
		pieces, err := spliced.Pieces(nil, frame)
		if got := bytes.Join(pieces, nil); err != nil || !bytes.Equal(got, whole) {
			t.Fatalf("got %v and\n%x, want\n%x", err, got, whole)
		}
	})
}

func produceResponse(version int16, message *string) []byte {
	resp := kmsg.ProduceResponse{Version: version, ThrottleMillis: 3}
	for i, name := range []string{"a", "bb"} {
		p := kmsg.NewProduceResponseTopicPartition()
		p.Partition, p.ErrorCode, p.BaseOffset, p.LogStartOffset, p.ErrorMessage = 1, int16(i), 2, 4, message
		resp.Topics = append(resp.Topics, kmsg.ProduceResponseTopic{Topic: name, TopicID: [16]byte{byte(i)}, Partitions: []kmsg.ProduceResponseTopicPartition{p, p}})
	}
	return resp.AppendTo(nil)
}

func FuzzProduceReplyReadsAsKmsgDoes(f *testing.F) {
	for version := int16(3); version <= 13; version++ {
		usual, other := produceResponse(version, nil), produceResponse(version, new("why"))
		f.Add(version, usual, other)
		f.Add(version, other, usual)
		for size := range usual {
			f.Add(version, usual, usual[:size])
		}
	}
	f.Fuzz(func(t *testing.T, version int16, earlier, src []byte) {
		var got ProduceReply
		got.Version = produceTopicIDs
		_ = got.ReadFrom(produceResponse(got.Version, nil))
		got.Version = version
		_ = got.ReadFrom(earlier)
		expected := kmsg.ProduceResponse{Version: version}
		err, expectedErr := got.ReadFrom(src), expected.ReadFrom(src)
		if (err == nil) != (expectedErr == nil) {
			t.Fatalf("got the error %v, want %v", err, expectedErr)
		}
		if diff := cmp.Diff(expected, got.ProduceResponse, cmpopts.EquateEmpty(), cmpopts.IgnoreTypes(kmsg.Tags{})); err == nil && diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestTheUsualProduceReplyAllocatesNothing(t *testing.T) {
	for _, version := range []int16{9, 13} {
		reply, src := ProduceReply{kmsg.ProduceResponse{Version: version}}, produceResponse(version, nil)
		if n := testing.AllocsPerRun(1, func() { _ = reply.ReadFrom(src) }); n > 0 || len(reply.Topics) != 2 {
			t.Errorf("version %d: %v allocations for %d topics", version, n, len(reply.Topics))
		}
	}
}
