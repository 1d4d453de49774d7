package server_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/wire"
	. "github.com/sluice/sluice/minibroker/internal/testkit"
)

func waiting(req *kmsg.FetchRequest, wait time.Duration) *kmsg.FetchRequest {
	req.MaxWaitMillis = int32(wait.Milliseconds())
	return req
}

func inSession(req *kmsg.FetchRequest, id, epoch int32) *kmsg.FetchRequest {
	req.SessionID, req.SessionEpoch = id, epoch
	return req
}

func (f *fixture) fetch(req *kmsg.FetchRequest) *kmsg.FetchResponse {
	return f.Do(req).(*kmsg.FetchResponse)
}

// summary gives each partition of a response as "number:values" or "number:error".
func summary(t *testing.T, resp kmsg.Response) string {
	var parts []string
	for _, p := range Fetched(resp) {
		content := strings.Join(Values(t, p.RecordBatches), ",")
		if p.ErrorCode != 0 {
			content = wire.Code(p.ErrorCode).Error()
		}
		parts = append(parts, fmt.Sprintf("%d:%s", p.Partition, content))
	}
	return strings.Join(parts, " ")
}

func TestRecordsAreNeverNull(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 3)
		f.Produce("t", 2, "a")
		for _, version := range []int16{4, 12} {
			req := FetchRequest("t", 0, 1, 0, 0)
			req.Version = version
			resp := f.Do(req)
			Equal(t, "partitions", summary(t, resp), "0: 1:OFFSET_OUT_OF_RANGE 2:a 3:UNKNOWN_TOPIC_OR_PARTITION")
			for _, p := range Fetched(resp) {
				Equal(t, "null records", p.RecordBatches == nil, false)
			}
		}
	})
}

func TestAFetchWaitsUntilItHasEnoughOrItsTimeIsUp(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 2)
		writer, size := f.connect(), len(NewBatch("a").Bytes(t))
		req := waiting(FetchRequest("t", 0, 0), time.Minute)
		req.MinBytes = int32(2 * size)
		Equal(t, "wait with nothing", takes(func() { f.Do(req) }), time.Minute)

		Equal(t, "wait for two batches", takes(func() {
			f.Send(req)
			for partition := range int32(2) {
				time.Sleep(time.Second)
				writer.Produce("t", partition, "a")
			}
			Equal(t, "partitions", summary(t, f.Receive()), "0:a 1:a")
		}), 2*time.Second)

		req.MinBytes++
		Equal(t, "wait for a byte more", takes(func() { Equal(t, "partitions", summary(t, f.Do(req)), "0:a 1:a") }), time.Minute)
	})
}

func TestAFetchDoesNotWaitWhenThatCannotHelp(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1, "internal.segment.bytes=100")
		f.Produce("t", 0, "a")
		f.Produce("t", 0, "b")
		for name, req := range map[string]*kmsg.FetchRequest{
			"no partitions": FetchRequest("t"), "unknown topic": FetchRequest("missing", 0),
			"out of range": FetchRequest("t", 3), "end of a sealed segment": FetchRequest("t", 0),
		} {
			req.MinBytes = 1000
			Equal(t, name, takes(func() { f.Do(waiting(req, time.Minute)) }), 0)
		}
		Equal(t, "topic deleted meanwhile", takes(func() {
			f.Send(waiting(FetchRequest("t", 2), time.Minute))
			synctest.Wait()
			WantCode(t, f.connect().Delete("t"), wire.None)
			Equal(t, "partitions", summary(t, f.Receive()), "0:UNKNOWN_TOPIC_OR_PARTITION")
		}), 0)
	})
}

func TestOnlyTheFirstBatchMayPassTheSizeLimits(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 3)
		value := strings.Repeat("x", 500)
		size := int32(len(NewBatch(value).Bytes(t)))
		for range 2 {
			f.Produce("t", 1, value)
			f.Produce("t", 2, value)
		}
		sizes := func(maxBytes, partitionMax int32) (got []int32) {
			req := FetchRequest("t", 0, 0, 0)
			req.MaxBytes = maxBytes
			for i := range 3 {
				req.Topics[0].Partitions[i].PartitionMaxBytes = partitionMax
			}
			for _, p := range Fetched(f.Do(req)) {
				got = append(got, int32(len(p.RecordBatches)))
			}
			return got
		}
		Equal(t, "tiny request limit", sizes(1, 9*size), []int32{0, size, 0})
		Equal(t, "tiny partition limit", sizes(9*size, 1), []int32{0, size, 0})
		Equal(t, "partition limit", sizes(9*size, size+9), []int32{0, size + 9, size + 9})
		Equal(t, "request limit", sizes(3*size, 9*size), []int32{0, 2 * size, size})
		Equal(t, "the broker's limit", sizes(9*size, 9*size), []int32{0, 2 * size, 2000 - 2*size})
	}, "fetch.max.bytes=2000")
}

func TestARecreatedTopicIsNotFetchedByItsOldID(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		req := FetchRequest("", 0)
		req.Version, req.Topics[0].TopicID = 18, f.Create("t", 1)
		session := f.fetch(inSession(req, 0, 0)).SessionID
		WantCode(t, f.Delete("t"), wire.None)
		f.Create("t", 1)
		f.Produce("t", 0, "new")
		req.Topics = nil
		Equal(t, "partitions", summary(t, f.Do(inSession(req, session, 1))), "0:UNKNOWN_TOPIC_ID")
	})
}

