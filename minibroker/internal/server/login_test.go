package server_test

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/xdg-go/scram"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/minibroker"
	. "github.com/sluice/sluice/minibroker/internal/testkit"
)

const (
	password    = "s3cret½" // SASLprep would change it
	failedDelay = 100 * time.Millisecond
)

func withUsers(t *testing.T, test func(*testing.T, *fixture), settings ...string) {
	t.Helper()
	users := []minibroker.User{minibroker.NewUser("ann", password), minibroker.NewUser("bob", password+"2")}
	withConfig(t, minibroker.Config{Users: users}, func(t *testing.T, f *fixture) {
		test(t, f)
		Equal(t, "a password is in the log", strings.Contains(f.journal.String(), "s3cret"), false)
	}, settings...)
}

func handshake(c *Client, version int16, mechanism string) *kmsg.SASLHandshakeResponse {
	return c.Do(&kmsg.SASLHandshakeRequest{Version: version, Mechanism: mechanism}).(*kmsg.SASLHandshakeResponse)
}

func authenticate(c *Client, message string) *kmsg.SASLAuthenticateResponse {
	return c.Do(&kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte(message)}).(*kmsg.SASLAuthenticateResponse)
}

func plainLogin(t *testing.T, c *Client, user, password string) *kmsg.SASLAuthenticateResponse {
	t.Helper()
	WantCode(t, handshake(c, 1, "PLAIN").ErrorCode, wire.None)
	return authenticate(c, "\x00"+user+"\x00"+password)
}

// scramStart returns the broker's challenge, and the message that answers it.
func scramStart(t *testing.T, c *Client, user, password, actAs string) (challenge, proof string) {
	t.Helper()
	WantCode(t, handshake(c, 1, "SCRAM-SHA-256").ErrorCode, wire.None)
	credentials, err := scram.SHA256.NewClientUnprepped(user, password, actAs)
	Must(t, err)
	talk := credentials.WithNonceGenerator(func() string { return "mine" }).NewConversation()
	first, err := talk.Step("")
	Must(t, err)
	challenge = string(authenticate(c, first).SASLAuthBytes)
	proof, err = talk.Step(challenge)
	Must(t, err)
	return challenge, proof
}

func TestNothingIsServedBeforeALogin(t *testing.T) {
	withUsers(t, func(t *testing.T, f *fixture) {
		for _, api := range f.Do(&kmsg.ApiVersionsRequest{}).(*kmsg.ApiVersionsResponse).ApiKeys {
			req := kmsg.RequestForKey(api.ApiKey)
			req.SetVersion(api.MaxVersion)
			if c := f.connect(); api.ApiKey != int16(kmsg.SASLHandshake) {
				c.Do(&kmsg.ApiVersionsRequest{}) // which Kafka too answers only once
				c.Send(req)
				Equal(t, "wait to be closed", takes(c.WantClosed), 0)
			}
			if c := f.connect(); api.ApiKey != int16(kmsg.SASLAuthenticate) {
				handshake(c, 1, "PLAIN")
				c.Send(req)
				_, err := c.ReadFrame()
				Must(t, err)
				Equal(t, "wait to be closed", takes(c.WantClosed), 0)
			}
		}
		c := f.connect()
		scramStart(t, c, "ann", password, "")
		refused := c.Do(MetadataRequest("made")).(*kmsg.MetadataResponse)
		WantCode(t, refused.Topics[0].ErrorCode, wire.IllegalSASLState)
		Equal(t, "brokers", len(refused.Brokers), 0)

		WantCode(t, plainLogin(t, f.Client, "ann", password).ErrorCode, wire.None)
		Equal(t, "topics", len(f.Do(&kmsg.MetadataRequest{Version: 1}).(*kmsg.MetadataResponse).Topics), 0)
	})
}

