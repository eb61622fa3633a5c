// Package reload keeps a value in step with the files that it is read from.
package reload

import (
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// interval is how old a result of [Value.Recent] may be, and how soon a read that
// failed is tried again.
const interval = time.Second

// A Value is the last that was read without an error. It looks at its files only when
// it is used, and is safe for concurrent use.
type Value[T any] struct {
	paths  []string
	read   func() (*T, error)
	report func(error)
	last   atomic.Pointer[reading[T]]
	// looking is held to replace last.
	looking sync.Mutex
}

type reading[T any] struct {
	value *T
	// files are as they were before the last read, with nil for one that was missing.
	files            []fs.FileInfo
	failure          string
	readAt, lookedAt time.Time
}

// New reads the value for the first time. Later, report gets nil for each new value,
// and the error of a read unless the one before it had the same.
func New[T any](read func() (*T, error), report func(error), paths ...string) (*Value[T], error) {
	v := &Value[T]{paths: paths, read: read, report: report}
	files, now := v.describe(), time.Now()
	value, err := read()
	if err != nil {
		return nil, err
	}
	v.last.Store(&reading[T]{value: value, files: files, readAt: now, lookedAt: now})
	return v, nil
}

// Recent is [Value.Current] as of at most a second ago, and mostly takes no lock.
func (v *Value[T]) Recent() *T {
	if last := v.last.Load(); time.Since(last.lookedAt) < interval {
		return last.value
	}
	return v.Current()
}

// Current returns the value, which it reads again if a file has changed.
func (v *Value[T]) Current() *T {
	v.looking.Lock()
	defer v.looking.Unlock()
	next := *v.last.Load()
	next.lookedAt = time.Now()
	files := v.describe()
	retry := next.failure != "" && next.lookedAt.Sub(next.readAt) >= interval
	if retry || !slices.EqualFunc(files, next.files, unchanged) {
		next.files, next.readAt = files, next.lookedAt
		value, err := v.read()
		if err == nil {
			next.value, next.failure = value, ""
			v.report(nil)
		} else if err.Error() != next.failure {
			next.failure = err.Error()
			v.report(err)
		}
	}
	v.last.Store(&next)
	return next.value
}

func (v *Value[T]) describe() []fs.FileInfo {
	files := make([]fs.FileInfo, len(v.paths))
	for i, path := range v.paths {
		files[i], _ = os.Stat(path) // the read says what is wrong
	}
	return files
}

func unchanged(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}
