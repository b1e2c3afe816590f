package secret_test

import (
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/secret"
)

func TestAHandleHidesItsValueUntilTheLastRelease(t *testing.T) {
	k := secret.New([]byte("key"))
	handle := k.Seal("hunter22")
	if again := k.Seal("hunter22"); again != handle || strings.Contains(string(handle), "hunter") {
		t.Fatalf("handles %s and %s", handle, again)
	}
	if other := secret.New([]byte("other")).Seal("hunter22"); other == handle {
		t.Error("the handle does not depend on the key")
	}
	text := "Bearer " + string(handle)
	k.Release(handle)
	if got := k.Reveal(text); got != "Bearer hunter22" {
		t.Errorf("after one release of two: %s", got)
	}
	k.Release(handle)
	if got := k.Reveal(text); got != text {
		t.Errorf("after both releases: %s", got)
	}
}

func TestRedactLeavesNoRemnantOfNestedValues(t *testing.T) {
	k := secret.New([]byte("key"))
	k.Seal("hunter22")
	k.Seal("hunter22-and-more")
	k.Seal("a")
	if got, want := k.Redact("a hunter22-and-more, hunter22"), "a [redacted], [redacted]"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestHashKeepsItsPartsApart(t *testing.T) {
	if k := secret.New([]byte("key")); k.Hash("ab", "c") == k.Hash("a", "bc") {
		t.Error("different parts have one hash")
	}
}
