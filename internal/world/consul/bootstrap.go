package consul

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const (
	bootstrapFile = "envoy_bootstrap.json"
	// maxSocketPath is the longest path that fits a unix socket's address.
	maxSocketPath = 103
)

func (w *World) bootstrap(ctx context.Context, e effect.Bootstrap) effect.Fault {
	name := cmp.Or(w.client.settings.Binary, "consul")
	binary, err := exec.LookPath(name)
	if err != nil {
		return w.client.fault(effect.Fatal, "Envoy's bootstrap needs the consul program; install it, or set consul.binary: %v", err)
	}
	dir := allocdir.Dir(w.config.AllocDir).Task(e.Task)
	owner, err := dir.Owner()
	if err != nil {
		return w.client.fault(faultKind(err), "find the directory for Envoy's bootstrap: %v", err)
	}
	grpc, obstacle, fault := w.client.grpcAddress(ctx)
	if !fault.OK() {
		return fault
	}
	if obstacle != "" {
		return w.client.fault(effect.Fatal, "Envoy cannot use Consul's gRPC address %s: %s", grpc, obstacle)
	}
	switch isolated := e.Traits.Isolated || owner.Foreign; {
	case e.Bridge:
		grpc.network, grpc.target = "unix", w.socketPath(e.Task.Alloc, isolated)
	case isolated && grpc.network == "unix":
		return w.client.fault(effect.Fatal, "an isolated proxy on the host's network cannot see Consul's gRPC socket %s; "+
			"give the group a bridge network, or Consul a TCP port for gRPC", grpc.target)
	}

	if err := w.commands.Acquire(ctx, 1); err != nil {
		return w.client.fault(effect.Failed, "Envoy's bootstrap was cancelled")
	}
	defer w.commands.Release(1)
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(e.Timeout, w.client.settings.Timeout))
	defer cancel()
	args, fault := w.bootstrapArgs(ctx, binary, e, grpc)
	if !fault.OK() {
		return fault
	}
	out, fault := w.run(ctx, binary, w.bootstrapEnv(e.Task, grpc), args...)
	if !fault.OK() {
		return fault
	}
	if !json.Valid(out.stdout) {
		return w.client.fault(effect.Failed, "%s connect envoy printed a bootstrap that is not JSON", binary)
	}
	if err := dir.WriteSecret(bootstrapFile, out.stdout); err != nil {
		return w.client.fault(faultKind(err), "write secrets/%s: %v", bootstrapFile, err)
	}
	return effect.Fault{}
}

// socketPath is the allocation's gRPC socket as a task sees it. It is absolute
// where it can be, so that the task's work_dir does not matter.
func (w *World) socketPath(alloc messages.AllocID, isolated bool) string {
	inShared := filepath.Join("tmp", string(effect.GRPCSocket))
	onHost := filepath.Join(allocdir.Dir(w.config.AllocDir).Alloc(alloc).SharedPath(), inShared)
	switch {
	case isolated:
		return "/alloc/" + inShared
	case len(onHost) <= maxSocketPath:
		return onHost
	default:
		return "../alloc/" + inShared
	}
}

func (w *World) bootstrapArgs(ctx context.Context, binary string, e effect.Bootstrap, grpc address) ([]string, effect.Fault) {
	args := []string{"connect", "envoy", "-bootstrap", "-proxy-id", e.ProxyID, "-grpc-addr", grpc.String(), "-admin-bind", e.Admin}
	if e.Ready != "" {
		args = append(args, "-address", e.Ready)
	}
	if e.Role == messages.SidecarRole {
		return args, effect.Fault{} // every version has these flags
	}
	kind := strings.TrimPrefix(string(e.Role), "connect-")
	help, fault := w.run(ctx, binary, nil, "connect", "envoy", "-help")
	switch {
	case !fault.OK():
		return nil, fault
	case strings.Contains(string(help.stdout)+string(help.stderr), "  -gateway"):
		return append(args, "-gateway", kind), fault
	case e.Role == messages.MeshRole:
		return append(args, "-mesh-gateway"), fault
	}
	out, _ := w.run(ctx, binary, nil, "version")
	version, _, _ := strings.Cut(string(out.stdout), "\n")
	return nil, w.client.fault(effect.Fatal, "the bootstrap of a gateway of kind %s needs the consul program 1.8.0 or later, and %s is %s",
		kind, binary, cmp.Or(version, "older"))
}

// bootstrapEnv is the whole environment of the command. The only token in it is
// the task's own, because the command copies it into the bootstrap.
func (w *World) bootstrapEnv(task messages.TaskRef, grpc address) []string {
	s := w.client.settings
	env := w.client.Env()
	token, _ := w.config.Tokens.Consul.Get(task)
	env["CONSUL_HTTP_TOKEN"] = token.Secret
	env["CONSUL_GRPC_ADDR"] = ""
	if s.Username != "" {
		env["CONSUL_HTTP_AUTH"] = s.Username + ":" + s.Password
	}
	if s.TLS.Enabled {
		env["CONSUL_CLIENT_CERT"], env["CONSUL_CLIENT_KEY"] = s.TLS.CertFile, s.TLS.KeyFile
	}
	if w.client.address.network == "tcp" {
		// Before 1.14, this variable decides on TLS for gRPC, and the scheme for HTTP.
		env["CONSUL_HTTP_ADDR"] = w.client.BaseURL()
		env["CONSUL_HTTP_SSL"] = strconv.FormatBool(grpc.scheme == "https" && (s.TLS.Enabled || grpc.network == "unix"))
	}
	if grpc.scheme == "https" {
		// From 1.14 gRPC has its own CA, and naming one turns TLS on.
		env["CONSUL_CACERT"] = s.TLS.CAFile
		if env["CONSUL_GRPC_CACERT"] = cmp.Or(s.TLS.GRPCCAFile, s.TLS.CAFile); env["CONSUL_GRPC_CACERT"] == "" {
			env["CONSUL_GRPC_CAPATH"] = s.TLS.CAPath
		}
	}
	var list []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if env[name] != "" {
			list = append(list, name+"="+env[name])
		}
	}
	return list
}

type output struct{ stdout, stderr []byte }

// run runs the consul program to its end, or kills it and its children with ctx.
func (w *World) run(ctx context.Context, binary string, env []string, args ...string) (output, effect.Fault) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Env = append([]string{"PATH=/usr/local/bin:/usr/bin:/bin"}, env...) // for a wrapper script
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	err := cmd.Run()
	out := output{stdout.Bytes(), stderr.Bytes()}
	if err == nil {
		return out, effect.Fault{}
	}
	outcome := "failed with " + err.Error()
	switch {
	case ctx.Err() != nil:
		outcome = "did not finish in time"
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.ENOEXEC):
		return out, w.client.fault(effect.Fatal, "the consul program cannot run: %v", err)
	}
	if reason := w.client.quote(stderr.String()); reason != "" {
		outcome += ": " + reason
	}
	return out, w.client.fault(faultKind(err), "consul connect envoy %s", outcome)
}

// faultKind tells a problem of the node, such as a full disk, from a failure of the bootstrap.
func faultKind(err error) effect.FaultKind {
	if driver.IsNodeTrouble(err) {
		return effect.NodeTrouble
	}
	return effect.Failed
}
