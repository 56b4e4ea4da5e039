// Package devserver runs `tenure dev` for tests. The environment variable TENURE names the binary.
package devserver

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// Lease is short, so that tests of expiry are quick.
const Lease = 2 * time.Second

// Patience is how long a test waits for something that should happen.
const Patience = 10 * time.Second

// A Server is a `tenure dev` that ends with its test.
type Server struct {
	Socket string

	t       testing.TB
	args    []string
	process *exec.Cmd
}

// Start starts a server with these further arguments, and waits until it listens.
func Start(t testing.TB, args ...string) *Server {
	t.Helper()
	// The test's own directory can be too long for the path of a socket.
	directory, err := os.MkdirTemp("", "tenure")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(directory) })
	s := &Server{Socket: filepath.Join(directory, "dev.sock"), t: t, args: args}
	t.Cleanup(s.Kill)
	s.Restart()
	return s
}

// Restart kills the server if it runs, and starts another on the same socket.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	binary := os.Getenv("TENURE")
	if binary == "" {
		s.t.Fatal("set TENURE to the path of the tenure binary")
	}
	process := exec.Command(binary, append([]string{"dev", "--socket", s.Socket, "--lease", Lease.String()}, s.args...)...)
	process.Stderr = s.t.Output()
	if err := process.Start(); err != nil {
		s.t.Fatalf("cannot run TENURE: %v", err)
	}
	s.process = process
	Await(s.t, "the server to listen", func() bool {
		socket, err := net.Dial("unix", s.Socket)
		return err == nil && socket.Close() == nil
	})
}

// Kill ends the server at once, if it runs.
func (s *Server) Kill() {
	if s.process != nil {
		s.process.Process.Kill()
		s.process.Wait()
		s.process = nil
	}
}

// Freeze stops the server, and waits until it has stopped.
func (s *Server) Freeze() {
	s.t.Helper()
	s.Signal(syscall.SIGSTOP)
	if _, err := syscall.Wait4(s.process.Process.Pid, nil, syscall.WUNTRACED, nil); err != nil {
		s.t.Fatal(err)
	}
}

// Signal sends the server a signal.
func (s *Server) Signal(signal os.Signal) {
	s.t.Helper()
	if err := s.process.Process.Signal(signal); err != nil {
		s.t.Fatal(err)
	}
}

// Await fails the test unless condition becomes true in time.
func Await(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", Patience, what)
		}
	}
}
