package wire

import (
	"errors"
	"testing"
)

func TestErrorMatchesItsCodeAndShowsTheBrokersMessage(t *testing.T) {
	for _, c := range []struct {
		code    int16
		message *string
		want    string
	}{
		{-1, nil, "UNKNOWN_SERVER_ERROR"},
		{3, new(""), "UNKNOWN_TOPIC_OR_PARTITION"},
		{87, new("no key"), "INVALID_RECORD: no key"},
		{9999, new("from the future"), "Kafka error 9999: from the future"},
	} {
		err := ErrorFor(c.code, c.message)
		if !errors.Is(err, Code(c.code)) || errors.Is(err, Code(c.code+1)) || err.Error() != c.want {
			t.Errorf("code %d: got %v, want %s", c.code, err, c.want)
		}
	}
	if err := ErrorFor(0, new("fine")); err != nil {
		t.Errorf("success is the error %v", err)
	}
}

func TestOnlyErrorsOfRoutingCallForARefresh(t *testing.T) {
	for code, want := range map[Code]bool{
		NotLeaderOrFollower: true, UnknownTopicID: true, FencedLeaderEpoch: true,
		None: false, OffsetOutOfRange: false, MessageTooLarge: false, TopicAuthorizationFailed: false,
	} {
		if StaleRoute(code) != want {
			t.Errorf("%v: StaleRoute is %t", code, !want)
		}
	}
}
