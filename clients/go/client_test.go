package tenure_test

import (
	"context"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"tenure.dev/tenure"
	"tenure.dev/tenure/internal/devserver"
)

func TestNoSidecarNamesThePathAndTheCures(t *testing.T) {
	path := filepath.Join(t.TempDir(), "absent.sock")
	t.Setenv("TENURE_SOCKET", path)
	err := try(t, &tenure.Client{}, "a")
	expect(t, err, tenure.ErrNoSidecar)
	for _, part := range []string{path, "add the sidecar", "TENURE_SOCKET", "tenure dev"} {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("%q lacks %q", err, part)
		}
	}
}

func TestCloseFailsWaitsAndKeepsHolds(t *testing.T) {
	server, client := start(t)
	rival := newClient(t, server)
	hold := mustLock(t, client, "a")
	result := queue(t.Context(), t, client, "a")

	expect(t, client.Close(), nil)
	expect(t, receive(t, result), tenure.ErrClosed)
	expect(t, try(t, client, "b"), tenure.ErrClosed)
	mustLock(t, rival, "marker")
	expect(t, try(t, rival, "a"), tenure.ErrBusy)
	expect(t, hold.Check(), nil)

	expect(t, hold.Release(), nil)
	mustLock(t, rival, "a")
}

func TestCloseLeavesNoGoroutine(t *testing.T) {
	clientRuns := func() bool {
		stacks := make([]byte, 1<<20)
		return strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "tenure.newConnection")
	}
	client := newClient(t, devserver.Start(t))
	hold := mustLock(t, client, "a")
	client.Close()
	if !clientRuns() {
		t.Fatal("no goroutine serves the hold")
	}
	expect(t, hold.Release(), nil)
	devserver.Await(t, "the client's goroutines to end", func() bool { return !clientRuns() })
}

func TestTheGarbageCollectorReleasesNothing(t *testing.T) {
	server, rival := start(t)
	mustLock(t, &tenure.Client{Socket: server.Socket}, "a")
	runtime.GC()
	runtime.GC()
	_, err := rival.Lock(within(t, 100*time.Millisecond), "orders", "a")
	expect(t, err, tenure.ErrBusy)
}

func TestTheClientReconnectsAfterARestart(t *testing.T) {
	server, client := start(t)
	old := mustLock(t, client, "a")
	result := queue(t.Context(), t, client, "a")

	server.Kill()
	expect(t, receive(t, result), tenure.ErrUnavailable)
	expect(t, context.Cause(old.Context()), tenure.ErrStopped)
	expect(t, try(t, client, "a"), tenure.ErrNoSidecar)

	server.Restart()
	mustLock(t, client, "a")
	// Both holds were the first of their connection, so they have the same id.
	old.Release()
	expect(t, try(t, client, "a"), tenure.ErrBusy)
}
