package link

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"time"
)

// TemporaryTLS returns the configurations of the nodes 1 to count, from an authority that exists
// only in memory.
func TemporaryTLS(count int) ([]*tls.Config, error) {
	authority, err := issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "Strake's nodes"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AddCert(authority.Leaf)
	configs := make([]*tls.Config, count)
	for i := range configs {
		certificate, err := issue(&x509.Certificate{DNSNames: []string{CertificateName(int32(i + 1))}}, &authority)
		if err != nil {
			return nil, err
		}
		configs[i] = &tls.Config{MinVersion: tls.VersionTLS13, RootCAs: roots, Certificates: []tls.Certificate{certificate}}
	}
	return configs, nil
}

// issue has a certificate sign itself if it has no issuer.
func issue(template *x509.Certificate, issuer *tls.Certificate) (tls.Certificate, error) {
	public, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return tls.Certificate{}, err
	}
	const years = 100
	template.NotBefore, template.NotAfter = time.Now().AddDate(-years, 0, 0), time.Now().AddDate(years, 0, 0)
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, public, issuer.PrivateKey)
	if err != nil {
		return tls.Certificate{}, err
	}
	leaf, err := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}
