// Package s3store tiers a log to Amazon S3, or to any server that speaks its
// protocol:
//
//	log.Options{Tier: log.Tier{URL: "s3://bucket/prefix", Open: s3store.Open}}
package s3store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"net/http"
	"net/url"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/strake/strake/log"
)

// Open opens the store at a URL such as "s3://bucket/prefix". The bucket must
// exist, and the prefix may be empty. Open sends no request. The store is safe
// for concurrent use, and needs no closing.
//
// All else comes from the environment, where the first of two names wins:
//
//	AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY  required
//	AWS_SESSION_TOKEN                         for temporary keys
//	AWS_REGION, AWS_DEFAULT_REGION            by default, asked of the server
//	AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL     by default, Amazon's
//
// No file, profile or instance metadata service is consulted for keys. They are
// read once, here, so temporary ones are not renewed: [OpenWith] can do that.
//
// The store is a [log.ConditionalStore].
func Open(url string) (log.Store, error) {
	bucket, prefix, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	client, err := clientFromEnvironment()
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", url, err)
	}
	return &store{client: minio.Core{Client: client}, bucket: bucket, prefix: prefix}, nil
}

// OpenWith returns a function like [Open] that reads no environment, and sends
// every request through a client. Roles, keys that are renewed, the endpoint and
// the transport are then the caller's choice. Any number of logs may share it.
func OpenWith(client *minio.Client) func(url string) (log.Store, error) {
	return func(url string) (log.Store, error) {
		bucket, prefix, err := parseURL(url)
		if err != nil {
			return nil, err
		}
		if client == nil {
			return nil, fmt.Errorf("open %s: the client is nil", url)
		}
		return &store{client: minio.Core{Client: client}, bucket: bucket, prefix: prefix}, nil
	}
}

func parseURL(raw string) (bucket, prefix string, err error) {
	u, err := url.Parse(raw)
	// No error quotes the URL: one that is malformed may hold a secret anywhere.
	switch {
	case err != nil || u.Scheme != "s3":
		return "", "", errNotS3
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return "", "", fmt.Errorf("%w: it has a user, a query or a fragment", errNotS3)
	}
	if err := s3utils.CheckValidBucketNameStrict(u.Host); err != nil {
		return "", "", fmt.Errorf("%w: %w", errNotS3, err)
	}
	return u.Host, path.Clean("/" + u.Path), nil
}

var errNotS3 = errors.New("the store's URL is not of the form s3://bucket/prefix")

type store struct {
	client minio.Core
	bucket string
	prefix string // a clean path that starts with a slash

	// honoursConditions is nil until a probe has found out.
	honoursConditions atomic.Pointer[bool]
}

var _ log.ConditionalStore = (*store)(nil)

func (s *store) key(name string) (string, error) {
	if !filepath.IsLocal(name) {
		return "", fmt.Errorf("%q is not a name inside the store", name)
	}
	return path.Join(s.prefix, name)[1:], nil
}

func (s *store) Put(ctx context.Context, name string, data io.Reader, size int64) error {
	key, err := s.key(name)
	if err != nil {
		return err
	}
	// The largest segment fits one request. An upload in parts that is interrupted
	// would leave them behind, unlisted and paid for.
	options := minio.PutObjectOptions{DisableMultipart: true, SendContentMd5: s.takesMD5()}
	_, err = s.client.Client.PutObject(ctx, s.bucket, key, exactly(ctx, data, size), size, options)
	return err
}

// takesMD5 reports whether to send the checksum that a bucket with Object Lock
// requires. Amazon's directory buckets support neither.
func (s *store) takesMD5() bool { return !s3utils.IsS3ExpressBucket(s.bucket) }

// exactly returns the next size bytes of data, keeping its ability to start again.
// Without that, the client holds them all in memory to compute their checksum.
func exactly(ctx context.Context, data io.Reader, size int64) io.Reader {
	section, ok := data.(*io.SectionReader)
	if !ok {
		return io.LimitReader(data, size)
	}
	start, _ := section.Seek(0, io.SeekCurrent) // it cannot fail
	return io.NewSectionReader(cancellable{ctx, section}, start, size)
}

// cancellable lets a context end the pass for the checksum, which the client does not.
type cancellable struct {
	ctx    context.Context
	source io.ReaderAt
}

func (c cancellable) ReadAt(p []byte, position int64) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.source.ReadAt(p, position)
}

func (s *store) Get(ctx context.Context, name string, position, length int64) (io.ReadCloser, error) {
	key, err := s.key(name)
	if err != nil {
		return nil, err
	}
	var options minio.GetObjectOptions
	ranged := position > 0 || length >= 0
	if ranged {
		options.Set("Range", byteRange(position, length))
	}
	body, _, header, err := s.client.GetObject(ctx, s.bucket, key, options)
	switch response := minio.ToErrorResponse(err); {
	case response.Code == minio.NoSuchKey:
		return nil, fmt.Errorf("%s: %w", name, fs.ErrNotExist)
	case response.StatusCode == http.StatusRequestedRangeNotSatisfiable:
		return http.NoBody, nil // as a file read past its end
	case err != nil:
		return nil, err
	case position > 0 && !strings.HasPrefix(header.Get("Content-Range"), fmt.Sprintf("bytes %d-", position)):
		body.Close()
		return nil, fmt.Errorf("the server ignored a request to read from byte %d", position)
	case length < 0:
		return body, nil
	}
	return struct {
		io.Reader
		io.Closer
	}{io.LimitReader(body, length), body}, nil
}

// byteRange asks for at least one byte, since HTTP has no empty range.
func byteRange(position, length int64) string {
	if length < 0 || length > math.MaxInt64-position {
		return fmt.Sprintf("bytes=%d-", position)
	}
	return fmt.Sprintf("bytes=%d-%d", position, position+max(length, 1)-1)
}

func (s *store) Delete(ctx context.Context, name string) error {
	key, err := s.key(name)
	if err != nil {
		return err
	}
	err = s.client.RemoveObject(ctx, s.bucket, key, minio.RemoveObjectOptions{})
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return nil
	}
	return err
}
