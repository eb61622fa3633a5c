// Package release holds the tests of what a release promises: that the exported
// API is the one in testdata/api.txt, and that imports follow DESIGN.md.
package release
