package main

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"tenure.dev/tenure"
)

// A grant is a hold or a term.
type grant interface {
	Token() int64
	Slot() int
	Check() error
}

// A block is a lock command, from its request until it is left.
type block struct {
	command
	cancel context.CancelFunc
	leave  chan struct{}
	grant  atomic.Value
}

func enter(c command) *block {
	ctx, cancel := context.WithCancel(context.Background())
	b := &block{command: c, cancel: cancel, leave: make(chan struct{})}
	go func() {
		defer cancel()
		if err := b.run(ctx); errors.Is(err, context.Canceled) {
			b.emit("cancelled", nil)
		} else {
			b.finish(err, "left", nil)
		}
	}()
	return b
}

func (b *block) run(ctx context.Context) error {
	try := b.WaitMs != nil && *b.WaitMs == 0
	asTerm := func(ctx context.Context, term tenure.Term) error { return b.stay(ctx, term) }
	if b.Keys == nil && try {
		return client.TryLead(ctx, b.Lock, asTerm)
	}
	if b.Keys == nil && b.WaitMs == nil {
		return client.Lead(ctx, b.Lock, asTerm)
	}

	if b.WaitMs != nil && !try {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(*b.WaitMs)*time.Millisecond)
		defer cancel()
	}
	hold, err := b.acquire(ctx, try)
	if err != nil {
		return err
	}
	return hold.Run(context.Background(), func(ctx context.Context, hold *tenure.Hold) error { return b.stay(ctx, hold) })
}

func (b *block) acquire(ctx context.Context, try bool) (*tenure.Hold, error) {
	switch {
	case b.Keys == nil:
		return client.Campaign(ctx, b.Lock)
	case b.Shared && try:
		return client.TryRLock(ctx, b.Lock, b.Keys...)
	case b.Shared:
		return client.RLock(ctx, b.Lock, b.Keys...)
	case try:
		return client.TryLock(ctx, b.Lock, b.Keys...)
	default:
		return client.Lock(ctx, b.Lock, b.Keys...)
	}
}

func (b *block) stay(ctx context.Context, g grant) error {
	b.grant.Store(g)
	b.emit("held", fields{"token": g.Token(), "slot": g.Slot()})
	select {
	case <-ctx.Done():
		b.emit("stopping", nil)
		<-b.leave
	case <-b.leave:
	}
	return nil
}

func (b *block) check() {
	g, held := b.grant.Load().(grant)
	b.emit("checked", fields{"valid": held && g.Check() == nil})
}
