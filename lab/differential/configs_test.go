package differential

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

// candidates has values for settings, both good and bad.
var candidates = [][]string{
	{"cleanup.policy", "compact", "delete", "compact,delete", " delete , compact", "delete,delete", "", "shred"},
	{"compression.type", "zstd", "uncompressed", "producer", "none", "GZIP"},
	{"compression.gzip.level", "-1", "9", "0"},
	{"retention.ms", "-1", "86400000000", " 99999999999 ", "+99999999999", "-2", "soon"},
	{"retention.bytes", "-5", "1000000000", "1.5"},
	{"segment.bytes", "1048576", "1048575", "2147483648"},
	{"segment.ms", "999999999", "0"},
	{"max.message.bytes", "0", "5000", "-1"},
	{"message.timestamp.type", "LogAppendTime", "CreateTime", "createtime"},
	{"min.insync.replicas", "1", "3", "0"},
	{"min.cleanable.dirty.ratio", "0.25", "1", "0.50", "1e-4", "1.1"},
	{"min.compaction.lag.ms", "0", "5000"},
	{"max.compaction.lag.ms", "1000", "9000", "0"},
	{"flush.ms", "1000", "-1"},
	{"preallocate", "FALSE", "no"},
	{"unclean.leader.election.enable", "false", "False", "0"},
	{"leader.replication.throttled.replicas", "*", "0:1,1:1", "", "0", "*,0:1"},
	{"remote.storage.enable", "false", "true"},
	{"no.such.setting", "1"},
}

func (s *sequence) setting() (name string, value *string) {
	c := pick(s, candidates...)
	if s.oneIn(30) {
		return c[0], nil
	}
	return c[0], new(pick(s, c[1], pick(s, c[1:]...)))
}

func (s *sequence) describeConfigs() {
	req := &kmsg.DescribeConfigsRequest{Version: s.version(kmsg.DescribeConfigs), IncludeSynonyms: s.oneIn(2), IncludeDocumentation: s.oneIn(4)}
	for _, t := range s.someTopicsOrTwins() {
		name, _ := s.setting()
		req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.name, ConfigNames: pick(s, nil, nil, []string{}, []string{name, "cleanup.policy"}),
		})
	}
	if s.oneIn(10) {
		req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: pick(s, "2", "one")})
	}
	s.do(req)
}

func (s *sequence) alterConfigs() {
	req := &kmsg.AlterConfigsRequest{Version: s.version(kmsg.AlterConfigs), ValidateOnly: s.oneIn(4)}
	for _, t := range s.someTopics() { // Kafka never answers some requests that name one twice
		r := kmsg.AlterConfigsRequestResource{ResourceType: mostly(s, kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeTopic, 99), ResourceName: t.name}
		for range s.IntN(3) {
			name, value := s.setting()
			r.Configs = append(r.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: name, Value: value})
		}
		req.Resources = append(req.Resources, r)
	}
	s.change(req)
}

func (s *sequence) incrementalAlterConfigs() {
	req := &kmsg.IncrementalAlterConfigsRequest{Version: s.version(kmsg.IncrementalAlterConfigs), ValidateOnly: s.oneIn(4)}
	for _, t := range s.someTopicsOrTwins() {
		r := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: mostly(s, kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeTopic, 99), ResourceName: t.name}
		for range pick(s, 0, 1, 1, 1, 2) {
			edit := kmsg.IncrementalAlterConfigsRequestResourceConfig{Op: pick[kmsg.IncrementalAlterConfigOp](s, 0, 0, 0, 1, 2, 3)}
			if edit.Name, edit.Value = s.setting(); edit.Op >= kmsg.IncrementalAlterConfigOpAppend && !s.oneIn(4) {
				edit.Name, edit.Value = candidates[0][0], new(pick(s, candidates[0][1:]...))
			}
			r.Configs = append(r.Configs, edit)
		}
		if len(r.Configs) == 1 && s.oneIn(10) { // among several faults, Kafka would pick by hash
			r.Configs[0].Op = 9
		}
		req.Resources = append(req.Resources, r)
	}
	s.change(req)
}
