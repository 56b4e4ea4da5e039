package tenure

import (
	"bufio"
	"fmt"
	"time"
)

// Far above the longest event, which renews every hold of a connection.
const maxEventBytes = 16 << 20

// read applies the sidecar's events until the connection ends.
func (c *connection) read() {
	lines := bufio.NewScanner(c.socket)
	lines.Buffer(make([]byte, 64<<10), maxEventBytes)
	for lines.Scan() {
		e, err := parseEvent(lines.Bytes())
		if err != nil {
			c.end(fmt.Sprintf("the sidecar sent a line that is no event: %v", err))
			return
		}
		if e.Event == "error" && e.ID == noID {
			c.end("the sidecar closed the connection: " + e.Message)
			return
		}
		c.apply(e)
	}
	if err := lines.Err(); err != nil {
		c.end(fmt.Sprintf("the connection to the sidecar broke: %v", err))
		return
	}
	c.end("the sidecar closed the connection")
}

// apply ignores events that it does not know, and ids that were released.
func (c *connection) apply(e event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch e.Event {
	case "granted":
		h := &Hold{conn: c, id: e.ID, token: e.Token, slot: int(e.Slot), until: millis(e.Until), margin: millis(e.Margin)}
		if c.deliver(e.ID, answer{hold: h}) {
			c.holds[e.ID] = h
			c.wakeBy(h.overdueAt())
		}
	case "error":
		c.deliver(e.ID, answer{err: sidecarError(e.Kind, e.Message)})
	case "leader":
		c.deliver(e.ID, answer{leader: e.Name})
	case "renewed":
		for _, id := range e.IDs {
			if h, ok := c.holds[id]; ok {
				h.until = millis(e.Until)
				c.wakeBy(h.overdueAt())
			}
		}
	case "stop":
		if h, ok := c.holds[e.ID]; ok {
			h.stop(errorf(ErrStopped, "%s", e.Message))
		}
	case "lost":
		if h, ok := c.holds[e.ID]; ok {
			h.lost = errorf(ErrLost, "%s", e.Message)
			h.stop(h.lost)
		}
	case "pong":
		if pong, ok := c.pings[e.ID]; ok {
			close(pong)
			delete(c.pings, e.ID)
		}
	}
}

// deliver answers a request, and reports whether it was still waiting. It needs c.mu.
func (c *connection) deliver(id int64, a answer) bool {
	w, ok := c.waiters[id]
	if ok {
		delete(c.waiters, id)
		w.answers <- a
	}
	return ok
}

func millis(n int64) time.Duration { return time.Duration(n) * time.Millisecond }
