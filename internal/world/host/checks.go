package host

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/sys/subprocess"
	"github.com/troupe/troupe/internal/world/bridge"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const (
	// maxOutput is what Consul keeps of a check's output.
	maxOutput = 4 << 10
	// scriptLog, in the task's directory, ends with the output of the last change
	// script that failed. The output may hold secrets, so no event quotes it.
	scriptLog    = "change_script.log"
	maxScriptLog = 64 << 10
)

type checkOutput struct {
	alloc messages.AllocID
	text  string
}

// CheckOutput returns the output of a check's last run, redacted and cut to 4 KiB.
func (w *World) CheckOutput(id string) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.checks[id].text
}

// resolveArgs resolves the references that need the task's real environment.
func (w *World) resolveArgs(ctx context.Context, task messages.TaskRef, texts []string) ([]string, error) {
	if !strings.Contains(strings.Join(texts, ""), "${") {
		return texts, nil
	}
	lookup, err := w.Lookup(ctx, task)
	if driver.IsNodeTrouble(err) {
		return nil, err
	} else if err != nil {
		lookup = w.lookup(task)
	}
	return lookup.Texts(texts), nil
}

// script runs a command inside a run, for at most timeout.
func (w *World) script(ctx context.Context, run effect.RunRef, command string, args []string, timeout time.Duration) (code int, output string, err error) {
	out := subprocess.Buffer{First: 4 * maxOutput} // with room to redact a secret that straddles the cut
	ping := func(ctx context.Context) error {
		_, err := w.driverOf(run).Inspect(ctx, runID(run))
		return err
	}
	err = withCheckTimeout(ctx, timeout, ping, func(ctx context.Context, started func()) error {
		argv, err := w.resolveArgs(ctx, run.Task, append([]string{command}, args...))
		if err == nil {
			code, err = w.Exec(ctx, run, driver.Command{Args: argv, Stdout: &out, Stderr: &out, Started: started})
		}
		return err
	})
	switch {
	case err == nil || ctx.Err() != nil:
	case errors.Is(err, errTimedOut):
		err = fmt.Errorf("%s %w", command, err)
	case errors.Is(err, driver.ErrFatal) && !driver.IsNodeTrouble(err): // It is fatal for the script, but must not fail its task.
		err = errors.New(w.Redact(run.Task, err.Error()))
	default:
		err = withText(err, w.Redact(run.Task, err.Error()))
	}
	return code, out.String(), err
}

// withText wraps an error, and replaces its text.
func withText(err error, text string) error { return fmt.Errorf("%s%.0w", text, err) }

func (w *World) runScript(ctx context.Context, e effect.RunScript) error {
	code, output, err := w.script(ctx, e.Run, e.Script.Command, e.Script.Args, e.Script.Timeout)
	if err == nil && code != 0 {
		err = fmt.Errorf("%s exited with code %d", e.Script.Command, code)
	}
	if err == nil || output == "" || ctx.Err() != nil {
		return err
	}
	dir := w.dirs.Task(e.Run.Task)
	entry := fmt.Sprintf("--- %s %v\n%s\n", w.config.Now().UTC().Format(time.RFC3339), err, strings.TrimSuffix(output, "\n"))
	if logErr := w.logScript(dir, entry); logErr != nil {
		return withText(err, fmt.Sprintf("%v; its output could not be kept: %v", err, logErr))
	}
	return fmt.Errorf("%w; its output is in %s", err, filepath.Join(dir.Path(), scriptLog))
}

func (w *World) logScript(dir allocdir.Task, entry string) error {
	owner, err := dir.Owner()
	if err != nil {
		return err
	}
	w.scriptLogs.Lock()
	defer w.scriptLogs.Unlock()
	log, err := dir.ReadFile(scriptLog, maxScriptLog)
	if driver.IsNodeTrouble(err) { // After any other error, the log is replaced.
		return err
	}
	log = append(log, entry...)
	return dir.WriteFile(scriptLog, log[max(0, len(log)-maxScriptLog):], 0o600, owner)
}

