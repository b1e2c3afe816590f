package taskio

import (
	"errors"
	"io"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/driver"
)

// maxCloseReason is what a WebSocket control frame has room for. A longer reason would not reach the user at all.
const maxCloseReason = 123

// Session connects a command in a task to a user's stream of messages.
type Session struct {
	send  func(api.ExecStreamingOutput) error
	stdin *io.PipeReader
	input *io.PipeWriter
	sizes chan driver.Size
}

// NewSession takes the way to the user, which must be safe for concurrent use.
func NewSession(send func(api.ExecStreamingOutput) error) *Session {
	s := &Session{send: send, sizes: make(chan driver.Size, 1)}
	s.stdin, s.input = io.Pipe()
	return s
}

// Receive passes on the user's input until next fails. Only the latest size counts.
func (s *Session) Receive(next func() (api.ExecStreamingInput, error)) (err error) {
	defer func() { s.input.CloseWithError(err) }()
	for {
		message, err := next()
		if err != nil {
			return err
		}
		if size := message.TTYSize; size != nil {
			select {
			case <-s.sizes:
			default:
			}
			s.sizes <- driver.Size{Rows: uint16(size.Height), Columns: uint16(size.Width)}
		}
		if stdin := message.Stdin; stdin != nil {
			if len(stdin.Data) > 0 {
				_, _ = s.input.Write(stdin.Data) // A command need not read all of its input.
			}
			if stdin.Close {
				s.input.Close()
			}
		}
	}
}

// Run has exec run a command, and tells the user its exit code. An error is fit to end a WebSocket with.
func (s *Session) Run(args []string, tty bool, exec func(driver.Command) (int, error)) error {
	defer s.stdin.Close()
	stdout := writerFunc(func(data []byte) error {
		return s.send(api.ExecStreamingOutput{Stdout: &api.ExecStreamingIOOperation{Data: data}})
	})
	stderr := writerFunc(func(data []byte) error {
		return s.send(api.ExecStreamingOutput{Stderr: &api.ExecStreamingIOOperation{Data: data}})
	})
	code, err := exec(driver.Command{Args: args, TTY: tty, Stdin: s.stdin, Stdout: stdout, Stderr: stderr, Resize: s.sizes})
	if err != nil {
		reason := err.Error()
		if len(reason) > maxCloseReason {
			_ = stderr([]byte(reason + "\n"))
			reason = reason[:maxCloseReason]
		}
		return Errorf(Status(err), "%s", strings.ToValidUTF8(reason, ""))
	}
	end := &api.ExecStreamingIOOperation{Close: true}
	return errors.Join(
		s.send(api.ExecStreamingOutput{Stdout: end}), s.send(api.ExecStreamingOutput{Stderr: end}),
		s.send(api.ExecStreamingOutput{Exited: true, Result: &api.ExecStreamingExitResult{ExitCode: code}}),
	)
}
