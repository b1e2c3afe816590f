// Package console formats output for people. Whatever text comes from a job, a task or a
// server is escaped here, so that it cannot drive a terminal or forge a line.
package console

import (
	"context"
	"fmt"
	"hash/fnv"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/internal/text/lazy"
)

// Style is a colour or a weight, as the parameter of a terminal's SGR sequence.
type Style string

// The styles.
const (
	Plain  Style = ""
	Bold   Style = "1"
	Dim    Style = "2"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
)

// Console is one output. It is safe for concurrent use, and writes do not interleave.
type Console struct {
	// Terminal is set if the output is a terminal, and Colour if styles are to be used.
	Terminal, Colour bool

	writing atomic.Pointer[time.Time] // when the write in progress began, or nil

	intact context.Context // ends with the first write that fails
	fail   context.CancelCauseFunc

	mu    sync.Mutex
	out   io.Writer
	width int // of the longest label so far
}

// New returns a console, which has colour on a terminal unless NO_COLOR is set.
func New(out io.Writer, getenv func(string) string) *Console {
	file, ok := out.(*os.File)
	terminal := ok && term.IsTerminal(int(file.Fd()))
	styling := &Console{Terminal: terminal, Colour: terminal && getenv("NO_COLOR") == "" && getenv("TERM") != "dumb"}
	return styling.Through(out)
}

// Write passes bytes on as they are.
func (c *Console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writing.Store(new(time.Now()))
	defer c.writing.Store(nil)
	n, err := c.out.Write(p)
	if err != nil {
		c.fail(err)
	}
	return n, err
}

// Blocked returns how long the write that is under way has taken so far, or 0.
func (c *Console) Blocked() time.Duration {
	if since := c.writing.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}

// Through returns a console with the same styling that writes to out, such as a queue in front of c.
func (c *Console) Through(out io.Writer) *Console {
	intact, fail := context.WithCancelCause(context.Background())
	return &Console{out: out, intact: intact, fail: fail, Terminal: c.Terminal, Colour: c.Colour}
}

// Broken is closed once a write has failed, and Err then says why.
func (c *Console) Broken() <-chan struct{} { return c.intact.Done() }

// Err returns the error of the first write that failed.
func (c *Console) Err() error { return context.Cause(c.intact) }

// Linef writes one line, escaped.
func (c *Console) Linef(style Style, format string, args ...any) {
	fmt.Fprintln(c, c.Paint(style, fmt.Sprintf(format, args...)))
}

// Paint escapes a text, and gives it a style if the console has colour.
func (c *Console) Paint(style Style, text string) string {
	if text = Escape(text); !c.Colour || style == Plain || text == "" {
		return text
	}
	return "\x1b[" + string(style) + "m" + text + "\x1b[0m"
}

// Table writes rows in columns. The first row is the heading.
func (c *Console) Table(rows [][]string) {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(Escape(cell)))
		}
	}
	style := Bold
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			fmt.Fprintf(&line, "%-*s  ", widths[i], Escape(cell))
		}
		c.Linef(style, "%s", strings.TrimRight(line.String(), " "))
		style = Plain
	}
}

// labelColour gives each label a stable colour, never red.
func labelColour(label string) Style {
	palette := [...]Style{"36", "35", "34", "96", "95", "94"}
	hash := fnv.New32a()
	hash.Write([]byte(label))
	return palette[hash.Sum32()%uint32(len(palette))]
}

// Escape spells out control characters, line breaks, marks that reorder text, and
// bytes that are not UTF-8. Tabs stay.
func Escape(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, needsEscape) {
		return text
	}
	return timeline.Escape(text, needsEscape)
}

func needsEscape(r rune) bool {
	if r < utf8.RuneSelf {
		return r < ' ' && r != '\t' || r == 0x7f
	}
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

var colours = lazy.Regexp("\x1b\\[[0-9;]*m")

// stripColours drops what is only noise in a line of a program's output: its colours, and the CR of a CRLF.
func stripColours(line string) string {
	if strings.Contains(line, "\x1b") {
		line = colours().ReplaceAllString(line, "")
	}
	return strings.TrimSuffix(line, "\r")
}
