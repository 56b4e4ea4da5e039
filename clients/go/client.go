// Package tenure locks keys and elects leaders through the Tenure sidecar.
//
// Keep one [Client] for the process. Its zero value finds the sidecar by itself:
//
//	var client tenure.Client
//
//	err := client.WithLock(ctx, "orders", []string{"order:123"}, func(ctx context.Context, hold *tenure.Hold) error {
//		return charge(ctx, order, hold.Token())
//	})
//
// A call waits until its context ends, also through an outage of the controller. A hold then lasts
// until it is released, or until it can no longer be renewed. The client cannot stop your code, so
// run the work under the hold's context, and have your store check the hold's token.
package tenure

import (
	"cmp"
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
)

// DefaultSocket is where the sidecar listens unless TENURE_SOCKET says otherwise.
const DefaultSocket = "/var/run/tenure/sidecar.sock"

// A Client talks to the sidecar over one connection, which it opens for the first request, and
// again for the next request after the sidecar has restarted.
//
// The zero value is ready to use. A Client is safe for concurrent use, and must not be copied.
type Client struct {
	// Socket is the path of the sidecar's socket. If it is empty, the client uses the environment
	// variable TENURE_SOCKET, or else [DefaultSocket]. Set it before the first request.
	Socket string

	mu     sync.Mutex
	conn   *connection
	closed bool
}

// Close fails the calls that wait, and all later ones, with [ErrClosed].
//
// Holds go on, because their work may still run. The connection closes when the last of them is
// released, and Close does not wait for that. The error is always nil.
func (c *Client) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	if c.conn != nil {
		c.conn.close()
	}
	return nil
}

func (c *Client) connect() (*connection, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, ErrClosed
	}
	if c.conn != nil && !c.conn.ended.Load() {
		return c.conn, nil
	}
	path := cmp.Or(c.Socket, os.Getenv("TENURE_SOCKET"), DefaultSocket)
	// This needs no context: Go's dial of a Unix socket fails at once if the backlog is full.
	socket, err := net.Dial("unix", path)
	if errors.Is(err, syscall.EAGAIN) {
		return nil, errorf(ErrUnavailable, "the sidecar at %s accepts no connections", path)
	}
	if err != nil {
		return nil, errorf(ErrNoSidecar, "cannot connect to %s (%w): add the sidecar to the pod, "+
			"set TENURE_SOCKET to its socket, or run `tenure dev` on a laptop", path, errors.Unwrap(err))
	}
	c.conn = newConnection(socket)
	return c.conn, nil
}
