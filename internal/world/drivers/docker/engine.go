package docker

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/errtext"
	"github.com/troupe/troupe/internal/sys/sock"
)

const (
	// apiVersion is the minor version of the Engine API that the requests are written for.
	// An engine that does not support it gets the nearest version that it does.
	apiVersion = 44
	// callTimeout is long because a busy engine starts containers slowly.
	callTimeout = 2 * time.Minute
)

// engine is a client of the Engine API. A connection failure is a [driver.NodeTrouble].
//
// It uses Docker's own types and stream decoder, but not Docker's client. Linking
// github.com/moby/moby/client v0.6.3, which brings in OpenTelemetry's HTTP instrumentation,
// raised an idle agent's memory from 30.2 to 32.3 MiB (PSS, medians of five runs), even with no
// container. That is nearly all the room under the target in docs/performance.md.
type engine struct {
	socket  string
	client  *http.Client
	version atomic.Int32               // 0 until the engine has been asked
	facts   atomic.Pointer[engineInfo] // nil until then
}

func newEngine(socket string) *engine {
	return &engine{socket: socket, client: &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return sock.Dial(ctx, socket) },
		// Connections to a local socket are cheap, and without a pool the driver needs no Close.
		DisableKeepAlives:  true,
		DisableCompression: true,
	}}}
}

// apiError is an error response from the engine.
type apiError struct {
	status  int
	Message string
}

func (r apiError) Error() string { return "Docker: " + r.Message }

// Is matches an errno by its text. In an error from the OCI runtime only ENOSPC counts,
// since the task's own limits and mounts can cause the others.
func (r apiError) Is(target error) bool {
	return errtext.Error(r.Message).Is(target) && (errors.Is(target, syscall.ENOSPC) || !strings.Contains(r.Message, "OCI runtime"))
}

func hasStatus(err error, statuses ...int) bool {
	r, ok := errors.AsType[apiError](err)
	return ok && slices.Contains(statuses, r.status)
}

func readError(resp *http.Response) error {
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 8192)) // the status says enough if this fails
	r := apiError{status: resp.StatusCode}
	if json.Unmarshal(body, &r) != nil || r.Message == "" {
		r.Message = cmp.Or(strings.TrimSpace(string(body)), resp.Status)
	}
	if r.status == http.StatusServiceUnavailable {
		return driver.NodeTrouble(r)
	}
	return r
}

func (e *engine) unreachable(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	} else {
		e.version.Store(0) // it may come back upgraded
		e.facts.Store(nil)
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	return driver.NodeTrouble(fmt.Errorf("the Docker engine at %s is unreachable: %w", e.socket, err))
}

// absent reports whether there is no engine that this user can connect to.
func (e *engine) absent(ctx context.Context) bool {
	conn, err := sock.Dial(ctx, e.socket)
	if err == nil {
		conn.Close()
	}
	return err != nil && ctx.Err() == nil && !driver.IsNodeTrouble(err)
}

// open sends a request for the negotiated API version, and returns the body of a successful
// response. An io.Reader is sent as a tar archive, and any other in as JSON.
func (e *engine) open(ctx context.Context, method, path string, header http.Header, in any) (io.ReadCloser, error) {
	if path != "/version" {
		version, err := e.negotiate(ctx)
		if err != nil {
			return nil, err
		}
		path = fmt.Sprintf("/v1.%d%s", version, path)
	}
	body, isReader := in.(io.Reader)
	contentType := "application/x-tar"
	if !isReader && in != nil {
		text, err := json.Marshal(in)
		if err != nil {
			return nil, err
		}
		body, contentType = bytes.NewReader(text), "application/json"
	}
	req, err := http.NewRequestWithContext(ctx, method, "http://docker"+path, body)
	if err != nil {
		return nil, err
	}
	maps.Copy(req.Header, header)
	if body != nil {
		req.Header.Set("Content-Type", contentType)
	}
	resp, err := e.client.Do(req)
	if err != nil {
		return nil, e.unreachable(ctx, err)
	}
	if resp.StatusCode >= http.StatusBadRequest {
		defer resp.Body.Close()
		return nil, readError(resp)
	}
	return resp.Body, nil
}

func (e *engine) negotiate(ctx context.Context) (int32, error) {
	if version := e.version.Load(); version != 0 {
		return version, nil
	}
	var supported struct{ APIVersion, MinAPIVersion string }
	if err := e.call(ctx, http.MethodGet, "/version", nil, &supported); err != nil {
		return 0, err
	}
	var oldest, newest int32
	if _, err := fmt.Sscanf(supported.APIVersion+" "+cmp.Or(supported.MinAPIVersion, "1.0"), "1.%d 1.%d", &newest, &oldest); err != nil {
		return 0, driver.NodeTrouble(fmt.Errorf("what answers at %s is not a Docker engine: its API version is %q", e.socket, supported.APIVersion))
	}
	version := max(oldest, min(apiVersion, newest))
	e.version.Store(version)
	return version, nil
}

// engineInfo is the part of the answer to /info that the driver reads.
type engineInfo struct {
	DriverStatus [][2]string
	Plugins      struct{ Log []string }
}

func (e *engine) info(ctx context.Context) (*engineInfo, error) {
	info := e.facts.Load()
	if info == nil {
		info = new(engineInfo)
		if err := e.call(ctx, http.MethodGet, "/info", nil, info); err != nil {
			return nil, err
		}
		e.facts.Store(info)
	}
	return info, nil
}

// call makes a request, and decodes the response into out unless that is nil.
func (e *engine) call(ctx context.Context, method, path string, in, out any) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return e.callNoTimeout(ctx, method, path, in, out)
}

func (e *engine) callNoTimeout(ctx context.Context, method, path string, in, out any) error {
	body, err := e.open(ctx, method, path, nil, in)
	if err != nil {
		return err
	}
	defer body.Close()
	if out != nil {
		if err := json.NewDecoder(body).Decode(out); err != nil {
			return e.unreachable(ctx, err)
		}
	}
	return nil
}

// attach sends a request that upgrades its connection to the standard streams of a
// process. The connection is closed when ctx ends.
func (e *engine) attach(ctx context.Context, path string, in any) (io.ReadWriter, error) {
	body, err := e.open(ctx, http.MethodPost, path, http.Header{"Connection": {"Upgrade"}, "Upgrade": {"tcp"}}, in)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { body.Close() })
	streams, ok := body.(io.ReadWriter)
	if !ok {
		return nil, errors.New("the Docker engine did not upgrade the connection to a stream")
	}
	return streams, nil
}
