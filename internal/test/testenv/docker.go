package testenv

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/sys/subprocess"
)

// Docker is a real Docker engine with no images.
type Docker struct {
	// Socket is the path of the API's socket, and Host is that as a URL, as in DOCKER_HOST.
	Socket, Host string

	t       testing.TB
	client  *http.Client
	command []string
	engine  *subprocess.Process
}

// StartDocker runs an engine with a socket and state of its own, and with its
// usual bridge and firewall rules. The test must be inside [InNetns]. Any flags
// go to dockerd.
func StartDocker(t testing.TB, flags ...string) *Docker {
	t.Helper()
	binary := Binary(t, "dockerd")
	requireNetns(t, "this changes the machine's mounts and firewall")
	// The engine and containerd use fixed paths below /run whatever they are
	// told. Covering it also keeps them away from the machine's own engine.
	Check(t, exec.Command("mount", "-n", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run").Run())
	t.Cleanup(func() { Check(t, exec.Command("umount", "-n", "--lazy", "/run").Run()) })
	dir, err := os.MkdirTemp("/run", "docker") // Short enough for socket paths.
	Check(t, err)
	config := filepath.Join(dir, "daemon.json")
	settings := []byte("{}")
	// This version would write a key to /etc/docker. Later ones refuse the setting.
	if version, _ := exec.Command(binary, "--version").Output(); bytes.Contains(version, []byte("version 20.")) {
		settings = fmt.Appendf(nil, `{"deprecated-key-path": %q}`, filepath.Join(dir, "key.json"))
	}
	Check(t, os.WriteFile(config, settings, 0o600))

	d := &Docker{t: t, Socket: filepath.Join(dir, "docker.sock")}
	d.Host = "unix://" + d.Socket
	d.client = &http.Client{Timeout: Timeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", d.Socket)
		},
	}}
	d.command = []string{
		binary, "--host", d.Host, "--config-file", config, "--log-level", "warn", "--shutdown-timeout", "1",
		"--data-root", filepath.Join(dir, "data"), "--exec-root", filepath.Join(dir, "exec"),
		"--pidfile", filepath.Join(dir, "pid"),
	}
	d.Start(flags...)
	return d
}

// Stop shuts the engine down, as its service manager would.
func (d *Docker) Stop() { d.engine.Stop(Timeout) }

// Start runs a stopped engine again, with its state and these flags.
func (d *Docker) Start(flags ...string) {
	d.t.Helper()
	engine := serve(d.t, exec.Command(d.command[0], slices.Concat(d.command[1:], flags)...), Timeout, func(ctx context.Context) error {
		_, err := d.request(ctx, http.MethodGet, "/_ping", nil)
		return err
	})
	d.engine = engine
	d.t.Cleanup(func() {
		if engine.Running() {
			d.removeContainers()
		}
	})
}

// ImportImage makes the image ref (name:tag). The keys of files are paths in
// the image, and the values are files of this machine, such as the programs
// that [BuildStatic] makes. Changes are Dockerfile lines, such as
// `ENTRYPOINT ["/app"]`.
func (d *Docker) ImportImage(ref string, files map[string]string, changes ...string) {
	d.t.Helper()
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	Check(d.t, w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "tmp/", Mode: 0o1777}))
	for _, name := range slices.Sorted(maps.Keys(files)) {
		content, err := os.ReadFile(files[name])
		Check(d.t, err)
		Check(d.t, w.WriteHeader(&tar.Header{Name: strings.TrimPrefix(name, "/"), Mode: 0o755, Size: int64(len(content))}))
		_, err = w.Write(content)
		Check(d.t, err)
	}
	Check(d.t, w.Close())
	query := url.Values{"fromSrc": {"-"}, "repo": {ref}, "changes": changes}
	// A failure after the first byte of progress still has status 200.
	if out := d.Call(http.MethodPost, "/images/create?"+query.Encode(), archive.String()); bytes.Contains(out, []byte(`"error"`)) {
		d.t.Fatalf("import %s: %s", ref, out)
	}
}

// Call makes a request of the Engine API, which must succeed, and returns the answer.
func (d *Docker) Call(method, path, body string) []byte {
	d.t.Helper()
	out, err := d.request(context.Background(), method, path, strings.NewReader(body))
	Check(d.t, err)
	return out
}

func (d *Docker) request(ctx context.Context, method, path string, body io.Reader) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://docker"+path, body)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := d.client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	out, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode >= http.StatusBadRequest {
		err = fmt.Errorf("docker: %s %s: %s: %s", method, path, resp.Status, out)
	}
	return out, err
}

// removeContainers saves the engine's shutdown from waiting for each container's stop timeout.
func (d *Docker) removeContainers() {
	var containers []struct{ ID string }
	Check(d.t, json.Unmarshal(d.Call(http.MethodGet, "/containers/json", ""), &containers))
	for _, c := range containers {
		// It may be going away already.
		_, _ = d.request(context.Background(), http.MethodDelete, "/containers/"+c.ID+"?force=true", nil)
	}
}
