package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"tenure.dev/tenure/internal/devserver"
)

// The test binary doubles as the controller.
func TestMain(m *testing.M) {
	if os.Getenv("BE_THE_CONTROLLER") != "" {
		main()
		return
	}
	m.Run()
}

type replica struct {
	*exec.Cmd
	t   *testing.T
	log string
}

func startReplica(t *testing.T, server *devserver.Server) replica {
	r := replica{exec.CommandContext(t.Context(), os.Args[0]), t, filepath.Join(t.TempDir(), "log")}
	log, err := os.Create(r.log)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	r.Stdout, r.Stderr = log, log
	r.Env = append(os.Environ(), "BE_THE_CONTROLLER=1", "TENURE_SOCKET="+server.Socket)
	if err := r.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Wait() })
	return r
}

func (r replica) output() string {
	text, err := os.ReadFile(r.log)
	if err != nil {
		r.t.Fatal(err)
	}
	return string(text)
}

// await returns what follows text in the output.
func (r replica) await(text string) (rest string) {
	r.t.Helper()
	devserver.Await(r.t, text, func() (found bool) {
		_, rest, found = strings.Cut(r.output(), text)
		return found
	})
	return rest
}

func (r replica) awaitNumber(after string) (number int64) {
	r.t.Helper()
	if _, err := fmt.Sscan(r.await(after), &number); err != nil {
		r.t.Fatal(err)
	}
	return number
}

func TestTheStandbyTakesOverWithAWarmCache(t *testing.T) {
	t.Parallel()
	server := devserver.Start(t)
	leader := startReplica(t, server)
	first := leader.awaitNumber("leading with token ")
	standby := startReplica(t, server)
	standby.await("standing by")
	leader.await("reconciled revision 2")
	if output := standby.output(); output != "standing by\n" {
		t.Fatalf("the standby printed %q", output)
	}

	if err := leader.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if err := leader.Wait(); err != nil {
		t.Fatalf("%v: %s", err, leader.output())
	}
	if second := standby.awaitNumber("leading with token "); second <= first {
		t.Errorf("token %d follows %d", second, first)
	}
	if standby.awaitNumber("reconciled revision ") == 0 {
		t.Error("the standby's cache was cold")
	}
}

func TestTheControllerQueuesAgainAfterTheSidecarRestarts(t *testing.T) {
	t.Parallel()
	server := devserver.Start(t)
	controller := startReplica(t, server)
	controller.await("leading with token ")
	server.Restart()
	devserver.Await(t, "a second term", func() bool { return strings.Count(controller.output(), "leading with token ") == 2 })
}
