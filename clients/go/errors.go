package tenure

import (
	"errors"
	"fmt"
)

// Match these with [errors.Is]. The errors that wrap them name the cause, and never a key.
var (
	// ErrBusy means that the wait is over, and another has the lock or is ahead in line.
	ErrBusy = errors.New("tenure: busy")

	// ErrUnavailable means that nothing can be granted just now: the wait is over and no controller
	// answers, or the sidecar is frozen, is shutting down or has gone. A later call may succeed.
	ErrUnavailable = errors.New("tenure: unavailable")

	// ErrNoSuchLock means that the namespace has no such lock, or the name cannot be a lock's.
	ErrNoSuchLock = errors.New("tenure: no such lock")

	// ErrRefused means that the pod is no candidate, the lock is in another mode, or the sidecar's
	// credentials are bad.
	ErrRefused = errors.New("tenure: refused")

	// ErrInvalidKey means that a key is empty, too long or not UTF-8, or that there are none or too many.
	ErrInvalidKey = errors.New("tenure: invalid key")

	// ErrLimit means that a limit on rate, holds, waiters or memory was reached. No hold is lost.
	ErrLimit = errors.New("tenure: limit reached")

	// ErrNoSidecar means that the client cannot connect to the socket.
	ErrNoSidecar = errors.New("tenure: no sidecar")

	// ErrStopped means that the work under a hold must wind down, because of a handover or because
	// renewals have stopped. [Hold.Release] then tells whether it ended in time.
	ErrStopped = errors.New("tenure: the work must stop")

	// ErrLost means that another may have had the lock while the work ran.
	ErrLost = errors.New("tenure: hold lost")

	// ErrReleased is the cause with which a hold's context ends when the hold is released.
	ErrReleased = errors.New("tenure: hold released")

	// ErrClosed means that [Client.Close] was called.
	ErrClosed = errors.New("tenure: client closed")
)

func errorf(kind error, format string, args ...any) error {
	return fmt.Errorf("%w: %w", kind, fmt.Errorf(format, args...))
}

// sidecarError converts an error event.
func sidecarError(kind, message string) error {
	sentinel := ErrUnavailable
	switch kind {
	case "Busy":
		sentinel = ErrBusy
	case "NoSuchLock":
		sentinel = ErrNoSuchLock
	case "Refused":
		sentinel = ErrRefused
	case "InvalidKey":
		sentinel = ErrInvalidKey
	case "Limit":
		sentinel = ErrLimit
	case "BadRequest":
		return fmt.Errorf("tenure: the sidecar does not understand this client, and may be too old: %s", message)
	}
	return fmt.Errorf("%w: %s", sentinel, message)
}
