package server_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/wire"
	. "github.com/sluice/sluice/minibroker/internal/testkit"
)

// topics gives each topic of a response as "name:partitions" or "name:error".
func topics(resp kmsg.Response) string {
	var parts []string
	for _, t := range resp.(*kmsg.MetadataResponse).Topics {
		name, content := "", fmt.Sprint(len(t.Partitions))
		if t.Topic != nil {
			name = *t.Topic
		}
		if t.ErrorCode != 0 {
			content = wire.Code(t.ErrorCode).Error()
		}
		parts = append(parts, name+":"+content)
	}
	return strings.Join(parts, " ")
}

func TestMetadataDescribesWhatWasAskedFor(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		id := f.Create("b", 2)
		f.Create("a", 1)
		none := []kmsg.MetadataRequestTopic{}
		Equal(t, "null", topics(f.Metadata()), "a:1 b:2")
		Equal(t, "empty", topics(f.Do(&kmsg.MetadataRequest{Version: 1, Topics: none})), "")
		Equal(t, "empty in version 0", topics(f.Do(&kmsg.MetadataRequest{Topics: none})), "a:1 b:2")
		Equal(t, "by name", topics(f.Metadata("b", "b", "c", "/")), "b:2 c:UNKNOWN_TOPIC_OR_PARTITION /:"+wire.InvalidTopic.Error())
		byID := &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: id}, {TopicID: [16]byte{1}}}}
		Equal(t, "by ID", topics(f.Do(byID)), "b:2 :UNKNOWN_TOPIC_ID")

		metadata, cluster := f.Metadata(), f.Do(&kmsg.DescribeClusterRequest{Version: 2, EndpointType: 1}).(*kmsg.DescribeClusterResponse)
		Equal(t, "address", fmt.Sprint(metadata.Brokers[0].Host, ":", metadata.Brokers[0].Port), f.addr)
		Equal(t, "address", fmt.Sprint(cluster.Brokers[0].Host, ":", cluster.Brokers[0].Port), f.addr)
		Equal(t, "cluster", cluster.ClusterID, *metadata.ClusterID)
	})
}

func TestATopicIsCreatedOnFirstUseIfBothSidesAllowIt(t *testing.T) {
	allowing := func(name string) kmsg.Request {
		req := MetadataRequest(name)
		req.AllowAutoTopicCreation = true
		return req
	}
	withBroker(t, func(t *testing.T, f *fixture) {
		Equal(t, "the client forbids it", topics(f.Metadata("t")), "t:UNKNOWN_TOPIC_OR_PARTITION")
		Equal(t, "both allow it", topics(f.Do(allowing("t"))), "t:UNKNOWN_TOPIC_OR_PARTITION")
		Equal(t, "the next time", topics(f.Metadata("t")), "t:3")
		Equal(t, "a reserved name", topics(f.Do(allowing("__cluster_metadata"))), "__cluster_metadata:UNKNOWN_TOPIC_OR_PARTITION")
		old := MetadataRequest("old")
		old.Version = 3
		f.Do(old)
		Equal(t, "the client cannot say", topics(f.Metadata("old")), "old:3")
	}, "num.partitions=3")
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Do(allowing("t"))
		Equal(t, "the broker forbids it", topics(f.Metadata("t")), "t:UNKNOWN_TOPIC_OR_PARTITION")
	}, "auto.create.topics.enable=false")
}