func TestALoginMustBeSmallAndPrompt(t *testing.T) {
	withUsers(t, func(t *testing.T, f *fixture) {
		large := f.connect()
		_, err := large.Write([]byte{0, 0, 0x40, 1})
		Must(t, err)
		Equal(t, "wait to be closed", takes(large.WantClosed), 0)

		plainLogin(t, f.Client, "ann", password)
		slow := f.connect()
		time.Sleep(29 * time.Second)
		handshake(slow, 1, "PLAIN") // which earns it no more time
		Equal(t, "wait to be closed", takes(slow.WantClosed), time.Second)

		f.Create("t", 1)
		f.Produce("t", 0, strings.Repeat("x", 100_000))
	})
}

func TestSASLOutOfPlaceGetsKafkasAnswers(t *testing.T) {
	outOfPlace := func(t *testing.T, f *fixture) {
		WantCode(t, handshake(f.Client, 1, "PLAIN").ErrorCode, wire.IllegalSASLState)
		WantCode(t, authenticate(f.Client, "\x00ann\x00"+password).ErrorCode, wire.IllegalSASLState)
		Equal(t, "brokers", len(f.Metadata().Brokers), 1)
	}
	withBroker(t, outOfPlace)
	withUsers(t, func(t *testing.T, f *fixture) {
		Equal(t, "lifetime", plainLogin(t, f.Client, "ann", password).SessionLifetimeMillis, 0)
		outOfPlace(t, f)

		c := f.connect()
		refused := handshake(c, 1, "SCRAM-SHA-256")
		WantCode(t, refused.ErrorCode, wire.UnsupportedSASLMechanism)
		Equal(t, "mechanisms", refused.SupportedMechanisms, []string{"PLAIN", "SCRAM-SHA-512"})
		Equal(t, "wait to be closed", takes(c.WantClosed), 0)
	}, "sasl.enabled.mechanisms=PLAIN, SCRAM-SHA-512")
}

func TestTheOldHandshakeIsFollowedByBareFrames(t *testing.T) {
	withUsers(t, func(t *testing.T, f *fixture) {
		send := func(c *Client, password string) {
			WantCode(t, handshake(c, 0, "PLAIN").ErrorCode, wire.None)
			_, err := c.Write(framed([]byte("ann\x00ann\x00" + password)...))
			Must(t, err)
		}
		send(f.Client, password)
		answer, err := f.ReadFrame()
		Must(t, err)
		Equal(t, "answer", answer, []byte{})
		Equal(t, "brokers", len(f.Metadata().Brokers), 1)

		c := f.connect()
		send(c, "wrong")
		Equal(t, "wait to be closed", takes(c.WantClosed), failedDelay)
	})
}

func TestAnUnknownUserLooksLikeAWrongPassword(t *testing.T) {
	withUsers(t, func(t *testing.T, f *fixture) {
		Equal(t, "PLAIN", plainLogin(t, f.connect(), "eve", password).AppendTo(nil), plainLogin(t, f.connect(), "ann", "wrong").AppendTo(nil))

		attempt := func(user string) (salt string, last *kmsg.SASLAuthenticateResponse) {
			c := f.connect()
			challenge, proof := scramStart(t, c, user, "wrong", "")
			_, salt, _ = strings.Cut(challenge, ",s=")
			return salt, authenticate(c, proof)
		}
		realSalt, known := attempt("ann")
		salt, unknown := attempt("eve")
		again, _ := attempt("eve")
		other, _ := attempt("mal")
		WantCode(t, unknown.ErrorCode, wire.SASLAuthenticationFailed)
		Equal(t, "SCRAM", unknown.AppendTo(nil), known.AppendTo(nil))
		Equal(t, "salts are alike, steady and their own", []bool{len(salt) == len(realSalt), salt == again, salt != other}, []bool{true, true, true})
	})
}

