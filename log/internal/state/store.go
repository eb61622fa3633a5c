//go:build !race

package state

import "sync/atomic"

// store sets a word of the lock file's page, after all earlier stores.
func store(word *atomic.Int64, value int64) { word.Store(value) }