func (w *World) runCheck(ctx context.Context, e effect.RunCheck) (status messages.CheckStatus, err error) {
	var output string
	if check := e.Probe.Check; check.Type == messages.ScriptCheck {
		var code int
		code, output, err = w.script(ctx, e.Run, check.Command, check.Args, check.Timeout)
		if errors.Is(err, driver.ErrNotFound) || errors.Is(err, driver.ErrTemporary) {
			return "", err
		}
		status = cmp.Or(map[int]messages.CheckStatus{0: messages.Passing, 1: messages.Warning}[code], messages.Critical)
	} else {
		err = withCheckTimeout(ctx, check.Timeout, nil, func(ctx context.Context, _ func()) (err error) {
			status, output, err = w.probe(ctx, e.Probe)
			return err
		})
		if lookup, ok := errors.AsType[*net.DNSError](err); ok && strings.Contains(lookup.Err, syscall.EMFILE.Error()) {
			err = driver.NodeTrouble(err) // The resolver keeps only the errno's text.
		} else if errors.Is(err, errTimedOut) {
			err = fmt.Errorf("the %s check of %s %w", check.Type, net.JoinHostPort(e.Probe.Address, strconv.Itoa(e.Probe.Port)), err)
		}
	}
	if ctx.Err() != nil || driver.IsNodeTrouble(err) {
		return "", cmp.Or(ctx.Err(), err)
	}
	if err != nil {
		status, output = messages.Critical, strings.TrimSpace(err.Error()+"\n"+output)
	}
	output = w.config.Tokens.RedactSecrets(e.Probe.Alloc, w.config.Secrets.Redact(output))
	w.mu.Lock()
	defer w.mu.Unlock()
	w.checks[e.Probe.ID] = checkOutput{e.Probe.Alloc, strings.ToValidUTF8(output[:min(len(output), maxOutput)], "")}
	return status, nil
}

func (w *World) probe(ctx context.Context, p messages.Probe) (status messages.CheckStatus, output string, err error) {
	address := net.JoinHostPort(p.Address, strconv.Itoa(p.Port))
	switch p.Check.Type {
	case messages.TCPCheck:
		conn, err := w.config.LinkLocal.DialContext(ctx, "tcp", address)
		if err != nil {
			return "", "", err
		}
		conn.Close()
		return messages.Passing, "TCP connect " + address + ": Success", nil
	case messages.HTTPCheck:
		return w.probeHTTP(ctx, p.Check, address, w.credentials(messages.TaskRef{Alloc: p.Alloc, Name: p.Check.Task}))
	default:
		return "", "", fmt.Errorf("only Consul can run a %s check", p.Check.Type)
	}
}

func (w *World) probeHTTP(ctx context.Context, check messages.Check, address string, reveal interp.Lookup) (status messages.CheckStatus, output string, err error) {
	url := cmp.Or(check.Protocol, "http") + "://" + address + "/" + strings.TrimPrefix(check.Path, "/")
	req, err := http.NewRequestWithContext(ctx, cmp.Or(check.Method, http.MethodGet), reveal.Text(url), strings.NewReader(reveal.Text(check.Body)))
	if err != nil {
		return "", "", err
	}
	for name, values := range check.Header {
		req.Header[http.CanonicalHeaderKey(name)] = reveal.Texts(values)
	}
	req.Host = req.Header.Get("Host")
	code, body, err := roundTrip(req, &http.Transport{
		DialContext:     w.config.LinkLocal.DialContext,
		TLSClientConfig: &tls.Config{ServerName: check.TLSServerName, InsecureSkipVerify: check.TLSSkipVerify},
	})
	if err != nil {
		return "", "", err
	}
	if status = messages.Passing; code >= 400 {
		status = messages.Critical
	}
	return status, fmt.Sprintf("HTTP %s %s: %d %s\n%s", req.Method, url, code, http.StatusText(code), body), nil
}

// roundTrip uses no proxy and follows no redirect, so it reaches only the address given.
func roundTrip(req *http.Request, transport *http.Transport) (code int, body string, err error) {
	transport.DisableKeepAlives = true
	res, err := transport.RoundTrip(req)
	if err != nil {
		return 0, "", fmt.Errorf("HTTP %s %s: %w", req.Method, req.URL.Host, err)
	}
	defer res.Body.Close()
	start, _ := io.ReadAll(io.LimitReader(res.Body, 4*maxOutput)) // The status decides.
	return res.StatusCode, string(start), nil
}

func (w *World) probeEnvoy(ctx context.Context, e effect.ProbeEnvoy) error {
	err := withCheckTimeout(ctx, e.Timeout, nil, func(ctx context.Context, _ func()) error { return w.askEnvoy(ctx, e) })
	if errors.Is(err, errTimedOut) {
		return driver.Temporary(fmt.Errorf("the proxy at %s %w", e.Admin, err))
	}
	return err
}

func (w *World) askEnvoy(ctx context.Context, e effect.ProbeEnvoy) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+e.Admin+"/ready", nil)
	if err != nil {
		return err
	}
	transport := &http.Transport{}
	if netns := w.netns(e.Alloc); netns != "" {
		transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			return bridge.Dial(ctx, netns, network, address)
		}
	}
	// Any task could be listening there, so errors never quote the response.
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	code, _, err := roundTrip(req.WithContext(httptrace.WithClientTrace(ctx, trace)), transport)
	switch {
	case err != nil && connected.Load():
		return withText(err, "the proxy at "+e.Admin+" gave no HTTP answer")
	case err == nil && code != http.StatusOK:
		return fmt.Errorf("the proxy is not ready: status %d", code)
	}
	return err
}
