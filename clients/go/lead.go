package tenure

import "context"

// A Term is one spell of leading a lock in mode Agent.
type Term struct{ hold *Hold }

// Token returns the term's fencing token, which is above that of every earlier term of the lock.
func (t Term) Token() int64 { return t.hold.Token() }

// Slot returns which of the lock's slots the term has, counted from 0.
func (t Term) Slot() int { return t.hold.Slot() }

// Check is [Hold.Check] for a term.
func (t Term) Check() error { return t.hold.Check() }

// Lead waits for a term of a lock in mode Agent, and calls work once. The context of work ends when
// the term must end, or when ctx does. The term is released only when work has returned, so work
// should first wait for any goroutines that it has started.
//
// The errors are those of [Client.Lock] and [Hold.Run]. To queue for another term, call Lead again.
func (c *Client) Lead(ctx context.Context, lock string, work func(context.Context, Term) error) error {
	return c.lead(ctx, request{op: opLead, lock: lock}, work)
}

// TryLead is like [Client.Lead], but returns [ErrBusy] without calling work if another leads.
// It waits up to 9 s for the answer.
func (c *Client) TryLead(ctx context.Context, lock string, work func(context.Context, Term) error) error {
	return c.lead(ctx, request{op: opLead, lock: lock, once: true}, work)
}

// Campaign waits for a term of a lock in mode Agent, and returns it as a hold that the caller must
// release. Use it in place of [Client.Lead] when the context should bound the wait alone.
func (c *Client) Campaign(ctx context.Context, lock string) (*Hold, error) {
	return c.acquire(ctx, request{op: opLead, lock: lock})
}

// Leader returns the name of the pod that has the lowest held slot of a lock in mode Agent, or ""
// if nobody leads. The answer lags, so only a term allows work. It waits up to 9 s.
func (c *Client) Leader(ctx context.Context, lock string) (string, error) {
	_, reply, err := c.ask(ctx, request{op: opLeader, lock: lock, once: true})
	return reply.leader, err
}

func (c *Client) lead(ctx context.Context, r request, work func(context.Context, Term) error) error {
	hold, err := c.acquire(ctx, r)
	if err != nil {
		return err
	}
	return hold.Run(ctx, func(ctx context.Context, hold *Hold) error { return work(ctx, Term{hold}) })
}
