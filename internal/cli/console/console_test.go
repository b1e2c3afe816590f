package console

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/messages"
)

func noEnv(string) string { return "" }

func TestEscapeLeavesTextAndSpellsOutTheRest(t *testing.T) {
	for given, want := range map[string]string{
		"tab\tü 世界 👩‍💻 \\n\"":   "tab\tü 世界 👩‍💻 \\n\"",
		"a\nb\r\x1b[2J\x00\x7f": `a\nb\r\x1b[2J\x00\x7f`,
		"\u009b31m \x9b \xff":   `\u009b31m \x9b \xff`,
		"abc\u202edef\u2028":    `abc\u202edef\u2028`,
	} {
		if got := Escape(given); got != want {
			t.Errorf("Escape(%q) = %q, want %q", given, got, want)
		}
	}
}

func TestNoWayOfWritingLetsAControlCharacterThrough(t *testing.T) {
	const evil = "x\x1b]0;t\a\u009b\ny"
	var out strings.Builder
	c := New(&out, noEnv)
	c.Linef(Red, "%s", evil)
	c.Table([][]string{{evil, evil}})
	c.Event(messages.Event{Job: messages.JobKey{ID: evil}, Group: evil, Task: evil, Type: evil, Text: evil})
	c.Output(evil, true, evil)
	c.Tagged(evil, evil)
	log := zerolog.New(c.LogWriter())
	log.Info().Str("field", evil).Msg(evil)
	if text := out.String(); strings.Count(text, "\n") != 6 || strings.ContainsAny(text, "\x1b\a\u009b") {
		t.Errorf("%q", text)
	}
}

func TestLinesDoNotDependOnHowAStreamIsCut(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	want := []string{"one", "", strings.Repeat("é", 1000), "last"}
	for range 100 {
		var got []string
		lines := NewLines(func(line string) { got = append(got, line) })
		for rest := []byte(strings.Join(want, "\n")); len(rest) > 0; {
			n, _ := lines.Write(rest[:1+random.IntN(len(rest))])
			rest = rest[n:]
		}
		if lines.Flush(); !slices.Equal(got, want) {
			t.Fatalf("got %q", got)
		}
	}
}

func TestASlowReaderSplitsNoLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got []string
		lines := NewLines(func(line string) { got = append(got, line) })
		for _, piece := range []string{"o", "ne\nt", "wo\n"} {
			_, _ = lines.Write([]byte(piece))
			lines.flushIfIdle(partialLineDelay) // as a timer does that fired during the write
			time.Sleep(partialLineDelay * 3 / 4)
		}
		if !slices.Equal(got, []string{"one", "two"}) {
			t.Errorf("got %q", got)
		}
	})
}

func TestALineWithoutAnEndComesInWholeCharacters(t *testing.T) {
	pieces, text := make(chan string, 10), strings.Repeat("世", maxLine)
	_, _ = NewLines(func(line string) { pieces <- line }).Write([]byte(text))
	for got := ""; got != text; { // the last piece comes by itself, after a while
		piece := <-pieces
		if got += piece; len(piece) > maxLine || !utf8.ValidString(piece) {
			t.Fatalf("a piece has %d bytes, or is not text", len(piece))
		}
	}
}
