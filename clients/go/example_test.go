package tenure_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"tenure.dev/tenure"
)

// charge stands for work that passes the fencing token to its store.
func charge(ctx context.Context, token int64) error { return ctx.Err() }

func Example() {
	var client tenure.Client

	err := client.WithLock(context.Background(), "orders", []string{"order:123"}, func(ctx context.Context, hold *tenure.Hold) error {
		return charge(ctx, hold.Token())
	})
	if errors.Is(err, tenure.ErrLost) {
		log.Print("another may have worked on the order too")
	} else if err != nil {
		log.Print(err)
	}
}

// The timeout bounds the wait for two keys, and not the work.
func ExampleClient_Lock() {
	var client tenure.Client

	wait, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	hold, err := client.Lock(wait, "orders", "account:1", "account:2")
	if err != nil {
		log.Print(err)
		return
	}
	err = charge(hold.Context(), hold.Token())
	if err := errors.Join(err, hold.Release()); err != nil {
		log.Print(err)
	}
}

func ExampleClient_TryLock() {
	var client tenure.Client
	ctx := context.Background()

	hold, err := client.TryLock(ctx, "orders", "order:123")
	if err == nil {
		err = hold.Run(ctx, func(ctx context.Context, hold *tenure.Hold) error { return charge(ctx, hold.Token()) })
	}
	if errors.Is(err, tenure.ErrBusy) {
		fmt.Println("another is working on the order")
	} else if err != nil {
		log.Print(err)
	}
}

func ExampleClient_Lead() {
	var client tenure.Client

	err := client.Lead(context.Background(), "scheduler", func(ctx context.Context, term tenure.Term) error {
		fmt.Println("leading with token", term.Token())
		<-ctx.Done()
		return context.Cause(ctx)
	})
	log.Print("no longer leading: ", err)
}

func ExampleClient_Leader() {
	var client tenure.Client

	name, err := client.Leader(context.Background(), "scheduler")
	if err != nil {
		log.Print(err)
	} else if name != "" {
		fmt.Println(name, "leads")
	}
}
