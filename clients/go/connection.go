package tenure

import (
	"bytes"
	"encoding/json"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// A frozen sidecar must not make the process queue requests without bound.
const maxOutboxBytes = 64 << 20

// A connection carries every request and hold of a client. Callers only append to its outbox, so
// none of them can block on the socket. One goroutine writes, and another reads.
//
// Closing the socket would release every hold, so it stays open for as long as there is one.
type connection struct {
	socket net.Conn
	ended  atomic.Bool // nothing more will be read

	mu           sync.Mutex
	refusal      error // once set, the answer to every request
	socketClosed bool
	lastID       int64
	waiters      map[int64]waiter
	holds        map[int64]*Hold
	pings        map[int64]chan struct{}
	outbox       bytes.Buffer
	encoder      *json.Encoder // writes to the outbox
	outboxFilled sync.Cond
	watchdog     *time.Timer
	wakeAt       time.Duration
}

func newConnection(socket net.Conn) *connection {
	c := &connection{
		socket:  socket,
		waiters: map[int64]waiter{},
		holds:   map[int64]*Hold{},
		pings:   map[int64]chan struct{}{},
		wakeAt:  never,
	}
	c.encoder = json.NewEncoder(&c.outbox)
	c.outboxFilled.L = &c.mu
	c.watchdog = time.AfterFunc(never, c.watch)
	go c.read()
	go c.write()
	return c
}

// send queues a request, and returns its id and the channel that gets its answer.
func (c *connection) send(r request) (int64, chan answer, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.refusal != nil {
		return 0, nil, c.refusal
	}
	if c.outbox.Len() > maxOutboxBytes {
		return 0, nil, errorf(ErrUnavailable, "the sidecar has stopped reading requests")
	}
	c.lastID++
	w := waiter{answers: answerChannels.Get().(chan answer)}
	if r.once {
		w.giveUpAt = now() + answerTimeout
		c.wakeBy(w.giveUpAt)
	}
	c.waiters[c.lastID] = w
	c.queue(r.message(c.lastID))
	return c.lastID, w.answers, nil
}

// queue needs c.mu.
func (c *connection) queue(m *message) {
	// This cannot fail: a message is plain data, and the outbox is in memory.
	_ = c.encoder.Encode(m)
	c.outboxFilled.Signal()
}

// release ends a request, or the hold that it has become.
func (c *connection) release(id int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.releaseLocked(id)
}

func (c *connection) releaseLocked(id int64) {
	if h, ok := c.holds[id]; ok {
		h.stop(ErrReleased)
		delete(c.holds, id)
	} else if _, ok := c.waiters[id]; ok {
		delete(c.waiters, id)
	} else {
		return
	}
	c.queue(&message{Op: opRelease, ID: id})
	c.closeSocketIfUnused()
}

// fail withdraws a request that waits, and answers it with err. It needs c.mu.
func (c *connection) fail(id int64, err error) {
	c.waiters[id].answers <- answer{err: err}
	c.releaseLocked(id)
}

func (c *connection) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refuse(ErrClosed)
}

// end deals with a connection that can no longer be read. Its holds get no more renewals.
func (c *connection) end(reason string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended.Store(true)
	for _, h := range c.holds {
		h.stop(errorf(ErrStopped, "%s", reason))
	}
	for _, pong := range c.pings {
		close(pong)
	}
	clear(c.pings)
	c.refuse(errorf(ErrUnavailable, "%s", reason))
}

// refuse fails the requests that wait, and all later ones. It needs c.mu.
func (c *connection) refuse(err error) {
	if c.refusal != nil {
		return
	}
	c.refusal = err
	for id := range c.waiters {
		c.fail(id, err)
	}
	c.closeSocketIfUnused()
}

func (c *connection) closeSocketIfUnused() {
	if c.refusal == nil || len(c.holds) > 0 || c.socketClosed {
		return
	}
	c.socketClosed = true
	c.socket.Close()
	c.watchdog.Stop()
	c.outboxFilled.Signal()
}

// write sends the outbox. It runs until the socket is closed, even after an error, which keeps the
// garbage collector from closing the socket under running work.
func (c *connection) write() {
	var batch []byte
	broken := false
	for c.awaitOutbox() {
		// Let the goroutines that are ready add their lines, so that one system call serves them all.
		runtime.Gosched()
		c.mu.Lock()
		batch = append(batch[:0], c.outbox.Bytes()...)
		c.outbox.Reset()
		c.mu.Unlock()
		if broken {
			continue
		}
		if _, err := c.socket.Write(batch); err != nil {
			// The reader ends the connection, after a moment to read the sidecar's reason.
			broken = true
			c.socket.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
		}
	}
}

// awaitOutbox waits until there is something to send, and returns false once the socket is closed.
func (c *connection) awaitOutbox() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.outbox.Len() == 0 && !c.socketClosed {
		c.outboxFilled.Wait()
	}
	return !c.socketClosed
}
