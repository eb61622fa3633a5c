package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// maxPasswordBytes keeps a file that is named by mistake from being read whole.
const maxPasswordBytes = 1024

func readPasswordFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return readPassword(file)
}

// readPassword reads a password that is the only line of its input. Spaces belong
// to it. The ends of lines, and an editor's byte order mark, do not.
func readPassword(input io.Reader) (string, error) {
	text, err := io.ReadAll(io.LimitReader(input, 2*maxPasswordBytes))
	if err != nil {
		return "", err
	}
	password := strings.TrimRight(strings.TrimPrefix(string(text), "\uFEFF"), "\r\n")
	switch {
	case password == "":
		return "", errors.New("the password is empty")
	case len(password) > maxPasswordBytes:
		return "", fmt.Errorf("the password has more than %d bytes", maxPasswordBytes)
	case strings.ContainsAny(password, "\r\n\x00"):
		return "", errors.New("want one line of UTF-8, with the password alone")
	}
	return password, nil
}

// askPassword reads a new password from standard input: twice and unseen, if that is
// a terminal.
func askPassword(cmd *cobra.Command) (string, error) {
	ask := func() (string, error) { return readPassword(os.Stdin) }
	terminal := int(os.Stdin.Fd())
	if state, err := term.GetState(terminal); err == nil {
		// After Ctrl-C the read is still under way, with the echo off.
		defer func() { _ = term.Restore(terminal, state) }()
		ask = func() (string, error) { return askTwice(terminal, cmd.ErrOrStderr()) }
	}
	var password string
	answered := make(chan error, 1)
	go func() {
		var err error
		password, err = ask()
		answered <- err
	}()
	select {
	case err := <-answered:
		return password, err
	case <-cmd.Context().Done():
		return "", cmd.Context().Err()
	}
}

func askTwice(terminal int, prompts io.Writer) (string, error) {
	var typed [2][]byte
	for i, prompt := range []string{"Password: ", "Again: "} {
		fmt.Fprint(prompts, prompt)
		line, err := term.ReadPassword(terminal)
		fmt.Fprintln(prompts)
		if err != nil {
			return "", err
		}
		typed[i] = line
	}
	if !bytes.Equal(typed[0], typed[1]) {
		return "", errors.New("the two passwords differ")
	}
	return readPassword(bytes.NewReader(typed[0]))
}
