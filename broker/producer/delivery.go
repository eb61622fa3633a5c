package producer

import (
	"context"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A delivery is one record on its way through the client.
//
// When a context of a buffered record ends, franz-go fails every record of that
// partition, whoever sent it. So a record is either admitted to the buffer, and
// then none of its contexts ever ends, or abandoned, and then it never gets
// there. The partitioner admits it, since that runs between the wait for room
// and the buffer.
type delivery struct{ state atomic.Int32 }

const (
	waiting = iota
	admitted
	abandoned
)

type deliveryKey struct{}

// attach returns a context that has the values of ctx and the delivery, and never ends.
func (d *delivery) attach(ctx context.Context) context.Context {
	return context.WithValue(context.WithoutCancel(ctx), deliveryKey{}, d)
}

// settle decides the delivery's state unless that has been decided, and reports
// whether the state is the one that was asked for.
func (d *delivery) settle(state int32) bool {
	return d.state.CompareAndSwap(waiting, state) || d.is(state)
}

func (d *delivery) is(state int32) bool { return d.state.Load() == state }

// admit reports whether a record may be buffered. A hook may have replaced its context.
func admit(r *kgo.Record) bool {
	d, found := r.Context.Value(deliveryKey{}).(*delivery)
	return !found || d.settle(admitted)
}
