package quorum

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
)

// A snapshot's file is named after its index. It has the CRC-32C of all that follows and the
// version, each in four bytes and big-endian, then a line of JSON with a snapshotHeader, and then
// the state machine's bytes.
const (
	snapshotDir     = "snapshots"
	snapshotSuffix  = ".image"
	snapshotVersion = 1
	// snapshotsKept leaves Raft the time to open one that it has just listed.
	snapshotsKept = 2
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A snapshotHeader is what Raft keeps beside the state.
type snapshotHeader struct {
	Index uint64 `json:"index"`
	Term  uint64 `json:"term"`
	// Members are Raft's, as of the entry at MembersIndex.
	Members      []snapshotMember `json:"members"`
	MembersIndex uint64           `json:"members_index"`
}

type snapshotMember struct {
	ID    string `json:"id"`
	Voter bool   `json:"voter"`
}

// snapshotStore implements [raft.SnapshotStore] on [vfs]. It is safe for concurrent use.
type snapshotStore struct {
	dir vfs.Dir
	mu  sync.Mutex // is held across all reads and writes
}

func openSnapshots(raftDir string) (*snapshotStore, error) {
	s := &snapshotStore{dir: vfs.At(vfs.At(raftDir).Join(snapshotDir))}
	return s, s.dir.Make()
}

// Create collects the snapshot in memory, where the image is anyway.
func (s *snapshotStore) Create(_ raft.SnapshotVersion, index, term uint64, members raft.Configuration, membersIndex uint64, _ raft.Transport) (raft.SnapshotSink, error) {
	header := snapshotHeader{Index: index, Term: term, MembersIndex: membersIndex}
	for _, server := range members.Servers {
		header.Members = append(header.Members, snapshotMember{string(server.ID), server.Suffrage == raft.Voter})
	}
	sink := &snapshotSink{store: s, name: layout.Name(int64(index), snapshotSuffix)}
	sink.Write(binary.BigEndian.AppendUint32(make([]byte, crc32.Size), snapshotVersion))
	return sink, json.NewEncoder(sink).Encode(header)
}

// List returns only the newest, and fails if that is damaged. An older one cannot stand in for it,
// since the entries between the two may be gone.
func (s *snapshotStore) List() ([]*raft.SnapshotMeta, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	names, err := s.namesLocked(snapshotSuffix)
	if err != nil || len(names) == 0 {
		return nil, err
	}
	meta, _, err := s.readLocked(names[len(names)-1])
	if err != nil {
		return nil, err
	}
	return []*raft.SnapshotMeta{meta}, nil
}

func (s *snapshotStore) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	meta, state, err := s.readLocked(id)
	return meta, io.NopCloser(bytes.NewReader(state)), err
}

// namesLocked returns those that are an index and a suffix, oldest first.
func (s *snapshotStore) namesLocked(suffix string) ([]string, error) {
	names, err := s.dir.List()
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool {
		_, found, ok := layout.Parse(name)
		return !ok || found != suffix
	}), err
}

func (s *snapshotStore) readLocked(name string) (*raft.SnapshotMeta, []byte, error) {
	data, err := s.dir.ReadFile(name)
	if err != nil {
		return nil, nil, err
	}
	meta, state, err := decodeSnapshot(data)
	if err == nil && meta.ID != name {
		err = fmt.Errorf("%w: it has the index %d", log.ErrCorrupt, meta.Index)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("read %s: %w", s.dir.Join(name), err)
	}
	return meta, state, nil
}

func decodeSnapshot(data []byte) (_ *raft.SnapshotMeta, state []byte, err error) {
	const headerAt = crc32.Size + 4
	if len(data) < headerAt || binary.BigEndian.Uint32(data) != crc32.Checksum(data[crc32.Size:], castagnoli) {
		return nil, nil, fmt.Errorf("%w: the snapshot does not match its checksum", log.ErrCorrupt)
	}
	if version := binary.BigEndian.Uint32(data[crc32.Size:]); version > snapshotVersion {
		return nil, nil, fmt.Errorf("%w: the snapshot has version %d", log.ErrNewerFormat, version)
	}
	line, state, _ := bytes.Cut(data[headerAt:], []byte("\n"))
	var header snapshotHeader
	if err := json.Unmarshal(line, &header); err != nil {
		return nil, nil, fmt.Errorf("%w: the snapshot's header: %w", log.ErrCorrupt, err)
	}
	meta := &raft.SnapshotMeta{
		Version: raft.SnapshotVersionMax, ID: layout.Name(int64(header.Index), snapshotSuffix),
		Index: header.Index, Term: header.Term, ConfigurationIndex: header.MembersIndex, Size: int64(len(state)),
	}
	for _, member := range header.Members {
		server := raft.Server{ID: raft.ServerID(member.ID), Address: raft.ServerAddress(member.ID), Suffrage: raft.Nonvoter}
		if member.Voter {
			server.Suffrage = raft.Voter
		}
		meta.Configuration.Servers = append(meta.Configuration.Servers, server)
	}
	return meta, state, nil
}

// store is durable if it succeeds. It keeps a snapshot that has arrived late, which Raft opens next.
func (s *snapshotStore) store(name string, data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	binary.BigEndian.PutUint32(data, crc32.Checksum(data[crc32.Size:], castagnoli))
	if err := s.dir.Replace(name, data); err != nil {
		return err
	}
	// The next snapshot removes what this one cannot.
	whole, _ := s.namesLocked(snapshotSuffix)
	spent, _ := s.namesLocked(snapshotSuffix + layout.Temp)
	spent = append(spent, whole[:max(0, len(whole)-snapshotsKept)]...)
	_ = s.dir.Remove(slices.DeleteFunc(spent, func(other string) bool { return other == name })...)
	return nil
}

// A snapshotSink does nothing more once it is closed or cancelled. Raft closes it twice.
type snapshotSink struct {
	bytes.Buffer
	store   *snapshotStore
	name    string
	isEnded bool
}

func (s *snapshotSink) ID() string { return s.name }

func (s *snapshotSink) Cancel() error {
	s.isEnded = true
	return nil
}

func (s *snapshotSink) Close() error {
	if s.isEnded {
		return nil
	}
	s.isEnded = true
	return s.store.store(s.name, s.Bytes())
}
