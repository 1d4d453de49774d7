package group

import (
	"cmp"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/minibroker/internal/coordinator/machine"
	"github.com/sluice/sluice/minibroker/internal/group/consumer"
	. "github.com/sluice/sluice/minibroker/internal/testkit"
)

// A file in testdata has transcripts, each under a line "== its promise". Every
// other line is a comment, or an event and all of its effects:
//
//	VERB ARGUMENTS... OPTION=VALUE... -> EFFECT; EFFECT
//
// script.do has the verbs, and effects_test.go the wording of effects.
func TestTranscripts(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if Must(t, err); len(files) == 0 {
		t.Fatal("there are no transcripts")
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		Must(t, err)
		for _, transcript := range strings.Split(string(text), "\n== ")[1:] {
			lines := strings.Split(transcript, "\n")
			t.Run(filepath.Base(file)+"/"+lines[0], func(t *testing.T) { play(t, lines[1:]) })
		}
	}
}

func play(t *testing.T, lines []string) {
	s := newScript(t)
	for i, line := range lines {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		event, wanted, _ := strings.Cut(line, "->")
		if got := s.run(event); got != strings.TrimSpace(wanted) {
			t.Fatalf("line %d: %s\n got: %s\nwant:%s", i+1, event, got, wanted)
		}
	}
}

// A script gives a rig events in words, and collects their effects in words.
type script struct {
	*rig
	ids     map[string]string         // what each classic member was told that its ID is
	waiting map[machine.Ticket]string // who sent each request that has no reply yet
	effects []string
}

func newScript(t *testing.T) *script {
	s := &script{ids: map[string]string{}, waiting: map[machine.Ticket]string{}}
	s.rig = newRig(t, s.note)
	return s
}

type event struct {
	*script
	args    []string
	options map[string]string
}

func (s *script) run(text string) (effects string) {
	words := strings.Fields(text)
	e := event{s, nil, map[string]string{}}
	for _, word := range words[1:] {
		if name, value, ok := strings.Cut(word, "="); ok {
			e.options[name] = value
		} else {
			e.args = append(e.args, word)
		}
	}
	s.effects = nil
	s.do(words[0], e)
	return strings.Join(s.effects, "; ")
}

func (s *script) do(verb string, e event) {
	switch verb {
	case "set":
		s.configure(e.options)
	case "topic":
		s.resize(e.args[0], int(e.number(e.args[1])))
	case "pass":
		d, err := time.ParseDuration(e.args[0])
		Must(s.t, err)
		s.pass(d)
	case "compact":
		s.compact()
	case "restart":
		clear(s.waiting)
		s.restart()
	case "join":
		s.waiting[s.ticket+1] = e.args[0]
		s.ask(func(step *machine.Step) { s.table.Join(step, machine.Client{ID: e.args[0]}, e.join()) })
	case "sync":
		s.waiting[s.ticket+1] = e.args[0]
		s.ask(func(step *machine.Step) { s.table.Sync(step, e.sync()) })
	default:
		var answer string
		s.ask(func(step *machine.Step) { answer = s.answer(verb, e, step) })
		s.effects = append(s.effects, answer)
	}
}

// answer runs a request that is decided at once.
func (s *script) answer(verb string, e event, step *machine.Step) string {
	switch verb {
	case "beat":
		return s.table.Heartbeat(step, &kmsg.HeartbeatRequest{Group: e.group(), MemberID: e.member(), InstanceID: e.optional("instance"), Generation: e.generation()}).Error()
	case "leave":
		return listed(s.table.Leave(step, e.group(), []kmsg.LeaveGroupRequestMember{{MemberID: e.member(), InstanceID: e.optional("instance")}}))
	case "pulse":
		h, err := consumer.ParseHeartbeat(e.pulse(), machine.Client{}, &s.settings)
		if err != nil {
			return refusal(err)
		}
		return s.pulsed(s.table.ConsumerHeartbeat(step, h))
	case "commit":
		return listed(s.table.Commit(step, e.commit()))
	case "transact":
		return listed(s.table.CommitIn(step, machine.Transaction{}, e.commit()))
	case "fetch":
		return fetched(s.table.Fetch(step, e.fetch(), false))
	case "forget":
		topic, index := e.partition(e.args[0])
		codes, code := s.table.DeleteOffsets(step, &kmsg.OffsetDeleteRequest{Group: e.group(), Topics: []kmsg.OffsetDeleteRequestTopic{{
			Topic: topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: index}},
		}}})
		return cmp.Or(listed(codes), code.Error())
	case "delete":
		return s.table.Delete(step, e.group()).Error()
	case "list":
		return groupsListed(s.table.List(&kmsg.ListGroupsRequest{StatesFilter: e.list("states"), TypesFilter: e.list("types")}))
	case "describe":
		return s.described(step, e.group())
	}
	s.t.Fatalf("there is no verb %q", verb)
	return ""
}