func TestABadTopicIsRefusedWithItsCause(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("a.b", 1)
		assigned := func(partition int32, replicas ...int32) kmsg.CreateTopicsRequestTopic {
			topic := NewTopic("t", -1)
			topic.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Partition: partition, Replicas: replicas}}
			return topic
		}
		for _, tc := range []struct {
			topic kmsg.CreateTopicsRequestTopic
			want  wire.Code
			cause string
		}{
			{NewTopic("a.b", 1), wire.TopicAlreadyExists, "a.b"},
			{NewTopic("a_b", 1), wire.InvalidTopic, "a.b"},
			{NewTopic("__cluster_metadata", 1), wire.InvalidRequest, "reserved"},
			{NewTopic("t", 0), wire.InvalidPartitions, "at least 1"},
			{NewTopic("t", 1<<31-1), wire.PolicyViolation, "10000"},
			{NewTopic("t", 1, "shape=round"), wire.InvalidConfig, "shape"},
			{NewTopic("t", 1, "flush.ms=soon"), wire.InvalidConfig, "flush.ms"},
			{kmsg.CreateTopicsRequestTopic{Topic: "t", NumPartitions: 1, ReplicationFactor: 2}, wire.InvalidReplicationFactor, "2"},
			{assigned(1, 1), wire.InvalidReplicaAssignment, "from 0"},
			{assigned(0, 2), wire.InvalidReplicaAssignment, "no node 2"},
			{assigned(0, 1, 1), wire.InvalidReplicaAssignment, "twice"},
			{assigned(0), wire.InvalidReplicaAssignment, "no replica"},
		} {
			result := f.TryCreate(tc.topic)
			WantCode(t, result.ErrorCode, tc.want)
			WantError(t, wire.ErrorFor(result.ErrorCode, result.ErrorMessage), tc.cause)
			Equal(t, "null settings", result.Configs == nil, false)
		}
		Equal(t, "topics", topics(f.Metadata()), "a.b:1")
		WantCode(t, f.TryCreate(assigned(0, 1)).ErrorCode, wire.None)
	})
}

func TestOneBadTopicDoesNotStopTheRest(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		req := &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{NewTopic("twin", 1), NewTopic("good", 2), NewTopic("twin", 1)}}
		for _, step := range []struct {
			validateOnly bool
			want         string
		}{{true, ""}, {false, "good:2"}} {
			req.ValidateOnly = step.validateOnly
			results := f.Do(req).(*kmsg.CreateTopicsResponse).Topics
			WantCode(t, results[0].ErrorCode, wire.None)
			WantCode(t, results[1].ErrorCode, wire.InvalidRequest) // Kafka lists twins last
			Equal(t, "topics", topics(f.Metadata()), step.want)
		}
	})
}

func TestPartitionsCanOnlyBeAdded(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 2)
		f.Produce("t", 0, "kept")
		grow := func(topic string, count int32, assignment ...kmsg.CreatePartitionsRequestTopicAssignment) int16 {
			req := &kmsg.CreatePartitionsRequest{Version: 3, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: count, Assignment: assignment}}}
			return f.Do(req).(*kmsg.CreatePartitionsResponse).Topics[0].ErrorCode
		}
		onOne := kmsg.CreatePartitionsRequestTopicAssignment{Replicas: []int32{1}}
		WantCode(t, grow("missing", 3), wire.UnknownTopicOrPartition)
		WantCode(t, grow("t", 2), wire.InvalidPartitions)
		WantCode(t, grow("t", 10_001), wire.PolicyViolation)
		WantCode(t, grow("t", 4, onOne), wire.InvalidReplicaAssignment)
		WantCode(t, grow("t", 3, onOne), wire.None)
		WantCode(t, grow("t", 4), wire.None)
		f.Produce("t", 3, "new")
		Equal(t, "partitions", summary(t, f.Do(FetchRequest("t", 0, 0, 0, 0))), "0:kept 1: 2: 3:new")
	})
}

func TestADeletedTopicComesBackEmpty(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		id := f.Create("t", 1)
		f.Produce("t", 0, "old")
		remove := func(name *string, id [16]byte) int16 {
			req := &kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: name, TopicID: id}}}
			return f.Do(req).(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode
		}
		WantCode(t, remove(new("t"), id), wire.InvalidRequest)
		WantCode(t, remove(nil, id), wire.None)
		WantCode(t, f.Delete("t"), wire.UnknownTopicOrPartition)
		f.Create("t", 1)
		WantCode(t, remove(nil, id), wire.UnknownTopicID)
		Equal(t, "values", f.ReadAll("t"), nil)
	})
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1)
		WantCode(t, f.Delete("t"), wire.TopicDeletionDisabled)
	}, "delete.topic.enable=false")
}

