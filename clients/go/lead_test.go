package tenure_test

import (
	"context"
	"syscall"
	"testing"
	"time"

	"tenure.dev/tenure"
	"tenure.dev/tenure/internal/devserver"
)

func doNothing(context.Context, tenure.Term) error { return nil }

func TestLeadReleasesOnlyWhenTheWorkHasReturned(t *testing.T) {
	server, client := start(t)
	rival := newClient(t, server)
	ctx, cancel := context.WithCancel(t.Context())
	var first int64
	err := client.Lead(ctx, "scheduler", func(ctx context.Context, term tenure.Term) error {
		first = term.Token()
		cancel()
		receive(t, ctx.Done())
		_, err := rival.Campaign(within(t, 300*time.Millisecond), "scheduler")
		expect(t, err, tenure.ErrBusy, context.DeadlineExceeded)
		expect(t, rival.TryLead(t.Context(), "scheduler", doNothing), tenure.ErrBusy)
		return ctx.Err()
	})
	expect(t, err, context.Canceled)

	next, err := rival.Campaign(within(t, devserver.Patience), "scheduler")
	expect(t, err, nil)
	if next.Token() <= first {
		t.Fatalf("token %d follows %d", next.Token(), first)
	}
}

func TestLeadSaysWhyItsWorkWasCancelled(t *testing.T) {
	server, client := start(t)
	err := client.Lead(t.Context(), "scheduler", func(ctx context.Context, term tenure.Term) error {
		expect(t, term.Check(), nil)
		server.Signal(syscall.SIGTERM)
		receive(t, ctx.Done())
		expect(t, term.Check(), tenure.ErrStopped)
		return ctx.Err()
	})
	expect(t, err, context.Canceled, tenure.ErrStopped)
}

func TestAPanicEndsTheTerm(t *testing.T) {
	_, client := start(t)
	defer func() {
		if value := recover(); value != "boom" {
			t.Fatalf("recovered %v", value)
		}
		expect(t, client.Lead(within(t, devserver.Patience), "scheduler", doNothing), nil)
	}()
	client.Lead(t.Context(), "scheduler", func(context.Context, tenure.Term) error { panic("boom") })
}

func TestLeaderIsEmptyUntilSomebodyLeads(t *testing.T) {
	_, client := start(t, "--lock", "scheduler=Agent")
	somebodyLeads := func() bool {
		name, err := client.Leader(t.Context(), "scheduler")
		expect(t, err, nil)
		return name != ""
	}
	if somebodyLeads() {
		t.Fatal("a lock that nobody asked for has a leader")
	}
	_, err := client.Campaign(t.Context(), "scheduler")
	expect(t, err, nil)
	devserver.Await(t, "a leader", somebodyLeads)
}
