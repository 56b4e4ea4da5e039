package tenure

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
)

const (
	opLock   = "lock"
	opLead   = "lead"
	opLeader = "leader"

	noID = -1

	maxDigits = 18 // always fit an int64
)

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

func parseEvent(line []byte) (event, error) {
	if e, ok := parseUsualGrant(line); ok {
		return e, nil
	}
	e := event{ID: noID}
	err := json.Unmarshal(line, &e)
	if err == nil {
		return e, nil
	}
	// An event from a later release may use a known field's name for another type.
	if _, mismatch := errors.AsType[*json.UnmarshalTypeError](err); mismatch && e.Event != "" && !slices.Contains(knownEvents, e.Event) {
		return e, nil
	}
	return e, err
}

// parseUsualGrant reads a grant that is laid out exactly as the sidecar writes it. It exists because
// encoding/json would take two fifths of the client's time for a short hold.
func parseUsualGrant(line []byte) (event, bool) {
	var numbers [5]int64
	for i, label := range [...]string{`{"event":"granted","id":`, `,"token":`, `,"slot":`, `,"until":`, `,"margin":`} {
		rest, found := bytes.CutPrefix(line, []byte(label))
		if !found {
			return event{}, false
		}
		digits := 0
		for ; digits < len(rest) && '0' <= rest[digits] && rest[digits] <= '9'; digits++ {
			numbers[i] = numbers[i]*10 + int64(rest[digits]-'0')
		}
		if digits == 0 || digits > maxDigits {
			return event{}, false
		}
		line = rest[digits:]
	}
	e := event{Event: "granted", ID: numbers[0], Token: numbers[1], Slot: numbers[2], Until: numbers[3], Margin: numbers[4]}
	return e, string(line) == "}"
}

var knownEvents = []string{"granted", "renewed", "stop", "lost", "error", "leader", "pong"}

// Requests are encoded without encoding/json, so that they allocate nothing.

func appendRequest(line []byte, id int64, r request) []byte {
	line = appendStart(line, r.op, id)
	line = appendString(append(line, `,"lock":`...), r.lock)
	if r.op == opLeader {
		return append(line, "}\n"...)
	}
	line = appendNumber(line, `,"now":`, now().Milliseconds())
	if r.op == opLock {
		line = append(line, `,"keys":[`...)
		for i, key := range r.keys {
			if i > 0 {
				line = append(line, ',')
			}
			line = appendString(line, key)
		}
		line = append(line, ']')
	}
	if r.shared {
		line = append(line, `,"shared":true`...)
	}
	if r.once {
		line = append(line, `,"waitMs":0`...)
	} else if r.wait > 0 {
		// Rounded up, so that the sidecar's wait does not end before the context's.
		line = appendNumber(line, `,"waitMs":`, r.wait.Milliseconds()+1)
	}
	return append(line, "}\n"...)
}

func appendRelease(line []byte, id int64) []byte {
	return append(appendStart(line, "release", id), "}\n"...)
}

func appendPing(line []byte, id int64) []byte {
	return append(appendNumber(appendStart(line, "ping", id), `,"now":`, now().Milliseconds()), "}\n"...)
}

func appendStart(line []byte, op string, id int64) []byte {
	line = appendString(append(line, `{"op":`...), op)
	return appendNumber(line, `,"id":`, id)
}

func appendNumber(line []byte, label string, n int64) []byte {
	return strconv.AppendInt(append(line, label...), n, 10)
}

// appendString quotes text, which must be valid UTF-8.
func appendString(line []byte, text string) []byte {
	const hex = "0123456789abcdef"
	line = append(line, '"')
	for i := range len(text) {
		if b := text[i]; b < ' ' || b == '"' || b == '\\' {
			line = append(line, '\\', 'u', '0', '0', hex[b>>4], hex[b&0xf])
		} else {
			line = append(line, b)
		}
	}
	return append(line, '"')
}
