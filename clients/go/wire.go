package tenure

import (
	"encoding/json"
	"errors"
	"slices"
)

const (
	opLock    = "lock"
	opLead    = "lead"
	opLeader  = "leader"
	opRelease = "release"
	opPing    = "ping"

	noID = -1
)

// A message is a line to the sidecar.
type message struct {
	Op     string   `json:"op"`
	ID     int64    `json:"id"`
	Now    *int64   `json:"now,omitempty"`
	Lock   string   `json:"lock,omitempty"`
	Keys   []string `json:"keys,omitempty"`
	Shared bool     `json:"shared,omitempty"`
	WaitMs *int64   `json:"waitMs,omitempty"`
}

// An event is a line from the sidecar.
type event struct {
	Event   string  `json:"event"`
	ID      int64   `json:"id"`
	IDs     []int64 `json:"ids"`
	Token   int64   `json:"token"`
	Slot    int64   `json:"slot"`
	Until   int64   `json:"until"`
	Margin  int64   `json:"margin"`
	Kind    string  `json:"kind"`
	Message string  `json:"message"`
	Name    string  `json:"name"`
}

var knownEvents = []string{"granted", "renewed", "stop", "lost", "error", "leader", "pong"}

func parseEvent(line []byte) (event, error) {
	e := event{ID: noID}
	err := json.Unmarshal(line, &e)
	// An event from a later release may use a known field's name for another type.
	if _, mismatch := errors.AsType[*json.UnmarshalTypeError](err); mismatch && e.Event != "" && !slices.Contains(knownEvents, e.Event) {
		return e, nil
	}
	return e, err
}

func (r request) message(id int64) *message {
	m := &message{Op: r.op, ID: id, Now: new(now().Milliseconds()), Lock: r.lock, Keys: r.keys, Shared: r.shared}
	if r.once {
		m.WaitMs = new(int64(0))
	} else if r.wait > 0 {
		// Rounded up, so that the sidecar's wait does not end before the context's.
		m.WaitMs = new(r.wait.Milliseconds() + 1)
	}
	return m
}