func TestASessionSendsOnlyWhatChanged(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 3)
		opened := f.fetch(inSession(FetchRequest("t", 0, 0, 0), 0, 0))
		Equal(t, "the full fetch", summary(t, opened), "0: 1: 2:")
		epoch := int32(0)
		next := func(req *kmsg.FetchRequest) string {
			epoch++
			resp := f.fetch(inSession(req, opened.SessionID, epoch))
			Equal(t, "session", resp.SessionID, opened.SessionID)
			return summary(t, resp)
		}
		Equal(t, "nothing new", next(FetchRequest("t")), "")
		f.Produce("t", 0, "a")
		Equal(t, "a write", next(FetchRequest("t")), "0:a")
		Equal(t, "until the offset moves", next(FetchRequest("t")), "0:a")
		Equal(t, "and then no more", next(FetchRequest("t", 1)), "")

		f.Produce("t", 1, "b")
		forget := FetchRequest("t")
		forget.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: "t", Partitions: []int32{1}}}
		Equal(t, "a forgotten partition", next(forget), "")

		f.Send(waiting(inSession(FetchRequest("t"), opened.SessionID, epoch+1), time.Minute))
		synctest.Wait()
		f.connect().Produce("t", 2, "c")
		Equal(t, "wait", takes(func() { Equal(t, "a write during the wait", summary(t, f.Receive()), "2:c") }), 0)
	})
}

func TestABusyPartitionCannotStarveTheOthersInASession(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 3)
		for partition := range int32(3) {
			f.Produce("t", partition, "v")
		}
		req := FetchRequest("t", 0, 0, 0)
		req.MaxBytes = 1
		session := f.fetch(inSession(req, 0, 0)).SessionID
		req.Topics = nil
		for i, want := range []string{"0:v", "1:v", "2:v", "0:v", "1:v"} { // as in Kafka, the opening fetch costs no turn
			Equal(t, "served", summary(t, f.Do(inSession(req, session, int32(i+1)))), want)
		}
	})
}

func TestASessionIsRefusedOutOfStep(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1)
		id := f.fetch(inSession(FetchRequest("t", 0), 0, 0)).SessionID
		WantCode(t, f.fetch(inSession(FetchRequest("t"), id^1, 1)).ErrorCode, wire.FetchSessionIDNotFound)
		WantCode(t, f.fetch(inSession(FetchRequest("t"), id, 2)).ErrorCode, wire.InvalidFetchSessionEpoch)
		byID := inSession(FetchRequest("t"), id, 1)
		byID.Version = 13
		WantCode(t, f.fetch(byID).ErrorCode, wire.FetchSessionTopicIDError)

		other := f.connect()
		other.Send(waiting(inSession(FetchRequest("t"), id, 1), time.Second))
		synctest.Wait()
		WantCode(t, f.fetch(inSession(FetchRequest("t"), id, 2)).ErrorCode, wire.InvalidFetchSessionEpoch)
		Equal(t, "session after closing it", f.fetch(inSession(FetchRequest("t", 0), id, -1)).SessionID, 0)
		Equal(t, "session of the fetch that was waiting", other.Receive().(*kmsg.FetchResponse).SessionID, 0)
		WantCode(t, f.fetch(inSession(FetchRequest("t"), id, 2)).ErrorCode, wire.FetchSessionIDNotFound)
	})
}

func TestAFullSessionCacheEvictsOnlyStaleSessions(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1)
		open := func() int32 { return f.fetch(inSession(FetchRequest("t", 0), 0, 0)).SessionID }
		first := open()
		time.Sleep(2 * time.Minute)
		Equal(t, "granted while the first is fresh", open() != 0, false)
		time.Sleep(time.Millisecond)
		Equal(t, "granted once it is stale", open() != 0, true)
		WantCode(t, f.fetch(inSession(FetchRequest("t"), first, 1)).ErrorCode, wire.FetchSessionIDNotFound)
	}, "max.incremental.fetch.session.cache.slots=1")
}

func TestListOffsetsFindsEndsAndTimes(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1)
		find := func(timestamp int64) []int64 {
			p := Listed(f.Do(ListOffsetsRequest("t", timestamp)))
			WantCode(t, p.ErrorCode, wire.None)
			return []int64{p.Offset, p.Timestamp}
		}
		Equal(t, "largest timestamp of nothing", find(-3), []int64{-1, -1})
		f.TryProduce("t", NewBatch("a", "b", "c").At(10, 40, 20))
		f.TryProduce("t", NewBatch("d", "e").At(40, 30))
		for timestamp, want := range map[int64][]int64{
			-1: {5, -1}, -2: {0, -1}, -3: {1, 40}, -4: {0, -1}, -5: {-1, -1}, 0: {0, 10}, 10: {0, 10}, 11: {1, 40}, 41: {-1, -1},
		} {
			Equal(t, fmt.Sprint("offset and timestamp for ", timestamp), find(timestamp), want)
		}

		req := ListOffsetsRequest("t", -3)
		req.Version = 6
		WantCode(t, Listed(f.Do(req)).ErrorCode, wire.UnsupportedVersion)
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, req.Topics[0].Partitions...)
		WantCode(t, Listed(f.Do(req)).ErrorCode, wire.InvalidRequest)
		WantCode(t, Listed(f.Do(ListOffsetsRequest("missing", -1))).ErrorCode, wire.UnknownTopicOrPartition)
	})
}
