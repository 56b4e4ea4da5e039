package tenure

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
	"unicode/utf8"
)

const (
	maxLockNameBytes = 253

	// A sidecar that takes longer than this over a request that asks once is frozen.
	answerTimeout = 9 * time.Second

	// How long after a context's deadline the sidecar may still say what was in the way.
	deadlineGrace = 250 * time.Millisecond
)

type request struct {
	op     string
	lock   string
	keys   []string
	shared bool
	once   bool          // asks once, and does not wait in line
	wait   time.Duration // in line; zero is for ever
}

type answer struct {
	hold   *Hold
	leader string
	err    error
}

// A waiter is a request that has had no answer yet.
type waiter struct {
	answers  chan answer   // gets one answer, and has room for it
	giveUpAt time.Duration // zero is never
}

var answerChannels = sync.Pool{New: func() any { return make(chan answer, 1) }}

func (r request) check() error {
	if r.lock == "" || len(r.lock) > maxLockNameBytes || !utf8.ValidString(r.lock) {
		return errorf(ErrNoSuchLock, "a lock's name is 1 to %d bytes of UTF-8", maxLockNameBytes)
	}
	if r.op == opLock {
		return checkKeys(r.keys)
	}
	return nil
}

// acquire asks for a hold, and returns it only if work may start under it.
func (c *Client) acquire(ctx context.Context, r request) (*Hold, error) {
	conn, reply, err := c.ask(ctx, r)
	if err != nil {
		return nil, err
	}
	if cause := reply.hold.check(ctx.Done()); cause != nil {
		conn.release(reply.hold.id)
		return nil, withContextError(ctx, errorf(ErrUnavailable, "the grant ended before it could be used (%v)", cause))
	}
	return reply.hold, nil
}

// ask sends a request, and waits for its answer or for the end of ctx.
func (c *Client) ask(ctx context.Context, r request) (*connection, answer, error) {
	if err := r.check(); err != nil {
		return nil, answer{}, err
	}
	if err := contextError(ctx); err != nil {
		return nil, answer{}, err
	}
	if deadline, ok := ctx.Deadline(); ok && !r.once {
		r.wait = max(time.Until(deadline), time.Millisecond)
	}
	conn, err := c.connect()
	if err != nil {
		return nil, answer{}, err
	}
	id, answers, err := conn.send(r)
	if err != nil {
		return nil, answer{}, err
	}

	var reply answer
	select {
	case reply = <-answers:
	case <-ctx.Done():
		if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
			conn.release(id)
			return nil, answer{}, ctx.Err()
		}
		select {
		case reply = <-answers:
		case <-time.After(deadlineGrace):
			conn.release(id)
			return nil, answer{}, withContextError(ctx, errorf(ErrUnavailable, "the sidecar gave no answer in time"))
		}
	}
	answerChannels.Put(answers)
	if reply.err != nil {
		return nil, answer{}, withContextError(ctx, reply.err)
	}
	return conn, reply, nil
}

// contextError is ctx.Err, but does not depend on the context's timer having fired yet.
func contextError(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		return context.DeadlineExceeded
	}
	return nil
}

func withContextError(ctx context.Context, err error) error {
	if ended := contextError(ctx); ended != nil {
		return fmt.Errorf("%w (%w)", err, ended)
	}
	return err
}
