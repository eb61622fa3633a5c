// Package steps runs work in steps, and reports how far it has come.
package steps

// InOrder runs steps until one fails.
func InOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// A Progress reports how far a long task has come, in bytes.
type Progress struct {
	Report      func(done, total int64) // may be nil
	Done, Total int64
	reported    int64
}

// Add notes more bytes as done.
func (p *Progress) Add(bytes int64) {
	const step = 1 << 20
	p.Done += bytes
	if p.Report != nil && (p.Done-p.reported >= step || p.Done >= p.Total) {
		p.reported = p.Done
		p.Report(p.Done, max(p.Total, p.Done))
	}
}
