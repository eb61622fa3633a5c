package main

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/internal/reload"
)

// securityFlags are the part of serve that keeps strangers out.
type securityFlags struct {
	users, cert, key, clientCA string
}

func (s *securityFlags) addFlags(cmd *cobra.Command) {
	for _, flag := range []struct {
		target      *string
		name, usage string
	}{
		{&s.users, "users", "let in only the users in this `FILE`, which 'strake user' writes"},
		{&s.cert, "tls-cert", "require TLS on both ports, with the certificate chain in this PEM `FILE`"},
		{&s.key, "tls-key", "the PEM `FILE` with that certificate's key (default: the same file)"},
		{&s.clientCA, "tls-client-ca", "require of each client a certificate from an authority in this PEM `FILE`"},
	} {
		cmd.Flags().Var(&parsedFlag[string]{target: flag.target, parse: parsePath}, flag.name, flag.usage)
	}
}

// parsePath keeps a variable that is not set from leaving the ports open.
func parsePath(text string) (string, error) {
	if text == "" {
		return "", errors.New("want a file")
	}
	return text, nil
}

// apply needs the options to have their logger.
func (s *securityFlags) apply(opts *server.Options) error {
	opts.UsersFile = s.users
	if s.cert == "" {
		if s.key != "" || s.clientCA != "" {
			return usagef("--tls-key and --tls-client-ca need --tls-cert")
		}
		return nil
	}
	s.key = cmp.Or(s.key, s.cert)
	config, err := reload.New(s.readTLS, reportTLS(opts.Logger), s.cert, s.key, s.clientCA)
	if err != nil {
		return usageError{err}
	}
	opts.TLS = config.Current().Clone()
	opts.TLS.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { return config.Current(), nil }
	return nil
}

func (s *securityFlags) readTLS() (*tls.Config, error) {
	pair, err := readKeyPair(s.cert, s.key)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}}
	if s.clientCA != "" {
		config.ClientAuth = tls.RequireAndVerifyClientCert
		config.ClientCAs, err = readAuthorities(s.clientCA)
		if err != nil {
			return nil, fmt.Errorf("--tls-client-ca: %w", err)
		}
	}
	return config, nil
}

func reportTLS(logger *slog.Logger) func(error) {
	return func(err error) {
		if err != nil {
			logger.Error("cannot read the files for TLS, and keeps those from before", "error", err)
		} else {
			logger.Info("read the files for TLS again")
		}
	}
}

// serving returns the message for a server that has started.
func (s *securityFlags) serving() string {
	switch {
	case s.users != "" && s.cert != "":
		return "serving, with TLS and users"
	case s.users != "":
		return "serving, with users and no TLS"
	case s.clientCA != "":
		return "serving, with TLS and client certificates"
	case s.cert != "":
		return "serving, with TLS and no authentication"
	}
	return "serving, with no authentication"
}
