package tenure_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"tenure.dev/tenure"
	"tenure.dev/tenure/internal/devserver"
)

func TestAReleasedKeyIsFreeAtOnceWithAHigherToken(t *testing.T) {
	_, client := start(t)
	hold := mustLock(t, client, "a", "b")
	expect(t, try(t, client, "b"), tenure.ErrBusy)
	for range 200 {
		expect(t, hold.Release(), nil)
		next, err := client.TryLock(t.Context(), "orders", "b")
		expect(t, err, nil)
		if next.Token() <= hold.Token() {
			t.Fatalf("token %d follows %d", next.Token(), hold.Token())
		}
		hold = next
	}
}

func TestSharedHoldsExcludeOnlyExclusiveOnes(t *testing.T) {
	_, client := start(t)
	_, err := client.RLock(t.Context(), "orders", "a")
	expect(t, err, nil)
	_, err = client.TryRLock(t.Context(), "orders", "a")
	expect(t, err, nil)
	expect(t, try(t, client, "a"), tenure.ErrBusy)
}

func TestADeadlineMatchesBothBusyAndTheContextsError(t *testing.T) {
	_, client := start(t)
	hold := mustLock(t, client, "a")
	_, err := client.Lock(within(t, 100*time.Millisecond), "orders", "a")
	expect(t, err, tenure.ErrBusy, context.DeadlineExceeded)
	expect(t, hold.Release(), nil)
	expect(t, try(t, client, "a"), nil)
}

func TestACancelledRequestLeavesTheLine(t *testing.T) {
	_, client := start(t)
	mustLock(t, client, "a")
	ctx, cancel := context.WithCancel(t.Context())
	result := queue(ctx, t, client, "a")
	cancel()
	expect(t, receive(t, result), context.Canceled)
	expect(t, try(t, client, "marker"), nil)
}

func TestCancellationThatRacesWithTheGrantLeavesNothingBehind(t *testing.T) {
	_, client := start(t)
	var workers sync.WaitGroup
	for worker := range 8 {
		workers.Go(func() {
			for turn := range 200 {
				ctx, cancel := context.WithCancel(t.Context())
				time.AfterFunc(time.Duration(turn)*2*time.Microsecond, cancel)
				hold, err := client.Lock(ctx, "orders", strconv.Itoa(worker%2))
				if err == nil {
					err = hold.Release()
				}
				if err != nil && !errors.Is(err, context.Canceled) {
					t.Error(err)
				}
			}
		})
	}
	workers.Wait()
	expect(t, try(t, client, "0", "1"), nil)
}

func TestAContextThatHasEndedTakesNoFreeKey(t *testing.T) {
	_, client := start(t)
	_, err := client.Lock(within(t, -time.Second), "orders", "a")
	expect(t, err, context.DeadlineExceeded)
	expect(t, try(t, client, "a"), nil)
}

func TestBadKeysAreRefusedAndNotRepeated(t *testing.T) {
	_, client := start(t)
	for name, keys := range map[string][]string{
		"none":            nil,
		"empty":           {"private", ""},
		"not UTF-8":       {"private\xff"},
		"too long":        {"private" + strings.Repeat("x", 506)},
		"too many":        slices.Repeat([]string{"private"}, 129),
		"too long in all": slices.Repeat([]string{"private" + strings.Repeat("x", 500)}, 9),
	} {
		if err := try(t, client, keys...); !errors.Is(err, tenure.ErrInvalidKey) || strings.Contains(err.Error(), "private") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestKeysThatNeedEscapingStayDistinct(t *testing.T) {
	_, client := start(t)
	keys := []string{"\n", `\n`, `\u000a`, `"`, `\`, "\x00", "\x7f", "é", "\u2028", "\ufffd", "🔒", strings.Repeat("\x01", 512)}
	for _, key := range keys {
		mustLock(t, client, key)
		expect(t, try(t, client, key), tenure.ErrBusy)
	}
}

func TestABadLockCostsNoOtherHold(t *testing.T) {
	_, client := start(t, "--lock", "orders=Keys", "--lock", "scheduler=Agent")
	hold := mustLock(t, client, "a")
	for _, name := range []string{"other", "", "\xff", "a\"b", strings.Repeat("x", 70_000)} {
		_, err := client.Lock(t.Context(), name, "a")
		expect(t, err, tenure.ErrNoSuchLock)
	}
	_, err := client.Lock(t.Context(), "scheduler", "a")
	expect(t, err, tenure.ErrRefused)
	expect(t, hold.Check(), nil)
}

// BenchmarkFreshKeys locks and releases a new key at each turn.
func BenchmarkFreshKeys(b *testing.B) {
	for _, goroutines := range []int{1, 32} {
		b.Run(strconv.Itoa(goroutines), func(b *testing.B) {
			client := newClient(b, devserver.Start(b))
			b.ReportAllocs()
			b.ResetTimer()
			var workers sync.WaitGroup
			for first := range goroutines {
				workers.Go(func() {
					for turn := first; turn < b.N; turn += goroutines {
						hold, err := client.Lock(context.Background(), "orders", strconv.Itoa(turn))
						if err == nil {
							err = hold.Release()
						}
						if err != nil {
							b.Error(err)
							return
						}
					}
				})
			}
			workers.Wait()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "pairs/s")
		})
	}
}
