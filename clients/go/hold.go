package tenure

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// A Hold is the right to work on some keys, or to lead. It is safe for concurrent use.
//
// It belongs to the process: it ends at once if the process dies, and goes on if the process is
// paused. The garbage collector never releases it.
type Hold struct {
	conn   *connection
	id     int64
	token  int64
	slot   int
	margin time.Duration // the time that the work gets to stop

	releaseOnce sync.Once
	releaseErr  error

	// Guarded by conn.mu.
	until      time.Duration // nobody else can have the lock before this
	confirming bool          // the watchdog awaits a pong for this hold
	cause      error         // why the work must stop; never changes once set
	lost       error         // set if the sidecar said so
	ctx        context.Context
	cancels    []context.CancelCauseFunc
}

// Token returns the fencing token, which is above that of every earlier hold on any of the keys.
func (h *Hold) Token() int64 { return h.token }

// Slot returns a term's slot, counted from 0. It is 0 for keys.
func (h *Hold) Slot() int { return h.slot }

// Context returns a context that ends when the work must stop. Its [context.Cause] then matches
// [ErrStopped], [ErrLost] or [ErrReleased]. It does not derive from the context of the wait.
func (h *Hold) Context() context.Context {
	h.conn.mu.Lock()
	defer h.conn.mu.Unlock()
	if h.ctx == nil {
		ctx, cancel := context.WithCancelCause(context.Background())
		h.ctx = ctx
		h.cancelOnStop(cancel)
	}
	return h.ctx
}

// Check returns nil if the work may go on, and otherwise the cause that ends the hold's context.
//
// It reads the clock, so unlike a context it is right even in the instant after the process was
// paused. If renewals are overdue it asks the sidecar, for up to about an eighth of the lease.
func (h *Hold) Check() error { return h.check(nil) }

// Release gives the hold up. Call it only when the work has stopped. It returns [ErrLost] if
// another may have had the lock meanwhile, and later calls return the same result.
//
// It waits for no answer, unless the hold seems to have run out: then it first asks the sidecar,
// for up to about an eighth of the lease.
//
// A deferred Release drops its error. [Hold.Run] does not.
func (h *Hold) Release() error {
	h.releaseOnce.Do(func() {
		c := h.conn
		c.mu.Lock()
		defer c.mu.Unlock()
		if h.lost == nil && now() >= h.until {
			c.confirm(h.margin, nil)
			if h.lost == nil && now() >= h.until {
				h.lost = errorf(ErrLost, "it ran out before it was released, because renewals stopped")
			}
		}
		h.releaseErr = h.lost
		if h.lost != nil {
			h.stop(h.lost)
		}
		c.releaseLocked(h.id)
	})
	return h.releaseErr
}

// Run calls work, and releases the hold when work returns or panics. The context of work ends when
// ctx or the hold's context does.
//
// It returns the error of work, joined with [ErrLost] if the hold was lost. If work returns its
// context's error because the hold had to stop, the result also matches the cause, such as [ErrStopped].
func (h *Hold) Run(ctx context.Context, work func(context.Context, *Hold) error) (err error) {
	defer func() {
		if lost := h.Release(); lost != nil && !errors.Is(err, ErrLost) {
			err = errors.Join(err, lost)
		}
	}()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(ErrReleased)
	h.conn.mu.Lock()
	h.cancelOnStop(cancel)
	h.conn.mu.Unlock()

	err = work(ctx, h)
	if errors.Is(err, context.Canceled) {
		if cause := context.Cause(ctx); cause != nil && !errors.Is(err, cause) {
			return fmt.Errorf("%w (%w)", err, cause)
		}
	}
	return err
}

// check is Check, but stops waiting for the sidecar when done is closed.
func (h *Hold) check(done <-chan struct{}) error {
	c := h.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if h.cause == nil && now() >= h.overdueAt() {
		c.confirm(h.margin, done)
		h.stopIfOverdue()
	}
	return h.cause
}

// The methods below need conn.mu.

func (h *Hold) overdueAt() time.Duration { return h.until - h.margin }

func (h *Hold) stopIfOverdue() {
	if now() >= h.overdueAt() {
		h.stop(errorf(ErrStopped, "renewals have stopped, and the hold is running out"))
	}
}

func (h *Hold) stop(cause error) {
	if h.cause != nil {
		return
	}
	h.cause = cause
	for _, cancel := range h.cancels {
		cancel(cause)
	}
	h.cancels = nil
}

func (h *Hold) cancelOnStop(cancel context.CancelCauseFunc) {
	if h.cause != nil {
		cancel(h.cause)
		return
	}
	h.cancels = append(h.cancels, cancel)
}
