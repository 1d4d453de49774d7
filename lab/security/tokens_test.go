package security

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"
)

var encode = base64.RawURLEncoding.EncodeToString

func claims(expiry time.Time) string {
	return encode(fmt.Appendf(nil, `{"sub":%q,"iss":"lab","aud":"kafka","iat":%d,"exp":%d}`, user, expiry.Add(-2*time.Hour).Unix(), expiry.Unix()))
}

// unsignedToken is what Kafka's default validator takes.
func unsignedToken(expiry time.Time) string {
	return encode([]byte(`{"alg":"none"}`)) + "." + claims(expiry) + "."
}

// startIssuer serves signed tokens at /token, and at /keys the key to check them with.
func startIssuer() *httptest.Server {
	key, _ := rsa.GenerateKey(rand.Reader, 2048) // it fails only for a smaller size
	routes := http.NewServeMux()
	routes.HandleFunc("GET /keys", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"keys":[{"kty":"RSA","kid":"1","alg":"RS256","e":"AQAB","n":%q}]}`, encode(key.N.Bytes()))
	})
	routes.HandleFunc("POST /token", func(w http.ResponseWriter, r *http.Request) {
		token := encode([]byte(`{"alg":"RS256","kid":"1"}`)) + "." + claims(time.Now().Add(time.Hour))
		digest := sha256.Sum256([]byte(token))
		signature, err := rsa.SignPKCS1v15(nil, key, crypto.SHA256, digest[:])
		if id, secret, _ := r.BasicAuth(); id != user || secret != password || err != nil {
			http.Error(w, `{"error":"invalid_client"}`, http.StatusUnauthorized)
			return
		}
		_, _ = fmt.Fprintf(w, `{"access_token":"%s.%s","expires_in":3600}`, token, encode(signature))
	})
	return httptest.NewServer(routes)
}
