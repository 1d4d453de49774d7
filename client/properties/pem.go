package properties

import (
	"crypto"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/youmark/pkcs8"
)

// pemBlock is looser than encoding/pem, since a property's value has no line breaks.
var pemBlock = regexp.MustCompile(`(?s)-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END [A-Z0-9 ]+-----`)

// readPEM leaves the keys alone if keyPassword is nil.
func readPEM(text string, keyPassword *string) (c contents, err error) {
	blocks := pemBlock.FindAllStringSubmatch(text, -1)
	if len(blocks) != strings.Count(text, "-----BEGIN") {
		return c, errors.New("a PEM block has no end; a line that goes on must end with a backslash")
	}
	for _, block := range blocks {
		kind, isKey := block[1], strings.HasSuffix(block[1], "PRIVATE KEY")
		if kind != "CERTIFICATE" && (!isKey || keyPassword == nil) {
			continue
		}
		if strings.Contains(block[2], "Proc-Type") {
			return c, errors.New("its key has OpenSSL's old encryption; convert it with: openssl pkcs8 -topk8 -v2 aes-256-cbc")
		}
		der, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(block[2]), ""))
		switch {
		case err != nil:
		case isKey:
			var key crypto.PrivateKey
			key, err = parseKey(kind, der, *keyPassword)
			c.keys = append(c.keys, key)
		default:
			err = c.addCertificate(der)
		}
		if err != nil {
			return c, fmt.Errorf("its %s cannot be read: %w", kind, err)
		}
	}
	return c, nil
}

func parseKey(kind string, der []byte, password string) (crypto.PrivateKey, error) {
	switch kind {
	case "RSA PRIVATE KEY":
		return x509.ParsePKCS1PrivateKey(der)
	case "EC PRIVATE KEY":
		return x509.ParseECPrivateKey(der)
	case "ENCRYPTED PRIVATE KEY":
		if password == "" {
			return nil, errors.New("ssl.key.password is not set")
		}
		return pkcs8.ParsePKCS8PrivateKey(der, []byte(password))
	default:
		return x509.ParsePKCS8PrivateKey(der)
	}
}
