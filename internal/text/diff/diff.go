// Package diff shows people how two texts differ.
package diff

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/rogpeppe/go-internal/diff"
)

const (
	// A diff ends with the run of removed or added lines that reaches maxLines.
	maxLines, maxRun = 200, 100
	// maxWidth is the most bytes that are shown of a line, and lead how many of those come before its first difference.
	maxWidth, lead = 160, 40
)

// Lines returns a unified diff without the names of files, in time O(n log n). Each line starts with
// one of "@ -+\…", and is safe to print. A long diff is cut short, and so is each long line.
//
// Texts that differ never look the same: a long line is shown from just before its first
// difference, and a line is put in Go's quotes if it, or its change, would not all be visible.
func Lines(old, updated string) []string {
	if old == updated {
		return nil
	}
	single := !strings.Contains(old+updated, "\n")
	if !strings.HasSuffix(old, "\n") && !strings.HasSuffix(updated, "\n") { // The lack of a last line end is no news.
		old, updated = ended(old), ended(updated)
	}
	const heading = 3
	lines := strings.Split(strings.TrimSuffix(string(diff.Diff("", []byte(old), "", []byte(updated))), "\n"), "\n")[heading:]
	if single {
		lines = lines[1:] // without the lines' numbers
	}
	lines = abridge(lines)
	shown := make([]string, len(lines))
	for i, line := range lines {
		if shown[i] = line; strings.ContainsAny(line[:1], " -+") {
			shown[i] = line[:1] + show(line[1:], counterpart(lines, i))
		}
	}
	return shown
}

func ended(text string) string {
	if text == "" {
		return ""
	}
	return text + "\n"
}

// abridge bounds each run of one sign too, so that what was removed leaves room for what replaces it.
func abridge(lines []string) (kept []string) {
	more := func(count int) string { return fmt.Sprintf("… and %d more", count) }
	for len(lines) > 0 && len(kept) < maxLines {
		run := 1
		for run < len(lines) && lines[run][0] == lines[0][0] {
			run++
		}
		if kept = append(kept, lines[:min(run, maxRun)]...); run > maxRun {
			kept = append(kept, more(run-maxRun))
		}
		lines = lines[run:]
	}
	if len(lines) > 0 {
		kept = append(kept, more(len(lines)))
	}
	return kept
}

// counterpart returns the text that has replaced a line, or that it replaces: of those in the
// same place, the one that starts most like it. It is nil if there is none.
func counterpart(lines []string, i int) (other *string) {
	opposite, best := map[byte]byte{'-': '+', '+': '-'}[lines[i][0]], -1
	for _, step := range []int{-1, 1} {
		for j := i + step; 0 <= j && j < len(lines) && lines[j][0] != ' ' && lines[j][0] != '@'; j += step {
			if lines[j][0] != opposite {
				continue
			}
			if common := commonStart(lines[i][1:], lines[j][1:]); common > best {
				other, best = new(lines[j][1:]), common
			}
		}
	}
	return other
}

func commonStart(a, b string) (length int) {
	for length < min(len(a), len(b)) && a[length] == b[length] {
		length++
	}
	return length
}

func show(line string, other *string) string {
	if other == nil {
		return excerpt(line, 0, obscure(line))
	}
	common, from := commonStart(line, *other), 0
	if max(len(line), len(*other)) > maxWidth {
		from = max(0, common-lead)
	}
	blank := func(text string) bool { return strings.TrimLeft(text[common:], " \t") != text[common:] }
	return excerpt(line, from, obscure(line) || obscure(*other) || blank(line) && blank(*other))
}

// obscure reports whether a line could be taken for another unless it is quoted.
func obscure(line string) bool {
	return !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return r != '\t' && !strconv.IsPrint(r) }) ||
		strings.TrimRight(line, " \t") != line
}

func excerpt(line string, from int, quote bool) string {
	boundary := func(i int) int {
		for back := 0; back < utf8.UTFMax-1 && 0 < i && i < len(line) && !utf8.RuneStart(line[i]); back++ {
			i--
		}
		return i
	}
	start, end := boundary(from), boundary(min(from+maxWidth, len(line)))
	text := line[start:end]
	if quote {
		text = strconv.Quote(text)
	}
	if start > 0 {
		text = "…" + text
	}
	if end < len(line) {
		text += "…"
	}
	return text
}
