package tenure

import (
	"math"
	"time"
)

// One timer serves all the holds and requests of a connection. It is only ever moved earlier, and
// a release leaves it alone, so a short hold costs no timer operation.

const never time.Duration = math.MaxInt64

var clockOrigin = time.Now()

// now reads the monotonic clock, in which the sidecar gives each hold's validity.
func now() time.Duration { return time.Since(clockOrigin) }

// wakeBy makes the watchdog run no later than at. It needs c.mu.
func (c *connection) wakeBy(at time.Duration) {
	if at < c.wakeAt {
		c.wakeAt = at
		c.watchdog.Reset(at - now())
	}
}

// watch gives up on late answers, and starts to confirm the holds that are overdue.
func (c *connection) watch() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wakeAt = never
	current := now()
	for id, w := range c.waiters {
		switch {
		case w.giveUpAt == 0:
		case current >= w.giveUpAt:
			c.fail(id, errorf(ErrUnavailable, "the sidecar gave no answer in %v", answerTimeout))
		default:
			c.wakeBy(w.giveUpAt)
		}
	}

	overdueByMargin := map[time.Duration][]*Hold{}
	for _, h := range c.holds {
		switch {
		case h.cause != nil || h.confirming:
		case current >= h.overdueAt():
			h.confirming = true
			overdueByMargin[h.margin] = append(overdueByMargin[h.margin], h)
		default:
			c.wakeBy(h.overdueAt())
		}
	}
	for margin, holds := range overdueByMargin {
		go c.confirmOrStop(margin, holds)
	}
}

func (c *connection) confirmOrStop(margin time.Duration, holds []*Hold) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.confirm(margin, nil)
	for _, h := range holds {
		h.confirming = false
		h.stopIfOverdue()
		if h.cause == nil {
			c.wakeBy(h.overdueAt())
		}
	}
}

// confirm fetches the renewals that are due, since a hold may be overdue only because this process
// was paused. It needs c.mu, and unlocks it while it waits.
func (c *connection) confirm(margin time.Duration, done <-chan struct{}) {
	if c.ended.Load() {
		return
	}
	c.lastID++
	id, pong := c.lastID, make(chan struct{})
	c.pings[id] = pong
	c.queue(&message{Op: opPing, ID: id, Now: new(now().Milliseconds())})

	c.mu.Unlock()
	select {
	case <-pong:
	case <-done:
	case <-time.After(margin / 2):
	}
	c.mu.Lock()
	delete(c.pings, id)
}
