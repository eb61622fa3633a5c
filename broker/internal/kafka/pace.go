package kafka

import "time"

// slowestRate is the bytes a second that a client must keep up.
const slowestRate = 256 << 10

// A pace gives the deadlines within one request or response. A client may fall
// behind slowestRate by stall in all, so that trickling bytes gains it nothing.
// Nor can it save up time for a pause by being quick.
type pace struct {
	stall time.Duration
	due   time.Time
}

func startPace(now time.Time, stall time.Duration) pace { return pace{stall, now.Add(stall)} }

// earn gives the client the time that so many bytes may take.
func (p *pace) earn(bytes int64) { p.due = p.due.Add(time.Duration(bytes) * time.Second / slowestRate) }

// deadline returns when the next read or write must be over. It adds the time for
// bytes, which is the size of that step if it is known.
func (p *pace) deadline(now time.Time, bytes int64) time.Time {
	if latest := now.Add(p.stall); p.due.After(latest) {
		p.due = latest
	}
	p.earn(bytes)
	return p.due
}
