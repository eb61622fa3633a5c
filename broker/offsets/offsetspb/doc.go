// Package offsetspb has the messages of the offset management API, generated
// from offsets.proto.
package offsetspb

// This needs protoc, and go install google.golang.org/protobuf/cmd/protoc-gen-go.
//go:generate protoc -I ../../.. --go_out=../../.. --go_opt=paths=source_relative broker/offsets/offsetspb/offsets.proto