func alterRequest(topic string, op kmsg.IncrementalAlterConfigOp, name, value string) *kmsg.IncrementalAlterConfigsRequest {
	return &kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Op: op, Value: &value}},
	}}}
}

func (f *fixture) alter(op kmsg.IncrementalAlterConfigOp, name, value string) int16 {
	return f.Do(alterRequest("t", op, name, value)).(*kmsg.IncrementalAlterConfigsResponse).Resources[0].ErrorCode
}

func (f *fixture) describe(kind kmsg.ConfigResourceType, resource, name string) kmsg.DescribeConfigsResponseResourceConfig {
	req := &kmsg.DescribeConfigsRequest{Version: 4, IncludeDocumentation: true, Resources: []kmsg.DescribeConfigsRequestResource{{
		ResourceType: kind, ResourceName: resource, ConfigNames: []string{name},
	}}}
	return f.Do(req).(*kmsg.DescribeConfigsResponse).Resources[0].Configs[0]
}

func (f *fixture) setting(name string) string {
	described := f.describe(kmsg.ConfigResourceTypeTopic, "t", name)
	return *described.Value + " " + described.Source.String()
}

func TestATopicsSettingsChangeWhileItRuns(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		const set, remove, add, subtract = 0, 1, 2, 3
		f.Create("t", 1)
		large := NewBatch(strings.Repeat("x", 200))
		Equal(t, "the broker's", *f.describe(kmsg.ConfigResourceTypeBroker, "1", "message.max.bytes").Value, "200")
		Equal(t, "inherited", f.setting("max.message.bytes"), "200 STATIC_BROKER_CONFIG")
		WantCode(t, f.TryProduce("t", large).ErrorCode, wire.MessageTooLarge)

		WantCode(t, f.alter(set, "max.message.bytes", "300"), wire.None)
		WantCode(t, f.alter(set, "max.message.bytes", "-1"), wire.InvalidConfig)
		WantCode(t, f.alter(add, "max.message.bytes", "1"), wire.InvalidConfig)
		Equal(t, "its own", f.setting("max.message.bytes"), "300 DYNAMIC_TOPIC_CONFIG")
		WantCode(t, f.TryProduce("t", large).ErrorCode, wire.None)
		WantCode(t, f.alter(remove, "max.message.bytes", ""), wire.None)
		WantCode(t, f.TryProduce("t", large).ErrorCode, wire.MessageTooLarge)

		WantCode(t, f.alter(add, "cleanup.policy", "compact"), wire.None)
		Equal(t, "appended", f.setting("cleanup.policy"), "delete,compact DYNAMIC_TOPIC_CONFIG")
		WantCode(t, f.alter(subtract, "cleanup.policy", "delete"), wire.None)
		Equal(t, "subtracted", f.setting("cleanup.policy"), "compact DYNAMIC_TOPIC_CONFIG")

		f.Do(&kmsg.AlterConfigsRequest{Version: 2, Resources: []kmsg.AlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t",
			Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: "flush.ms", Value: new("5")}},
		}}})
		Equal(t, "given to AlterConfigs", f.setting("flush.ms"), "5 DYNAMIC_TOPIC_CONFIG")
		Equal(t, "left out of AlterConfigs", f.setting("cleanup.policy"), "delete DEFAULT_CONFIG")
	}, "message.max.bytes=200")
}

func TestASettingWithoutEffectIsReported(t *testing.T) {
	withBroker(t, func(t *testing.T, f *fixture) {
		f.Create("t", 1, "segment.jitter.ms=1", "flush.ms=1")
		f.alter(kmsg.IncrementalAlterConfigOpSet, "preallocate", "true")
		for _, name := range []string{"[num.io.threads]", "[segment.jitter.ms]", "[preallocate]"} {
			Equal(t, name+" is logged", strings.Contains(f.journal.String(), name), true)
		}
		Equal(t, "described", strings.Contains(*f.describe(kmsg.ConfigResourceTypeTopic, "t", "segment.jitter.ms").Documentation, "no effect"), true)
	}, "num.io.threads=2")
}