func (e event) option(name, fallback string) string { return *cmp.Or(e.optional(name), &fallback) }
func (e event) group() string                       { return e.option("group", "g") }
func (e event) generation() int32                   { return e.number(e.args[1]) }

// member is the sender's ID. A dash stands for none.
func (e event) member() string {
	return cmp.Or(e.ids[e.args[0]], strings.TrimPrefix(e.args[0], "-"))
}

func (e event) optional(name string) *string {
	if value, ok := e.options[name]; ok {
		return &value
	}
	return nil
}

// list is nil if the option is missing, and empty if it has no value.
func (e event) list(name string) []string {
	if e.optional(name) == nil {
		return nil
	}
	return split(e.options[name])
}

func split(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
}

func (e event) number(text string) int32 {
	n, err := strconv.ParseInt(text, 10, 32)
	Must(e.t, err)
	return int32(n)
}

func (e event) partition(text string) (topic string, index int32) {
	return text[:1], e.number(text[1:])
}

// join MEMBER uses version 3 unless told, which needs no invitation.
func (e event) join() *kmsg.JoinGroupRequest {
	req := &kmsg.JoinGroupRequest{
		Version: int16(e.number(e.option("v", "3"))), Group: e.group(), MemberID: e.option("id", e.ids[e.args[0]]), InstanceID: e.optional("instance"),
		SessionTimeoutMillis: 1000 * e.number(e.option("session", "10")), RebalanceTimeoutMillis: 1000 * e.number(e.option("rebalance", "30")),
		ProtocolType: e.option("type", "consumer"),
	}
	subscription := kmsg.ConsumerMemberMetadata{Topics: split(e.option("topics", "t"))}
	for _, name := range split(e.option("protocols", "range")) {
		req.Protocols = append(req.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: subscription.AppendTo(nil)})
	}
	return req
}

// sync MEMBER GENERATION MEMBER:SHARE...
func (e event) sync() *kmsg.SyncGroupRequest {
	req := &kmsg.SyncGroupRequest{Group: e.group(), MemberID: e.member(), InstanceID: e.optional("instance"), Generation: e.generation(), Protocol: e.optional("protocol")}
	for _, arg := range e.args[2:] {
		name, share, _ := strings.Cut(arg, ":")
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: e.ids[name], MemberAssignment: []byte(share)})
	}
	return req
}

// pulse MEMBER EPOCH is the consumer protocol's heartbeat. One that joins, or has
// the option full, says everything.
func (e event) pulse() *kmsg.ConsumerGroupHeartbeatRequest {
	req := &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: e.group(), MemberID: e.member(), MemberEpoch: e.generation(), InstanceID: e.optional("instance"), RebalanceTimeoutMillis: -1,
		SubscribedTopicNames: e.list("topics"), SubscribedTopicRegex: e.optional("pattern"), ServerAssignor: e.optional("assignor"),
	}
	if req.MemberEpoch == 0 || e.optional("full") != nil {
		req.RebalanceTimeoutMillis, req.SubscribedTopicNames, req.ServerAssignor = 30_000, split(e.option("topics", "t")), new(e.option("assignor", "range"))
	}
	if req.MemberEpoch == 0 || e.optional("owns") != nil {
		req.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	}
	for _, owned := range e.list("owns") {
		topic, index := e.partition(owned)
		req.Topics = append(req.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: e.topics[topic].ID, Partitions: []int32{index}})
	}
	return req
}

// commit MEMBER GENERATION PARTITION:OFFSET...
func (e event) commit() *kmsg.OffsetCommitRequest {
	req := &kmsg.OffsetCommitRequest{
		Version: int16(e.number(e.option("v", "9"))), Group: e.group(), MemberID: e.member(), InstanceID: e.optional("instance"), Generation: e.generation(),
		RetentionTimeMillis: int64(e.number(e.option("retention", "-1"))),
	}
	for _, arg := range e.args[2:] {
		at, next, _ := strings.Cut(arg, ":")
		name, index := e.partition(at)
		topic := kmsg.OffsetCommitRequestTopic{Topic: name, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{
			Partition: index, Offset: int64(e.number(next)), LeaderEpoch: e.number(e.option("leader", "-1")), Metadata: e.optional("metadata"),
		}}}
		if t := e.topics[name]; t != nil {
			topic.TopicID = t.ID
		}
		req.Topics = append(req.Topics, topic)
	}
	return req
}

// fetch PARTITION... asks for all if it names none.
func (e event) fetch() *kmsg.OffsetFetchRequestGroup {
	req := &kmsg.OffsetFetchRequestGroup{Group: e.group(), MemberID: e.optional("member"), MemberEpoch: e.number(e.option("epoch", "-1"))}
	for _, arg := range e.args {
		topic, index := e.partition(arg)
		req.Topics = append(req.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: topic, Partitions: []int32{index}})
	}
	return req
}
