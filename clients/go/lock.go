package tenure

import (
	"context"
	"unicode/utf8"
)

const (
	maxKeys         = 128
	maxKeyBytes     = 512
	maxAllKeysBytes = 4096
)

// Lock waits in line for an exclusive hold on all of keys, under a lock in mode Keys. The caller
// must release the hold. Holds are not re-entrant.
//
// The context bounds the wait, and not the hold. When it ends, the request leaves the line, and the
// error matches the context's. After a deadline, the error also matches what was in the way:
// [ErrBusy] or [ErrUnavailable]. The sidecar gets up to 250 ms past the deadline to say which.
func (c *Client) Lock(ctx context.Context, lock string, keys ...string) (*Hold, error) {
	return c.acquire(ctx, request{op: opLock, lock: lock, keys: keys})
}

// TryLock is like [Client.Lock], but returns [ErrBusy] if a key is held or waited for.
// It waits up to 9 s for the answer.
func (c *Client) TryLock(ctx context.Context, lock string, keys ...string) (*Hold, error) {
	return c.acquire(ctx, request{op: opLock, lock: lock, keys: keys, once: true})
}

// RLock is like [Client.Lock], but other shared holds may have the same keys.
func (c *Client) RLock(ctx context.Context, lock string, keys ...string) (*Hold, error) {
	return c.acquire(ctx, request{op: opLock, lock: lock, keys: keys, shared: true})
}

// TryRLock is like [Client.TryLock], but other shared holds may have the same keys.
func (c *Client) TryRLock(ctx context.Context, lock string, keys ...string) (*Hold, error) {
	return c.acquire(ctx, request{op: opLock, lock: lock, keys: keys, shared: true, once: true})
}

// WithLock is [Client.Lock] followed by [Hold.Run]. The context bounds both the wait and the work.
func (c *Client) WithLock(ctx context.Context, lock string, keys []string, work func(context.Context, *Hold) error) error {
	hold, err := c.Lock(ctx, lock, keys...)
	if err != nil {
		return err
	}
	return hold.Run(ctx, work)
}

// checkKeys names a bad key by its position, because keys may be private.
func checkKeys(keys []string) error {
	if len(keys) == 0 || len(keys) > maxKeys {
		return errorf(ErrInvalidKey, "a request takes 1 to %d keys, and this one has %d", maxKeys, len(keys))
	}
	total := 0
	for i, key := range keys {
		if key == "" || len(key) > maxKeyBytes {
			return errorf(ErrInvalidKey, "keys[%d] has %d bytes, and must have 1 to %d", i, len(key), maxKeyBytes)
		}
		if !utf8.ValidString(key) {
			return errorf(ErrInvalidKey, "keys[%d] is not valid UTF-8: encode binary keys, for instance as hex", i)
		}
		total += len(key)
	}
	if total > maxAllKeysBytes {
		return errorf(ErrInvalidKey, "the keys have %d bytes in all, and may have %d", total, maxAllKeysBytes)
	}
	return nil
}
