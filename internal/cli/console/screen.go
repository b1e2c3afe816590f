package console

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"golang.org/x/term"
)

// CtrlC is that key among a [Screen]'s, where it sends no signal.
const CtrlC = 3

// Size is that of a window, in characters.
type Size struct{ Columns, Rows int }

// Line is one line of a [Screen].
type Line struct {
	Style Style
	Text  string
}

// Screen is a terminal that one command draws all of.
type Screen struct {
	// Keys is silent unless the input is a terminal.
	Keys    chan byte
	Resized chan os.Signal

	console *Console
	out     *os.File
	restore func()
}

// Screen takes over the terminal until Close, which puts back what it showed.
func (c *Console) Screen(input io.Reader) (*Screen, error) {
	out, ok := c.out.(*os.File)
	if !ok || !c.Terminal {
		return nil, errors.New("the output is no terminal")
	}
	s := &Screen{Keys: make(chan byte), Resized: make(chan os.Signal, 1), console: c, out: out, restore: func() {}}
	if in, ok := input.(*os.File); ok && term.IsTerminal(int(in.Fd())) {
		state, err := term.MakeRaw(int(in.Fd()))
		if err != nil {
			return nil, err
		}
		s.restore = func() { _ = term.Restore(int(in.Fd()), state) } // It fails only for a terminal that has gone.
		go s.readKeys(in)
	}
	signal.Notify(s.Resized, syscall.SIGWINCH)
	// The other screen, no cursor, and no wrapping, which wide characters could otherwise cause.
	_, _ = io.WriteString(c, "\x1b[?1049h\x1b[?25l\x1b[?7l") // The console keeps its first error.
	return s, nil
}

// readKeys ends only with the input, since a read of a terminal cannot be interrupted.
func (s *Screen) readKeys(in io.Reader) {
	for key := make([]byte, 1); ; s.Keys <- key[0] {
		if _, err := io.ReadFull(in, key); err != nil {
			return
		}
	}
}

// Size returns the window's size, or a common one if the terminal does not know.
func (s *Screen) Size() Size {
	if columns, rows, err := term.GetSize(int(s.out.Fd())); err == nil && columns > 0 && rows > 0 {
		return Size{columns, rows}
	}
	return Size{80, 24}
}

// Draw replaces what the screen shows with as much of the lines as fits, escaped.
func (s *Screen) Draw(lines []Line) {
	size := s.Size()
	var rows []string
	for _, line := range lines[:min(len(lines), size.Rows)] {
		text := []rune(Escape(line.Text))
		if len(text) > size.Columns {
			text = append(text[:size.Columns-1], '…')
		}
		rows = append(rows, s.console.Paint(line.Style, string(text)))
	}
	// Erasing after a line that fills the window would take its last character, so that comes first.
	frame := "\x1b[H\x1b[K" + strings.Join(rows, "\r\n\x1b[K")
	if len(rows) < size.Rows {
		frame += "\r\n\x1b[J"
	}
	_, _ = io.WriteString(s.console, frame)
}

// Close gives the terminal back.
func (s *Screen) Close() {
	signal.Stop(s.Resized)
	_, _ = io.WriteString(s.console, "\x1b[?7h\x1b[?25h\x1b[?1049l")
	s.restore()
}
