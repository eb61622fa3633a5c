package s3store

import (
	"context"
	"net/http/httptrace"
	"strings"
	"sync/atomic"

	"github.com/minio/minio-go/v7"

	"github.com/strake/strake/log/internal/tier"
)

// maxIdlePages is how many pages in a row count as progress without a new key.
// S3 sends empty ones while it passes over deleted versions, but a server that
// goes round in circles must still run out of time.
const maxIdlePages = 100

func (s *store) List(ctx context.Context, folder string) ([]string, error) {
	prefix, err := s.key(folder)
	if err != nil {
		return nil, err
	}
	if prefix != "" {
		prefix += "/"
	}
	// The client shows keys and not pages, so only a trace sees an empty one.
	var idlePages atomic.Int64
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotFirstResponseByte: func() {
		if idlePages.Add(1) <= maxIdlePages {
			tier.Progressed(ctx)
		}
	}})
	var names []string
	seen := make(map[string]bool)
	for object := range s.client.ListObjectsIter(traced, s.bucket, minio.ListObjectsOptions{Prefix: prefix}) {
		if object.Err != nil {
			return nil, object.Err
		}
		if seen[object.Key] {
			continue
		}
		seen[object.Key] = true
		idlePages.Store(0)
		tier.Progressed(ctx)
		name := strings.TrimPrefix(object.Key, prefix)
		if !strings.HasSuffix(object.Key, "/") && !strings.HasPrefix(name, probePrefix) {
			names = append(names, name)
		}
	}
	// The client ends a cancelled listing as if it were complete.
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return names, nil
}
