// The driver lets the conformance suite and the benchmarks work the Go client. See ../README.md.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"sync"

	"tenure.dev/tenure"
)

type command struct {
	Do          string
	Name        json.RawMessage
	Lock        string
	Keys        []string // nil asks to lead
	Shared      bool
	WaitMs      *int64
	Cancellable bool
	File        string
	Prefix      string
	Threads     int
	ForMs       int64
	WorkMs      float64
}

type fields map[string]any

var (
	client tenure.Client
	output sync.Mutex
)

func main() {
	fmt.Println(`{"event":"ready"}`)
	blocks := map[string]*block{}
	for input := json.NewDecoder(os.Stdin); ; {
		var c command
		if err := input.Decode(&c); err == io.EOF {
			return
		} else if err != nil {
			log.Fatalf("bad command: %v", err)
		}
		named := func() *block {
			b, ok := blocks[string(c.Name)]
			if !ok {
				log.Fatalf("no lock command was named %s", c.Name)
			}
			return b
		}
		switch c.Do {
		case "lock":
			blocks[string(c.Name)] = enter(c)
		case "cancel":
			named().cancel()
		case "check":
			go named().check()
		case "leave":
			close(named().leave)
			delete(blocks, string(c.Name))
		case "leader":
			go c.leader()
		case "count":
			go c.count()
		case "pairs":
			go c.pairs()
		default:
			log.Fatalf("unknown command %q", c.Do)
		}
	}
}

func (c command) leader() {
	name, err := client.Leader(context.Background(), c.Lock)
	var leader *string
	if name != "" {
		leader = &name
	}
	c.finish(err, "leader", fields{"leader": leader})
}

func (c command) emit(event string, more fields) {
	line := fields{"event": event, "name": c.Name}
	maps.Copy(line, more)
	output.Lock()
	defer output.Unlock()
	if err := json.NewEncoder(os.Stdout).Encode(line); err != nil {
		log.Fatalf("cannot print an event: %v", err)
	}
}

// finish prints the event, or the error if there is one.
func (c command) finish(err error, event string, more fields) {
	if err != nil {
		event, more = "error", fields{"kind": kindOf(err), "message": err.Error()}
	}
	c.emit(event, more)
}

func kindOf(err error) string {
	for kind, sentinel := range map[string]error{
		"Busy":        tenure.ErrBusy,
		"Unavailable": tenure.ErrUnavailable,
		"NoSuchLock":  tenure.ErrNoSuchLock,
		"Refused":     tenure.ErrRefused,
		"InvalidKey":  tenure.ErrInvalidKey,
		"Limit":       tenure.ErrLimit,
		"NoSidecar":   tenure.ErrNoSidecar,
		"Lost":        tenure.ErrLost,
	} {
		if errors.Is(err, sentinel) {
			return kind
		}
	}
	return "Other"
}
