// Package interop runs Apache Kafka beside Strake, as the oracle of the
// compatibility tests and as a peer in the benchmark.
//
// A [Driver] is a JVM that works on Kafka's log classes directly, and a [Broker]
// is a whole node. Both need a JDK, and Maven to build the driver once. The
// tests here have the build tag "kafka", so that nothing else needs either.
package interop

import (
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// ErrNoJava means that java or mvn is not on the PATH.
var ErrNoJava = errors.New("running Kafka needs JDK 17 or later and Maven")

//go:embed driver/pom.xml driver/src
var driverSource embed.FS

// smallJVM starts fast and takes little, at the price of peak speed.
var smallJVM = []string{"-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"}

// java returns the command that runs a main class of the driver.
func java(ctx context.Context, flags []string, mainAndArgs ...string) (*exec.Cmd, error) {
	if _, err := exec.LookPath("java"); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoJava, err)
	}
	classpath, err := Classpath(ctx)
	if err != nil {
		return nil, err
	}
	return exec.CommandContext(ctx, "java", slices.Concat(flags, []string{"-cp", classpath}, mainAndArgs)...), nil
}

// Classpath returns the classpath of the driver and of Kafka's broker, clients
// and tools. The driver is built into the user's cache directory, once for each
// version of its source.
func Classpath(ctx context.Context) (string, error) {
	dir, err := buildDir()
	if err != nil {
		return "", err
	}
	if classpath, err := builtClasspath(dir); err == nil {
		return classpath, nil
	}
	if err := build(ctx, dir); err != nil {
		return "", err
	}
	return builtClasspath(dir)
}

func buildDir() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	err = fs.WalkDir(driverSource, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := driverSource.ReadFile(path)
		hash.Write(text)
		return err
	})
	return filepath.Join(cache, "strake", fmt.Sprintf("kafka-driver-%.8x", hash.Sum(nil))), err
}

// builtClasspath fails unless dir holds a build whose jars are all still there.
func builtClasspath(dir string) (string, error) {
	text, err := os.ReadFile(filepath.Join(dir, "classpath"))
	if err != nil {
		return "", err
	}
	entries := append(filepath.SplitList(strings.TrimSpace(string(text))), filepath.Join(dir, "classes"))
	for _, entry := range entries {
		if _, err := os.Stat(entry); err != nil {
			return "", err
		}
	}
	return strings.Join(entries, string(filepath.ListSeparator)), nil
}

// build works aside and renames the result, as another process may be building too.
func build(ctx context.Context, dir string) error {
	if _, err := exec.LookPath("mvn"); err != nil {
		return fmt.Errorf("%w: %w", ErrNoJava, err)
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(filepath.Dir(dir), "build-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if err := os.CopyFS(scratch, driverSource); err != nil {
		return err
	}
	mvn := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet", "compile", "dependency:build-classpath")
	mvn.Dir = filepath.Join(scratch, "driver")
	if output, err := mvn.CombinedOutput(); err != nil {
		return fmt.Errorf("building the Kafka driver: %w\n%s", err, output)
	}
	if err := os.Rename(filepath.Join(mvn.Dir, "target"), dir); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
