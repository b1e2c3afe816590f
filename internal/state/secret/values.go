package secret

import (
	"encoding/json"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

const (
	// minPart is the length from which a used value, or a word of one, is redacted
	// even inside another word.
	minPart = 4
	// spareUsed is how many used values are remembered beyond those held, which
	// covers what a run was started with before its templates changed.
	spareUsed = 64
)

// Values are the values that one task's env templates rendered. They are not sealed, because most
// are ordinary words that would garble the texts of every other task. The zero
// value is ready, and it is safe for concurrent use.
type Values struct {
	mu   sync.Mutex
	held []string
	used []string // the latest last
}

// Hold sets the values that the task has now.
func (v *Values) Hold(values []string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.held = values
}

// Use notes that a value was put in place of a reference. Whoever gets the result
// may quote it escaped, tidied or in pieces, as Docker does with an image's name.
func (v *Values) Use(value string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.used = append(slices.DeleteFunc(v.used, func(old string) bool { return old == value }), value)
	v.used = slices.Delete(v.used, 0, max(0, len(v.used)-len(v.held)-spareUsed))
}

// Redact removes from text the held values that are long enough, and the used ones
// of any length with their words, in either case.
func (v *Values) Redact(text string) string {
	v.mu.Lock()
	defer v.mu.Unlock()
	m := marks{text: lower(text), hidden: make([]bool, len(text))}
	for _, value := range v.held {
		if len(value) >= minRedacted {
			m.markEncodings(value)
		}
	}
	for _, value := range v.used {
		if len(value) >= minPart {
			m.markEncodings(value)
		}
		for word := range strings.FieldsFuncSeq(value, isSeparator) {
			m.mark(word)
		}
	}
	var out strings.Builder
	for i, hidden := range m.hidden {
		if !hidden {
			out.WriteByte(text[i])
		} else if i == 0 || !m.hidden[i-1] {
			out.WriteString(redacted)
		}
	}
	return out.String()
}

// marks collects what to redact, so that values that overlap leave no part behind.
type marks struct {
	text   string
	hidden []bool
}

func (m marks) markEncodings(value string) {
	quoted := strconv.Quote(value)
	encoded, _ := json.Marshal(value) // A string always has an encoding.
	for _, form := range []string{value, quoted[1 : len(quoted)-1], string(encoded[1 : len(encoded)-1]), url.QueryEscape(value), url.PathEscape(value)} {
		m.mark(form)
	}
}

func (m marks) mark(part string) {
	part = lower(part)
	for start := 0; ; start++ {
		at := strings.Index(m.text[start:], part)
		if at < 0 {
			return
		}
		start += at
		end := start + len(part)
		before, _ := utf8.DecodeLastRuneInString(m.text[:start])
		after, _ := utf8.DecodeRuneInString(m.text[end:])
		if len(part) >= minPart || isSeparator(before) && isSeparator(after) {
			for i := start; i < end; i++ {
				m.hidden[i] = true
			}
		}
	}
}

func isSeparator(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }

// lower changes only ASCII, which keeps every offset.
func lower(text string) string {
	b := []byte(text)
	for i, c := range b {
		if 'A' <= c && c <= 'Z' {
			b[i] = c - 'A' + 'a'
		}
	}
	return string(b)
}
