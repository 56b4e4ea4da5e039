// A controller that stays warm as a standby. Every replica keeps its cache fresh, so that the one
// that takes over can reconcile at once. Only the leader of the lock "reconciler" reconciles.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"tenure.dev/tenure"
)

// A cache stands for an informer's. Its whole content is a revision that rises once a second.
type cache struct{ revision atomic.Int64 }

func (c *cache) keepFresh(ctx context.Context) {
	for pause(ctx, time.Second) {
		c.revision.Add(1)
	}
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()

	var objects cache
	go objects.keepFresh(ctx)

	var client tenure.Client
	for ctx.Err() == nil {
		fmt.Println("standing by")
		err := client.Lead(ctx, "reconciler", func(ctx context.Context, term tenure.Term) error {
			fmt.Println("leading with token", term.Token())
			return reconcile(ctx, &objects, term.Token())
		})
		switch {
		case errors.Is(err, tenure.ErrLost):
			log.Print(err)
		case ctx.Err() != nil:
			// The signal has ended the wait or the work, and Lead has resigned.
		case errors.Is(err, tenure.ErrNoSuchLock), errors.Is(err, tenure.ErrRefused):
			log.Fatal(err)
		case errors.Is(err, tenure.ErrStopped):
			log.Print(err)
		default:
			// The sidecar may be starting or restarting.
			log.Print(err)
			pause(ctx, time.Second)
		}
	}
}

// reconcile acts on each revision of the cache until ctx ends. A real controller would send the
// token with every write, so that its store can refuse a former leader.
func reconcile(ctx context.Context, objects *cache, token int64) error {
	done := int64(-1)
	for pause(ctx, 100*time.Millisecond) {
		if revision := objects.revision.Load(); revision != done {
			log.Printf("reconciled revision %d under token %d", revision, token)
			done = revision
		}
	}
	return ctx.Err()
}

// pause sleeps, and returns false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return ctx.Err() == nil
	}
}
