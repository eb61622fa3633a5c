package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// connectFlags say how to reach one cluster with TLS and SASL.
type connectFlags struct {
	prefix string // of each flag's name, such as "from-"
	connectSettings
}

type connectSettings struct {
	tls                                        bool
	ca, cert, key, serverName                  string
	mechanism, user, passwordFile, passwordEnv string
}

// A connectText is one of the flags that take a value.
type connectText struct {
	target             *string
	name, value, usage string
}

func (c *connectFlags) texts() []connectText {
	return []connectText{
		{&c.ca, "tls-ca", "FILE", "use TLS, and trust only the authorities in this PEM %s"},
		{&c.cert, "tls-cert", "FILE", "use TLS, and present the certificate in this PEM %s"},
		{&c.key, "tls-key", "FILE", "the PEM %s with that certificate's key (default: the same file)"},
		{&c.serverName, "tls-server-name", "HOST", "use TLS, and expect this %s in the brokers' certificates"},
		{&c.user, "sasl-user", "USER", "authenticate as this %s"},
		{&c.mechanism, "sasl-mechanism", "MECHANISM", "the %s: SCRAM-SHA-256 (default), SCRAM-SHA-512 or PLAIN"},
		{&c.passwordFile, "sasl-password-file", "FILE", "read the password from this %s"},
		{&c.passwordEnv, "sasl-password-env", "VARIABLE", "read the password from this environment %s"},
	}
}

// addFlags adds the flags, with prefix before each name. It may be empty.
func (c *connectFlags) addFlags(cmd *cobra.Command, prefix string) {
	c.prefix = prefix
	cmd.Flags().BoolVar(&c.tls, prefix+"tls", false, "use TLS, and trust the system's authorities")
	for _, text := range c.texts() {
		cmd.Flags().Var(&parsedFlag[string]{target: text.target, parse: parseGiven}, prefix+text.name, fmt.Sprintf(text.usage, "`"+text.value+"`"))
	}
}

// parseGiven keeps a variable that is not set from turning TLS or SASL off.
func parseGiven(text string) (string, error) {
	if text == "" {
		return "", errors.New("the value is empty")
	}
	return text, nil
}

// given reports whether any of the flags is set.
func (c *connectFlags) given() bool { return c.connectSettings != connectSettings{} }

// options returns seeds followed by the options for TLS and SASL. It reads the
// files that the flags name, and every error is a wrong call.
func (c *connectFlags) options(seeds []kgo.Opt) ([]kgo.Opt, error) {
	opts := slices.Clone(seeds)
	secure := c.tls || cmp.Or(c.ca, c.cert, c.key, c.serverName) != ""
	if secure {
		config, err := c.tlsConfig()
		if err != nil {
			return nil, err
		}
		opts = append(opts, kgo.DialTLSConfig(config))
	}
	if cmp.Or(c.user, c.mechanism, c.passwordFile, c.passwordEnv) != "" {
		mechanism, err := c.saslMechanism(secure)
		if err != nil {
			return nil, err
		}
		opts = append(opts, kgo.SASL(mechanism))
	}
	return opts, nil
}

func (c *connectFlags) flag(name string) string { return "--" + c.prefix + name }

func (c *connectFlags) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{ServerName: c.serverName}
	if c.ca != "" {
		authorities, err := readAuthorities(c.ca)
		if err != nil {
			return nil, usagef("%s: %w", c.flag("tls-ca"), err)
		}
		config.RootCAs = authorities
	}
	if c.cert == "" && c.key != "" {
		return nil, usagef("%s needs %s", c.flag("tls-key"), c.flag("tls-cert"))
	}
	if c.cert != "" {
		pair, err := readKeyPair(c.cert, cmp.Or(c.key, c.cert))
		if err != nil {
			return nil, usagef("%s and %s: %w", c.flag("tls-cert"), c.flag("tls-key"), err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func (c *connectFlags) saslMechanism(secure bool) (sasl.Mechanism, error) {
	if c.user == "" {
		return nil, usagef("SASL needs %s", c.flag("sasl-user"))
	}
	password, err := c.password()
	if err != nil {
		return nil, err
	}
	switch strings.ToUpper(c.mechanism) {
	case "", "SCRAM-SHA-256":
		return scram.Auth{User: c.user, Pass: password}.AsSha256Mechanism(), nil
	case "SCRAM-SHA-512":
		return scram.Auth{User: c.user, Pass: password}.AsSha512Mechanism(), nil
	case "PLAIN":
		mechanism := plain.Auth{User: c.user, Pass: password}.AsMechanism()
		if !secure {
			mechanism = loopbackOnly{mechanism}
		}
		return mechanism, nil
	}
	return nil, usagef("%s %q: want SCRAM-SHA-256, SCRAM-SHA-512 or PLAIN", c.flag("sasl-mechanism"), c.mechanism)
}

func (c *connectFlags) password() (string, error) {
	if (c.passwordFile == "") == (c.passwordEnv == "") {
		return "", usagef("%s needs either %s or %s", c.flag("sasl-user"), c.flag("sasl-password-file"), c.flag("sasl-password-env"))
	}
	if c.passwordEnv != "" {
		password := os.Getenv(c.passwordEnv)
		if password == "" {
			// The name is not repeated, since it may be the password, given by mistake.
			return "", usagef("%s names a variable that is empty or not set", c.flag("sasl-password-env"))
		}
		return password, nil
	}
	password, err := readPasswordFile(c.passwordFile)
	if err != nil {
		return "", usagef("%s: %w", c.flag("sasl-password-file"), err)
	}
	return password, nil
}

// loopbackOnly keeps a password from crossing a network in clear. It looks at each
// broker, since a cluster may name others than those that it was reached by.
type loopbackOnly struct{ sasl.Mechanism }

func (l loopbackOnly) Authenticate(ctx context.Context, address string) (sasl.Session, []byte, error) {
	host, _, _ := net.SplitHostPort(address)
	if host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return nil, nil, fmt.Errorf("PLAIN would send the password to %s in clear: use TLS, or SCRAM", address)
	}
	return l.Mechanism.Authenticate(ctx, address)
}
