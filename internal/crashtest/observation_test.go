package crashtest

import (
	"context"
	"fmt"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// An observation is what an open log says of itself.
type observation struct {
	log.Offsets
	replicated bool
	batches    history
	committed  []entry
	producers  map[int64]producer // but not the local ones
	epochEnds  map[int32]epochEnd // for the epochs of the batches
	cursors    map[string]int64
}

type epochEnd struct {
	epoch  int32
	offset int64
}

func observe(l *log.Log) (*observation, error) {
	ctx := context.Background()
	metadata, err := l.Metadata(ctx, log.MetadataFilter{Count: log.KeepNone})
	if err != nil {
		return nil, fmt.Errorf("Metadata: %w", err)
	}
	o := &observation{
		Offsets: metadata.Offsets, replicated: metadata.Mode == log.Replicated,
		producers: map[int64]producer{}, epochEnds: map[int32]epochEnd{}, cursors: map[string]int64{},
	}
	for _, c := range metadata.Cursors {
		o.cursors[c.Name] = c.Position
	}
	if o.batches, err = fetchAll(l, o.LogStart, o.LogEnd); err != nil {
		return nil, fmt.Errorf("Fetch: %w", err)
	}
	if o.committed, err = read(l, log.Earliest, log.ReadCommitted); err != nil {
		return nil, fmt.Errorf("Records: %w", err)
	}
	producers, err := l.Producers(ctx)
	if err != nil {
		return nil, fmt.Errorf("Producers: %w", err)
	}
	for _, p := range producers {
		if p.ID < txn.FirstLocalID {
			o.producers[p.ID] = producer{p.LastSequence, p.LastOffset, p.TxnFirstOffset}
		}
	}
	for _, b := range o.batches {
		if _, asked := o.epochEnds[b.leaderEpoch]; !asked {
			epoch, offset := l.EndOffsetForEpoch(b.leaderEpoch)
			o.epochEnds[b.leaderEpoch] = epochEnd{epoch, offset}
		}
	}
	return o, nil
}

// read returns the records that came before an error, too.
func read(l *log.Log, from int64, isolation log.Isolation) (entries []entry, _ error) {
	for r, err := range l.Records(from, isolation) {
		if err != nil {
			return entries, err
		}
		entries = append(entries, entry{r.Offset, string(r.Key), string(r.Value)})
	}
	return entries, nil
}

// fetchAll checks the CRCs, as the receiver of a fetch must.
func fetchAll(l *log.Log, from, to int64) (batches history, _ error) {
	var decoder record.Decoder
	for from < to {
		fetched, err := l.Fetch(context.Background(), log.FetchRequest{Offset: from, Isolation: log.ReadReplica})
		if err != nil {
			return batches, err
		}
		data, err := fetched.Bytes()
		next := fetched.NextOffset
		_ = fetched.Close() // it was only read
		for err == nil && len(data) > 0 {
			var encoded record.Batch
			var b batch
			if encoded, data, err = record.Split(data); err != nil {
				break
			}
			if b, err = decode(&decoder, encoded); err == nil {
				batches = append(batches, b)
			}
		}
		if err != nil || next <= from {
			return batches, err
		}
		from = next
	}
	return batches, nil
}
