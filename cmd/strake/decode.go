package main

import (
	"github.com/spf13/cobra"

	"github.com/strake/strake/cmd/strake/internal/kafkastate"
	"github.com/strake/strake/record"
)

// A decodedFormat prints the records of one of Kafka's internal topics.
type decodedFormat struct {
	topic *kafkastate.Topic
	// undecoded counts the records that were printed as bytes.
	undecoded int
}

// addFlag takes a topic only for a directory that has been renamed.
func (f *decodedFormat) addFlag(cmd *cobra.Command) {
	parse := oneOf(map[string]*kafkastate.Topic{"auto": nil, "offsets": kafkastate.ConsumerOffsets, "transactions": kafkastate.TransactionState},
		"auto, offsets or transactions")
	addFlag(cmd, &f.topic, parse, "decode", "",
		"print __consumer_offsets or __transaction_state as JSON; the `TOPIC` is offsets, transactions, or auto to go by DIR's name",
		"auto", "offsets", "transactions")
	cmd.Flags().Lookup("decode").NoOptDefVal = "auto"
}

// chooseTopic goes by the directory's name unless the flag has named one.
func (f *decodedFormat) chooseTopic(dir string) error {
	for _, topic := range []*kafkastate.Topic{kafkastate.ConsumerOffsets, kafkastate.TransactionState} {
		if f.topic == nil && newPartitionDir(dir).topic == topic.Name {
			f.topic = topic
		}
	}
	if f.topic == nil {
		return usagef("%s is named like no partition of __consumer_offsets or __transaction_state; "+
			"if it is one, say --decode=offsets or --decode=transactions", dir)
	}
	return nil
}

func (f *decodedFormat) Append(dst []byte, r record.Record) []byte {
	dst, decoded := f.topic.AppendJSON(dst, r)
	if !decoded {
		f.undecoded++
	}
	return append(dst, '\n')
}

func (f *decodedFormat) noteUndecoded(cmd *cobra.Command) {
	if f.undecoded > 0 {
		notef(cmd, `warning: could not decode %s; see the field "error"`, countOf(f.undecoded, "record"))
	}
}
