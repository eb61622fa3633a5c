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

// sources holds two Maven projects. Streams is apart, since few tests need its large jars.
//
//go:embed driver/pom.xml driver/src streams/pom.xml streams/src
var sources embed.FS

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
func Classpath(ctx context.Context) (string, error) { return classpathOf(ctx, "driver") }

// Counter returns the command that runs a Kafka Streams application with exactly-once
// processing. It counts the values of the topic "words" into "counts", keeps its store
// under stateDir, and exits when its input ends.
func Counter(ctx context.Context, addr, stateDir string) (*exec.Cmd, error) {
	classpath, err := classpathOf(ctx, "streams")
	if err != nil {
		return nil, err
	}
	args := []string{"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", classpath, "strake.Counter", addr, stateDir}
	return exec.CommandContext(ctx, "java", slices.Concat(smallJVM, args)...), nil
}

func classpathOf(ctx context.Context, project string) (string, error) {
	dir, err := buildDir(project)
	if err != nil {
		return "", err
	}
	if classpath, err := builtClasspath(dir); err == nil {
		return classpath, nil
	}
	if err := build(ctx, project, dir); err != nil {
		return "", err
	}
	return builtClasspath(dir)
}

func buildDir(project string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	err = fs.WalkDir(sources, project, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := sources.ReadFile(path)
		hash.Write(text)
		return err
	})
	return filepath.Join(cache, "strake", fmt.Sprintf("kafka-%s-%.8x", project, hash.Sum(nil))), err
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
func build(ctx context.Context, project, dir string) error {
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
	if err := os.CopyFS(scratch, sources); err != nil {
		return err
	}
	mvn := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet", "compile", "dependency:build-classpath")
	mvn.Dir = filepath.Join(scratch, project)
	if output, err := mvn.CombinedOutput(); err != nil {
		return fmt.Errorf("building the Maven project %q: %w\n%s", project, err, output)
	}
	if err := os.Rename(filepath.Join(mvn.Dir, "target"), dir); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
