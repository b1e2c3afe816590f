package wait

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestAKeyAdmitsItsHoldersAndIsForgottenAfterThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locks := Locks[string]{Holders: 2}
		first, second := locks.Lock("a"), locks.Lock("a")
		locks.Lock("b")()

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := locks.Acquire(ctx, "a"); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("a third holder got %v", err)
		}

		admitted := make(chan struct{})
		go func() {
			locks.Lock("a")()
			close(admitted)
		}()
		if synctest.Wait(); Closed(admitted) {
			t.Error("a waiter was admitted beside two holders")
		}
		first()
		<-admitted
		if second(); len(locks.inUse) != 0 {
			t.Errorf("%d keys are left", len(locks.inUse))
		}
	})
}
