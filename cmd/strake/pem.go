package main

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"strings"
)

// plainPEM undoes what editors do to a file, and cat to one with no last end of line.
var plainPEM = strings.NewReplacer("\uFEFF", "", "\r\n", "\n", "\r", "\n", "----------BEGIN ", "-----\n-----BEGIN ")

// readPEM refuses a block that the libraries would pass over in silence, which would
// leave out an authority or a link of a chain.
func readPEM(path string) ([]byte, error) {
	saved, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text := plainPEM.Replace(string(saved))
	unread := strings.Count("\n"+text, "\n-----BEGIN ")
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		unread--
	}
	if unread > 0 {
		return nil, fmt.Errorf("%s has a block of PEM that is damaged or cut short", path)
	}
	return []byte(text), nil
}

func readAuthorities(path string) (*x509.CertPool, error) {
	text, err := readPEM(path)
	if err != nil {
		return nil, err
	}
	authorities := x509.NewCertPool()
	if !authorities.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no certificate in PEM", path)
	}
	return authorities, nil
}

func readKeyPair(certPath, keyPath string) (tls.Certificate, error) {
	chain, err := readPEM(certPath)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := readPEM(keyPath)
	if err != nil {
		return tls.Certificate{}, err
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil && bytes.Contains(key, []byte("ENCRYPTED")) {
		return pair, fmt.Errorf("the key in %s is encrypted; 'openssl pkey' writes it with no passphrase", keyPath)
	}
	return pair, err
}
