package tenure_test

import (
	"context"
	"errors"
	"io"
	"syscall"
	"testing"
	"time"

	"tenure.dev/tenure"
	"tenure.dev/tenure/internal/devserver"
)

func TestAHoldOutlivesItsWaitAndItsLease(t *testing.T) {
	_, client := start(t)
	ctx, cancel := context.WithCancel(t.Context())
	hold, err := client.Lock(ctx, "orders", "a")
	cancel()
	expect(t, err, nil)

	_, err = client.Lock(within(t, devserver.Lease), "orders", "a")
	expect(t, err, tenure.ErrBusy)
	expect(t, hold.Context().Err(), nil)
	expect(t, hold.Release(), nil)
	expect(t, context.Cause(hold.Context()), tenure.ErrReleased)
	expect(t, hold.Check(), tenure.ErrReleased)
	expect(t, hold.Release(), nil)
}

func TestWithLockReturnsTheErrorOfTheWorkAndReleases(t *testing.T) {
	_, client := start(t)
	err := client.WithLock(t.Context(), "orders", []string{"a"}, func(context.Context, *tenure.Hold) error {
		expect(t, try(t, client, "a"), tenure.ErrBusy)
		return io.EOF
	})
	if err != io.EOF {
		t.Fatalf("got %v, want the work's error as it was", err)
	}
	expect(t, try(t, client, "a"), nil)
}

func TestAPanicReleasesAndGoesOn(t *testing.T) {
	_, client := start(t)
	var work context.Context
	defer func() {
		if value := recover(); value != "boom" {
			t.Fatalf("recovered %v", value)
		}
		expect(t, context.Cause(work), tenure.ErrReleased)
		expect(t, try(t, client, "a"), nil)
	}()
	client.WithLock(t.Context(), "orders", []string{"a"}, func(ctx context.Context, _ *tenure.Hold) error {
		work = ctx
		panic("boom")
	})
}

func TestAFrozenSidecarStopsTheWorkInTimeAndHangsNothing(t *testing.T) {
	server, client := start(t)
	prompt, late := mustLock(t, client, "a"), mustLock(t, client, "b")
	server.Freeze()
	ranOut := time.After(devserver.Lease)

	_, err := client.Lock(within(t, 10*time.Millisecond), "orders", "c")
	expect(t, err, tenure.ErrUnavailable, context.DeadlineExceeded)

	receive(t, prompt.Context().Done())
	expect(t, context.Cause(prompt.Context()), tenure.ErrStopped)
	expect(t, prompt.Release(), nil)

	err = late.Run(t.Context(), func(context.Context, *tenure.Hold) error {
		<-ranOut
		return io.EOF
	})
	expect(t, err, io.EOF, tenure.ErrLost)
	expect(t, late.Release(), tenure.ErrLost)
}

func TestAFullSocketHangsNeitherACancelledCallNorARelease(t *testing.T) {
	server, client := start(t)
	hold := mustLock(t, client, "a")
	server.Freeze()

	const calls = 400 // of 3 kB each, which is several times what a socket buffers
	ctx, results := within(t, 100*time.Millisecond), make(chan error, calls)
	for range calls {
		go func() {
			_, err := client.Lock(ctx, "orders", string(make([]byte, 512)))
			results <- err
		}()
	}
	for range calls {
		expect(t, receive(t, results), context.DeadlineExceeded)
	}
	go func() { results <- hold.Release() }()
	if err := receive(t, results); !errors.Is(err, tenure.ErrLost) {
		expect(t, err, nil)
	}

	server.Signal(syscall.SIGCONT)
	mustLock(t, client, "a", string(make([]byte, 512)))
}
