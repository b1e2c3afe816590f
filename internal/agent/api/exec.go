package api

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/wait"
)

const (
	maxExecMessage = 1 << 20
	// maxCloseReason is what a WebSocket control frame has room for.
	maxCloseReason = 123
	// closeTimeout is how long a client has to answer the closing message.
	closeTimeout = 5 * time.Second
)

func execInTask(c *call) error {
	command := driver.Command{TTY: c.boolParam("tty", false)}
	if json.Unmarshal([]byte(c.query.Get("command")), &command.Args) != nil || len(command.Args) == 0 {
		c.badParam("command", `a JSON list of words, such as ["ls", "-l"]`)
	}
	task, err := pathTask(c)
	switch err := cmp.Or(c.err, err, c.acquireStream()); {
	case err != nil:
		return err
	case !task.Phase.Alive():
		return errorWithStatus(http.StatusConflict, "task %q is not running: its phase is %s", task.Task.Name, task.Phase)
	case !websocket.IsWebSocketUpgrade(c.r):
		return badRequest("exec needs a WebSocket connection")
	}
	conn, err := new(websocket.Upgrader).Upgrade(c.w, c.r, nil)
	c.started = true
	if err != nil {
		return nil // Upgrade has answered.
	}
	defer conn.Close()
	conn.SetReadLimit(maxExecMessage)

	// A client that leaves ends the command, and an agent that stops frees a write that is stuck.
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Close() })
	defer wait.Every(ctx, heartbeat, func() {
		if conn.WriteControl(websocket.PingMessage, nil, time.Time{}) != nil {
			cancel()
		}
	})()

	session := &session{conn: conn}
	stdin, input := io.Pipe()
	sizes := make(chan driver.Size, 1)
	go func() {
		defer cancel()
		input.CloseWithError(c.recoverPanic(c.r, func() error { return session.receive(input, sizes) }))
	}()
	command.Stdin, command.Resize = stdin, sizes
	command.Stdout, command.Stderr = output{session, false}, output{session, true}
	code, err := c.node.Exec(ctx, task.Task, command)
	stdin.Close()
	session.finish(code, err)

	// Closing with input unread would reset the connection, and the client could lose the end.
	_ = wait.Sleep(ctx, closeTimeout)
	cancel()
	return nil
}

// session is the WebSocket connection of one exec.
type session struct {
	conn    *websocket.Conn
	writing sync.Mutex
}

// receive passes on the client's input until the connection ends. Only the latest size counts.
func (s *session) receive(stdin io.WriteCloser, sizes chan driver.Size) error {
	for {
		var message nomad.ExecStreamingInput
		if err := s.conn.ReadJSON(&message); err != nil {
			return err
		}
		if size := message.TTYSize; size != nil {
			select {
			case <-sizes:
			default:
			}
			sizes <- driver.Size{Rows: uint16(size.Height), Columns: uint16(size.Width)}
		}
		if data := valueOf(message.Stdin).Data; len(data) > 0 {
			_, _ = stdin.Write(data) // A command need not read all of its input.
		}
		if valueOf(message.Stdin).Close {
			stdin.Close()
		}
	}
}

func (s *session) send(message nomad.ExecStreamingOutput) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.conn.WriteJSON(message)
}

// finish tells the client how the command ended, if it is still connected.
func (s *session) finish(code int, execErr error) {
	closing := websocket.FormatCloseMessage(websocket.CloseNormalClosure, "")
	if execErr == nil {
		end := &nomad.ExecStreamingIOOperation{Close: true}
		_ = s.send(nomad.ExecStreamingOutput{Stdout: end})
		_ = s.send(nomad.ExecStreamingOutput{Stderr: end})
		_ = s.send(nomad.ExecStreamingOutput{Exited: true, Result: &nomad.ExecStreamingExitResult{ExitCode: code}})
	} else {
		reason := execErr.Error()
		if len(reason) > maxCloseReason {
			_, _ = output{s, true}.Write([]byte(reason + "\n"))
			reason = reason[:maxCloseReason]
		}
		closing = websocket.FormatCloseMessage(websocket.CloseInternalServerErr, strings.ToValidUTF8(reason, ""))
	}
	_ = s.conn.WriteControl(websocket.CloseMessage, closing, time.Time{})
}

// output is a command's stdout or stderr.
type output struct {
	session *session
	stderr  bool
}

func (o output) Write(data []byte) (int, error) {
	message := nomad.ExecStreamingOutput{Stdout: &nomad.ExecStreamingIOOperation{Data: data}}
	if o.stderr {
		message.Stdout, message.Stderr = nil, message.Stdout
	}
	return len(data), o.session.send(message)
}
