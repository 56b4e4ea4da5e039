package tenure_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"tenure.dev/tenure"
	"tenure.dev/tenure/internal/devserver"
)

// start runs the test in parallel, with a server and a client of its own.
func start(t *testing.T, args ...string) (*devserver.Server, *tenure.Client) {
	t.Helper()
	t.Parallel()
	server := devserver.Start(t, args...)
	return server, newClient(t, server)
}

func newClient(t testing.TB, server *devserver.Server) *tenure.Client {
	client := &tenure.Client{Socket: server.Socket}
	t.Cleanup(func() { client.Close() })
	return client
}

func within(t *testing.T, timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}

func mustLock(t *testing.T, client *tenure.Client, keys ...string) *tenure.Hold {
	t.Helper()
	hold, err := client.Lock(within(t, devserver.Patience), "orders", keys...)
	if err != nil {
		t.Fatal(err)
	}
	return hold
}

// try reports whether keys can be had, and leaves them free.
func try(t *testing.T, client *tenure.Client, keys ...string) error {
	hold, err := client.TryLock(t.Context(), "orders", keys...)
	if err != nil {
		return err
	}
	return hold.Release()
}

// queue starts a request that waits behind a holder of key, and returns once it is in line.
func queue(ctx context.Context, t *testing.T, client *tenure.Client, key string) <-chan error {
	t.Helper()
	result := make(chan error, 1)
	go func() {
		_, err := client.Lock(ctx, "orders", key, "marker")
		result <- err
	}()
	devserver.Await(t, "the request to be in line", func() bool {
		return errors.Is(try(t, client, "marker"), tenure.ErrBusy)
	})
	return result
}

// expect fails unless err matches every target. A nil target expects no error.
func expect(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got error %v, want %v", err, target)
		}
	}
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(devserver.Patience):
		t.Fatalf("nothing came within %v", devserver.Patience)
	}
	return value
}
