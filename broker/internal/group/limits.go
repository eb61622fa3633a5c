package group

// The coordinator's limits, for the broker to describe.
const (
	MinSessionTimeout = minSessionTimeout
	MaxSessionTimeout = maxSessionTimeout
)
