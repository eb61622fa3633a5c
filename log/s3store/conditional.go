package s3store

import (
	"bytes"
	"context"
	"crypto/md5"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/strake/strake/internal/pause"
)

const (
	// probePrefix begins the names of the objects with which a server is tested. No
	// listing shows them, so one that a crash leaves behind misleads nobody.
	probePrefix = "strake-probe-"
	// conflictDelay is the wait for a write to the same name to end, and doubles.
	conflictDelay = 50 * time.Millisecond
)

// PutIfAbsent relies on no condition until it has seen this server refuse one,
// since many ignore it and replace the object. It holds data in memory.
func (s *store) PutIfAbsent(ctx context.Context, name string, data io.Reader, size int64) error {
	key, err := s.key(name)
	if err != nil {
		return err
	}
	var contents bytes.Buffer
	if _, err := io.CopyN(&contents, data, size); err != nil {
		return fmt.Errorf("read %d bytes for %s: %w", size, name, err)
	}
	honours := s.honoursConditions.Load()
	if honours == nil {
		refused, err := s.probe(ctx, path.Join(path.Dir(name), probePrefix+rand.Text()))
		if err != nil {
			return err
		}
		honours = &refused
		s.honoursConditions.Store(honours)
	}
	if !*honours {
		return fmt.Errorf("%w: the server does not honour If-None-Match", errors.ErrUnsupported)
	}
	return s.create(ctx, key, contents.Bytes())
}

// probe reports whether the server creates an object under a new name, and then
// refuses to create it again.
func (s *store) probe(ctx context.Context, name string) (refused bool, err error) {
	key, err := s.key(name)
	if err != nil {
		return false, err
	}
	defer func() { _ = s.Delete(ctx, name) }() // the answer holds even if the object stays
	// The third put is for when someone has deleted the object between the first two.
	for put := range 3 {
		err := s.create(ctx, key, []byte(probePrefix))
		switch {
		case errors.Is(err, fs.ErrExist):
			return put > 0, nil
		case minio.ToErrorResponse(err).StatusCode == http.StatusBadRequest:
			// If the header is not the cause, a plain Put is going to show what is.
			return false, fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
		case err != nil:
			return false, err
		}
	}
	return false, nil
}

// create puts an object with If-None-Match, and tries again after a conflict,
// which says neither that the object exists nor that it does not.
func (s *store) create(ctx context.Context, key string, contents []byte) error {
	var options minio.PutObjectOptions
	options.SetMatchETagExcept("*")
	checksum := ""
	if s.takesMD5() {
		sum := md5.Sum(contents)
		checksum = base64.StdEncoding.EncodeToString(sum[:])
	}
	for attempt := 1; ; attempt++ {
		// The client sends a body that cannot seek only once. If it sent it again after
		// a lost answer, this call's own object would pass for someone else's.
		body := bytes.NewBuffer(contents)
		_, err := s.client.PutObject(ctx, s.bucket, key, body, int64(len(contents)), checksum, "", options)
		response := minio.ToErrorResponse(err)
		switch {
		case response.StatusCode == http.StatusPreconditionFailed:
			return fmt.Errorf("%s: %w", key, fs.ErrExist)
		case response.StatusCode == http.StatusNotImplemented:
			return fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
		case response.StatusCode != http.StatusConflict || attempt == attempts:
			return err
		}
		if err := pause.For(ctx, conflictDelay<<(attempt-1)); err != nil {
			return err
		}
	}
}
