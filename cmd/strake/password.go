package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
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
