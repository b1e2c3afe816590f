package secret_test

import (
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/state/secret"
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

func TestValuesAreStruckHoweverTheyAreQuoted(t *testing.T) {
	var v secret.Values
	v.Hold([]string{"1", "held value", "Team/app:v7"})
	for _, value := range []string{"Team/app:v7", "42", "a\nb\nc", "", "/"} {
		v.Use(value)
	}
	v.Hold([]string{"1", "held value"})
	for text, want := range map[string]string{
		"exit 1: held value, held+value, held": "exit 1: [redacted], [redacted], held",
		"pull Team/app:v7: no team/app":        "pull [redacted]: no [redacted]/[redacted]",
		"GET /images/Team%2Fapp:v7/json":       "GET /images/[redacted]/json",
		`"xa\nb\nc" applies to /42, not 420`:   `"x[redacted]" applies to /[redacted], not 420`,
	} {
		if got := v.Redact(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
