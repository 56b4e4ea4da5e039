package main

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"tenure.dev/tenure"
)

func (c command) count() {
	longestWaits := make([]time.Duration, max(c.Threads, 1))
	turns, err := c.repeat(func(thread, _ int) error {
		asked := time.Now()
		return client.WithLock(context.Background(), c.Lock, c.Keys, func(context.Context, *tenure.Hold) error {
			longestWaits[thread] = max(longestWaits[thread], time.Since(asked))
			return increment(c.File, time.Duration(c.WorkMs*float64(time.Millisecond)))
		})
	})
	c.finish(err, "done", fields{"turns": turns, "longestWaitUs": slices.Max(longestWaits).Microseconds()})
}

func (c command) pairs() {
	turns, err := c.repeat(func(thread, turn int) error {
		hold, err := client.Lock(context.Background(), c.Lock, c.Prefix+":"+strconv.Itoa(thread)+":"+strconv.Itoa(turn))
		if err != nil {
			return err
		}
		return hold.Release()
	})
	c.finish(err, "done", fields{"turns": turns})
}

// repeat runs step in each thread until the time is up or the step fails, and counts the turns.
func (c command) repeat(step func(thread, turn int) error) (int64, error) {
	end := time.Now().Add(time.Duration(c.ForMs) * time.Millisecond)
	errs := make([]error, c.Threads)
	var turns atomic.Int64
	var threads sync.WaitGroup
	for thread := range c.Threads {
		threads.Go(func() {
			turn := 0
			for ; time.Until(end) > 0; turn++ {
				if errs[thread] = step(thread, turn); errs[thread] != nil {
					break
				}
			}
			turns.Add(int64(turn))
		})
	}
	threads.Wait()
	for _, err := range errs {
		if err != nil {
			return 0, err
		}
	}
	return turns.Load(), nil
}

func increment(path string, work time.Duration) (err error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	text, err := io.ReadAll(file)
	if err != nil {
		return err
	}
	number, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return err
	}
	time.Sleep(work)
	_, err = file.WriteAt([]byte(strconv.Itoa(number+1)), 0)
	return err
}
