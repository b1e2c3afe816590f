package client

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/gorilla/websocket"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/wait"
)

// Exec runs a command inside a task, and returns its exit code. The end of ctx kills it.
func (c *Client) Exec(ctx context.Context, task troupe.TaskRef, command driver.Command) (int, error) {
	args, _ := json.Marshal(command.Args)
	return c.session(ctx, "/v1/client/allocation/"+string(task.Alloc)+"/exec", url.Values{"task": {task.Name}, "command": {string(args)}}, command)
}

// RunAction is Exec for a command that the job has named. It does not use command.Args.
func (c *Client) RunAction(ctx context.Context, job troupe.JobKey, task troupe.TaskRef, name string, command driver.Command) (int, error) {
	query := url.Values{"namespace": {job.Namespace}, "allocID": {string(task.Alloc)}, "task": {task.Name}, "action": {name}}
	return c.session(ctx, JobPath(job, "/action"), query, command)
}

func (c *Client) session(ctx context.Context, path string, query url.Values, command driver.Command) (int, error) {
	query.Set("tty", strconv.FormatBool(command.TTY))
	dialer := websocket.Dialer{
		NetDialContext: c.transport.DialContext, TLSClientConfig: c.transport.TLSClientConfig,
		HandshakeTimeout: c.probeTimeout, // the agent answers before it starts the command
	}
	address := "ws" + strings.TrimPrefix(c.base, "http") + path + "?" + query.Encode()
	conn, response, err := dialer.DialContext(ctx, address, c.header)
	if errors.Is(err, websocket.ErrBadHandshake) {
		return 0, c.responseError(response)
	} else if err != nil {
		return 0, c.unreachable(ctx, err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Close() })

	input := &input{conn: conn}
	go input.resize(ctx, command.Resize)
	go input.copy(command.Stdin)
	for {
		var message nomad.ExecStreamingOutput
		err := conn.ReadJSON(&message)
		if closed, ok := errors.AsType[*websocket.CloseError](err); ok && closed.Code == websocket.CloseInternalServerErr {
			return 0, errors.New(closed.Text)
		}
		switch {
		case err != nil:
			err = c.cutShort(ctx, c.unreachable(ctx, err))
		case message.Stdout != nil:
			_, err = command.Stdout.Write(message.Stdout.Data)
		case message.Stderr != nil:
			_, err = command.Stderr.Write(message.Stderr.Data)
		case message.Exited && message.Result != nil:
			return message.Result.ExitCode, nil
		}
		if err != nil {
			return 0, err
		}
	}
}

// input is the sending half of an exec. Its failures show in the receiving one.
type input struct {
	mu   sync.Mutex
	conn *websocket.Conn
}

func (in *input) send(message nomad.ExecStreamingInput) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.conn.WriteJSON(message)
}

func (in *input) Write(data []byte) (int, error) {
	const chunkSize = 32 << 10 // well below the agent's limit for a message
	for chunk := range slices.Chunk(data, chunkSize) {
		if err := in.send(nomad.ExecStreamingInput{Stdin: &nomad.ExecStreamingIOOperation{Data: chunk}}); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

func (in *input) copy(stdin io.Reader) {
	if stdin != nil {
		_, _ = io.Copy(in, stdin)
	}
	_ = in.send(nomad.ExecStreamingInput{Stdin: &nomad.ExecStreamingIOOperation{Close: true}})
}

func (in *input) resize(ctx context.Context, sizes <-chan driver.Size) {
	for size := range wait.Until(ctx.Done(), sizes) {
		_ = in.send(nomad.ExecStreamingInput{TTYSize: &nomad.TerminalSize{Height: int(size.Rows), Width: int(size.Columns)}})
	}
}
