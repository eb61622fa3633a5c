package link

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
)

// CertificateName returns the DNS name that a node's certificate must have.
func CertificateName(node int32) string { return fmt.Sprintf("strake-node-%d", node) }

// CheckTLS refuses a configuration that the other nodes would, or whose authority is also among
// those of the clients, which may be nil.
func CheckTLS(config *tls.Config, node int32, clients *x509.CertPool) error {
	if config.RootCAs == nil || len(config.Certificates) != 1 {
		return errors.New("TLS between nodes needs the nodes' authority, and one certificate")
	}
	var chain []*x509.Certificate
	for _, der := range config.Certificates[0].Certificate {
		certificate, err := x509.ParseCertificate(der)
		if err != nil {
			return err
		}
		chain = append(chain, certificate)
	}
	if err := verify(chain, config.RootCAs); err != nil {
		return fmt.Errorf("this node's certificate is not from the nodes' authority: %w", err)
	}
	if clients != nil && verify(chain, clients) == nil {
		return errors.New("the nodes need an authority of their own, or a client's certificate could pass for a node's")
	}
	return checkName(chain[0], node)
}

// mutual returns the configuration for either end. A node that joins does not know which node it
// dials, so the handshake checks the chain alone, and the name is checked against the greeting.
func mutual(config *tls.Config) *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           config.Certificates,
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, //nolint:gosec // VerifyConnection does it.
		VerifyConnection:       func(state tls.ConnectionState) error { return verify(state.PeerCertificates, config.RootCAs) },
	}
}

func verify(chain []*x509.Certificate, authority *x509.CertPool) error {
	if len(chain) == 0 {
		return errors.New("there is no certificate")
	}
	opts := x509.VerifyOptions{Roots: authority, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
	for _, intermediate := range chain[1:] {
		opts.Intermediates.AddCert(intermediate)
	}
	_, err := chain[0].Verify(opts)
	return err
}

// checkNamed refuses a connection over TLS whose other end has no certificate for a node.
func checkNamed(conn net.Conn, node int32) error {
	secured, ok := conn.(*tls.Conn)
	if !ok {
		return nil
	}
	return checkName(secured.ConnectionState().PeerCertificates[0], node)
}

func checkName(certificate *x509.Certificate, node int32) error {
	if name := CertificateName(node); !slices.Contains(certificate.DNSNames, name) {
		return fmt.Errorf("the certificate of node %d does not have the DNS name %s", node, name)
	}
	return nil
}
