package transaction

// The coordinator's limits, for the broker to describe.
const (
	MaxTimeout = maxTimeout
	IdleExpiry = idleExpiry
)
