package peer

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"time"

	"github.com/klauspost/compress/s2"
	"github.com/nats-io/nats-server/v2/server"

	"github.com/strake/strake/log"
)

var (
	// NATS is JetStream's file store, which writes each message through.
	NATS = nats("NATS", server.DefaultPersistMode)
	// NATSBuffered acknowledges what is still in the process's memory.
	NATSBuffered = nats("NATS, buffered", server.AsyncPersistMode)
)

const subject = "s"

// A stored message has no accessor for its payload.
var payloadField, _ = reflect.TypeFor[server.StoreMsg]().FieldByName("msg")

type natsStore struct {
	server  *server.Server
	store   server.StreamStore
	message server.StoreMsg
	payload reflect.Value // of message
}

// nats reaches the file store, which has no exported constructor, by restoring
// an empty stream on a server that opens no socket.
func nats(name string, mode server.PersistModeType) Kind {
	return Kind{name, func(dir string, settings Settings) (Store, error) {
		srv, err := server.NewServer(&server.Options{
			DontListen: true, NoLog: true, NoSigs: true, JetStream: true, StoreDir: dir,
			SyncAlways: settings.Sync == log.SyncAlways, SyncInterval: max(0, time.Duration(settings.Sync)),
		})
		if err != nil {
			return nil, err
		}
		srv.Start()
		s := &natsStore{server: srv}
		s.payload = reflect.ValueOf(&s.message).Elem().FieldByIndex(payloadField.Index)
		config := server.StreamConfig{Name: "bench", Subjects: []string{subject}, Storage: server.FileStorage, PersistMode: mode}
		snapshot, err := emptySnapshot(config)
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
		stream, err := srv.GlobalAccount().RestoreStream(&config, snapshot)
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
		s.store = stream.Store()
		s.store.RegisterStorageUpdates(nil) // the server's accounting is no work of the store
		return s, nil
	}}
}

func emptySnapshot(config server.StreamConfig) (*bytes.Buffer, error) {
	meta, err := json.Marshal(server.FileStreamInfo{StreamConfig: config})
	if err != nil {
		return nil, err
	}
	var snapshot bytes.Buffer
	compressed := s2.NewWriter(&snapshot)
	archive := tar.NewWriter(compressed)
	if err := archive.WriteHeader(&tar.Header{Name: server.JetStreamMetaFile, Mode: 0o600, Size: int64(len(meta))}); err != nil {
		return nil, err
	}
	_, err = archive.Write(meta)
	return &snapshot, errors.Join(err, archive.Close(), compressed.Close())
}

func (s *natsStore) Appender(values [][]byte) func() error {
	return func() error {
		for _, value := range values {
			if _, _, err := s.store.StoreMsg(subject, nil, value, 0); err != nil {
				return err
			}
		}
		return nil
	}
}

func (s *natsStore) Scan(visit func([]byte) bool) error {
	s.store.FlushAllPending()
	return scanByNumber(s, int64(s.store.State().LastSeq), visit)
}

func (s *natsStore) Get(n int64) ([]byte, error) {
	_, err := s.store.LoadMsg(uint64(n+1), &s.message)
	return s.payload.Bytes(), err
}

func (s *natsStore) Close() error {
	s.server.Shutdown()
	s.server.WaitForShutdown()
	return nil
}