func TestABadLoginIsRefusedAfterAPauseAndClosed(t *testing.T) {
	withUsers(t, func(t *testing.T, f *fixture) {
		refuses := func(c *Client, message string) {
			t.Helper()
			var resp *kmsg.SASLAuthenticateResponse
			Equal(t, "pause", takes(func() { resp = authenticate(c, message) }), failedDelay)
			WantCode(t, resp.ErrorCode, wire.SASLAuthenticationFailed)
			Equal(t, "the answer holds the password", strings.Contains(*resp.ErrorMessage, "s3cret"), false)
			Equal(t, "wait to be closed", takes(c.WantClosed), 0)
		}
		for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-512"} {
			for _, message := range []string{"", "\x00\x00", "\x00ann\x00", "\x00bob\x00" + password, "bob\x00ann\x00" + password, "\x00ann\x00" + password + "\x00", password + ",,,"} {
				c := f.connect()
				handshake(c, 1, mechanism)
				refuses(c, message)
			}
		}
		c := f.connect()
		_, proof := scramStart(t, c, "ann", password, "bob")
		refuses(c, proof)

		_, proof = scramStart(t, f.Client, "ann", password, "")
		WantCode(t, authenticate(f.Client, proof).ErrorCode, wire.None)
		c = f.connect()
		scramStart(t, c, "ann", password, "")
		refuses(c, proof) // replayed
	})
}

// Old librdkafka signs a final message in which its own nonce comes twice.
func TestSCRAMWantsExactlyItsOwnNonce(t *testing.T) {
	withUsers(t, func(t *testing.T, f *fixture) {
		for prefix, code := range map[string]wire.Code{"": wire.None, "mine": wire.SASLAuthenticationFailed} {
			c := f.connect()
			challenge, _ := scramStart(t, c, "ann", password, "")
			fields := strings.Split(challenge, ",")
			salt, err := base64.StdEncoding.DecodeString(fields[1][2:])
			Must(t, err)
			salted, err := pbkdf2.Key(sha256.New, password, salt, 4096, sha256.Size)
			Must(t, err)
			key, final := sign(salted, "Client Key"), "c=biws,r="+prefix+fields[0][2:]
			stored := sha256.Sum256(key)
			subtle.XORBytes(key, key, sign(stored[:], "n=ann,r=mine,"+challenge+","+final))
			WantCode(t, authenticate(c, final+",p="+base64.StdEncoding.EncodeToString(key)).ErrorCode, code)
		}
	})
}

func sign(key []byte, text string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

func TestASessionEndsUnlessTheSameUserRenewsIt(t *testing.T) {
	withUsers(t, func(t *testing.T, f *fixture) {
		loggedIn := func() *Client {
			c := f.connect()
			Equal(t, "lifetime", plainLogin(t, c, "ann", password).SessionLifetimeMillis, 5000)
			return c
		}
		expiring, renewing, late := loggedIn(), loggedIn(), loggedIn()
		time.Sleep(5*time.Second - time.Nanosecond)
		expiring.Metadata()
		WantCode(t, plainLogin(t, renewing, "ann", password).ErrorCode, wire.None)
		WantCode(t, handshake(renewing, 1, "PLAIN").ErrorCode, wire.IllegalSASLState) // too soon
		time.Sleep(time.Nanosecond)
		expiring.Send(MetadataRequest())
		Equal(t, "wait to be closed", takes(expiring.WantClosed), 0)
		renewing.Metadata()
		WantCode(t, plainLogin(t, late, "ann", password).ErrorCode, wire.None)
		late.Metadata()

		c := loggedIn()
		WantCode(t, plainLogin(t, c, "bob", password+"2").ErrorCode, wire.SASLAuthenticationFailed)
		Equal(t, "wait after another user", takes(c.WantClosed), 0)
		c = loggedIn()
		handshake(c, 1, "SCRAM-SHA-256")
		Equal(t, "wait after another mechanism", takes(c.WantClosed), 0)
		c = loggedIn()
		handshake(c, 1, "PLAIN")
		Equal(t, "wait after half a login", takes(c.WantClosed), 30*time.Second)
	}, "connections.max.reauth.ms=5000")
}
