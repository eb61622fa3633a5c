package replica

// A Fetch asks a leader for what follows a follower's log, and acknowledges all that is in it.
type Fetch struct {
	// Follower sends it to Leader, which it follows in Epoch.
	Follower, Leader, Epoch int32
	// LogStart, HighWatermark and LogEnd are the follower's offsets, and LastEpoch is the leader
	// epoch in which its log ends.
	LogStart, HighWatermark, LogEnd int64
	LastEpoch                       int32
}

// An Answer tells a follower what to do next.
type Answer struct {
	// Fetch is the request. The answer counts only while the follower's log is as that says.
	Fetch  Fetch
	Action Action
	// LogStart and HighWatermark are the leader's offsets.
	LogStart, HighWatermark int64
	// Batches are for [Append], and may be none.
	Batches []byte
	// CommonEpoch and CommonEnd are for [Truncate]. They are the leader's last epoch that is not
	// after the follower's, and where that ends.
	CommonEpoch int32
	CommonEnd   int64
}

// An Action is the kind of an [Answer].
type Action int8

// The actions.
const (
	// Append says that the follower's log is a prefix of the leader's.
	Append Action = iota
	// Truncate says that it ends with records that the leader does not have.
	Truncate
	// Reset says that the leader has deleted all that it holds.
	Reset
)

// IsUrgent reports whether someone may be waiting for the follower to act on the answer. If not,
// it has at most a new high watermark, and the leader may hold the fetch back, and serve it again
// when its log changes.
func (a Answer) IsUrgent() bool {
	return a.Action != Append || len(a.Batches) > 0 || a.LogStart > a.Fetch.LogStart
}
