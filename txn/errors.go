package txn

import "errors"

// These errors come wrapped with the ids and numbers involved; match them with
// [errors.Is].
var (
	// ErrProducerFenced means that a later epoch of the producer has written.
	// Kafka answers INVALID_PRODUCER_EPOCH.
	ErrProducerFenced = errors.New("stale producer epoch")

	// ErrOutOfOrderSequence means that a batch neither follows the producer's
	// last one nor repeats a recent one. Kafka answers
	// OUT_OF_ORDER_SEQUENCE_NUMBER.
	ErrOutOfOrderSequence = errors.New("sequence number out of order")

	// ErrCoordinatorFenced means that a later coordinator has written a marker
	// for the producer. Kafka answers TRANSACTION_COORDINATOR_FENCED.
	ErrCoordinatorFenced = errors.New("stale coordinator epoch")

	// ErrInvalidTxnState means that a batch does not fit the state of its
	// producer's transaction. Kafka answers INVALID_TXN_STATE.
	ErrInvalidTxnState = errors.New("invalid transaction state")

	// ErrCorruptSnapshot means that bytes are not an intact producer snapshot.
	ErrCorruptSnapshot = errors.New("corrupt producer snapshot")
)
