package diff

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestEveryKindOfChangeIsVisible(t *testing.T) {
	wide := strings.Repeat("é", 200)
	for _, c := range []struct{ name, old, updated, want string }{
		{"none", "a\n", "a\n", ""},
		{"a line", "a\nb\nc", "a\nB\nc", "@@ -1,3 +1,3 @@| a|-b|+B| c"},
		{"a new text", "", "a\n\tb\n", "@@ -0,0 +1,2 @@|+a|+\tb"},
		{"an empty line", "a\nb\n", "a\n\nb\n", "@@ -1,2 +1,3 @@| a|+| b"},
		{"the last line end", "a\n", "a", `@@ -1,1 +1,1 @@|-a|+a|\ No newline at end of file`},
		{"CRLF", "a\nb\n", "a\r\nb\r\n", `@@ -1,2 +1,2 @@|-"a"|-"b"|+"a\r"|+"b\r"`},
		{"a space at the end", "a", "a ", `-"a"|+"a "`},
		{"a tab for spaces", "        a", "\ta", `-"        a"|+"\ta"`},
		{"a space that does not break", "a b", "a\u00a0b", `-"a b"|+"a\u00a0b"`},
		{"an escape for its character", `a\r`, "a\r", `-"a\\r"|+"a\r"`},
		{"control characters", "", "\x1b[2J\u202e\xff", `+"\x1b[2J\u202e\xff"`},
		{"lines that look like a diff's", "--- a\n", "@@ b\n", "@@ -1,1 +1,1 @@|---- a|+@@ b"},
		{"the end of a long line", wide + "xa", wide + "xb", "-…" + wide[:40] + "xa|+…" + wide[:40] + "xb"},
		{"a long line after a new one", wide + "a", "new\n" + wide + "b", "@@ -1,1 +1,2 @@|-…" + wide[:40] + "a|+new|+…" + wide[:40] + "b"},
		{"every end of many lines", strings.Repeat("a\n", 300), strings.Repeat("a\r\n", 300),
			"@@ -1,300 +1,300 @@|" + strings.Repeat(`-"a"|`, 100) + "… and 200 more|" + strings.Repeat(`+"a\r"|`, 100) + "… and 200 more"},
		{"the start of a long line", "a" + wide, "b" + wide, "-a" + wide[:158] + "…|+b" + wide[:158] + "…"},
	} {
		if got := strings.Join(Lines(c.old, c.updated), "|"); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.name, got, c.want)
		}
	}
}

func TestLargeTextsGiveAShortDiff(t *testing.T) {
	var up, down strings.Builder
	const count = 50_000
	for i := range count {
		fmt.Fprintln(&up, i)
		fmt.Fprintln(&down, count-i)
	}
	for _, texts := range [][2]string{
		{up.String(), down.String()},
		{strings.Repeat("a\nb\n", count), strings.Repeat("b\nb\na\n", count)},
		{strings.Repeat("\x80", 1<<20), strings.Repeat("\x80", 1<<20+1)},
	} {
		lines := Lines(texts[0], texts[1])
		if text := strings.Join(lines, "\n"); len(lines) < 2 || len(lines) > maxLines+maxRun+1 || len(text) > 4096 || !utf8.ValidString(text) || lines[0] == lines[1] {
			t.Errorf("%d lines: %.500q", len(lines), text)
		}
	}
}
