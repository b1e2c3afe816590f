package api

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/taskio"
	"github.com/troupe/troupe/internal/sys/wait"
)

const (
	maxExecMessage = 1 << 20
	// closeTimeout is how long a client has to answer the closing message.
	closeTimeout = 5 * time.Second
)

func execInTask(c *call) error {
	var args []string
	if json.Unmarshal([]byte(c.query.Get("command")), &args) != nil || len(args) == 0 {
		c.badParam("command", `a JSON list of words, such as ["ls", "-l"]`)
	}
	task, err := pathTask(c)
	if err := cmp.Or(c.err, err); err != nil {
		return err
	}
	return c.serveExec(task, args)
}

// serveExec runs a command in a task, with its input and output on a WebSocket.
func (c *call) serveExec(task troupe.Task, args []string) error {
	tty := c.boolParam("tty", false)
	switch err := cmp.Or(c.err, c.node.CheckExec(c.ctx, task.Task.Alloc), c.acquireStream()); {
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

	var writing sync.Mutex
	session := taskio.NewSession(func(message nomad.ExecStreamingOutput) error {
		writing.Lock()
		defer writing.Unlock()
		return conn.WriteJSON(message)
	})
	go func() {
		defer cancel()
		_ = c.recoverPanic(c.r, func() error {
			return session.Receive(func() (message nomad.ExecStreamingInput, err error) {
				err = conn.ReadJSON(&message)
				return message, err
			})
		})
	}()
	closing := websocket.FormatCloseMessage(websocket.CloseNormalClosure, "")
	if err := session.Run(args, tty, func(command driver.Command) (int, error) { return c.node.Exec(ctx, task.Task, command) }); err != nil {
		closing = websocket.FormatCloseMessage(websocket.CloseInternalServerErr, err.Error())
	}
	_ = conn.WriteControl(websocket.CloseMessage, closing, time.Time{})

	// Closing with input unread would reset the connection, and the client could lose the end.
	_ = wait.Sleep(ctx, closeTimeout)
	cancel()
	return nil
}
