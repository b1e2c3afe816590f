package docker

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/messages"
)

// standIn answers for an engine that cannot run here. It has every image, with a digest.
type standIn struct {
	info   string
	refuse func(containerSpec) string // why it does not create a container
	pulls  atomic.Int32
	stored []*messages.Job
}

const dockerInfo = `{"Plugins": {"Log": ["json-file", "local"]}}`

// start returns the error of a task's start.
func (s *standIn) start(t *testing.T, config string) error {
	dir, err := os.MkdirTemp("", "engine") // short enough for a socket
	testenv.Check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	listener, err := net.Listen("unix", dir+"/s")
	testenv.Check(t, err)
	var created atomic.Bool
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := strings.TrimPrefix(r.URL.Path, "/v1.44"); {
		case path == "/version":
			fmt.Fprint(w, `{"ApiVersion": "1.44"}`)
		case path == "/info":
			fmt.Fprint(w, s.info)
		case path == "/images/json":
			fmt.Fprint(w, `[]`)
		case path == "/images/create":
			s.pulls.Add(1)
		case strings.HasPrefix(path, "/images/"):
			fmt.Fprint(w, `{"Id": "sha256:1", "RepoDigests": ["app@sha256:1"]}`)
		case path == "/containers/create":
			var spec containerSpec
			if err := json.NewDecoder(r.Body).Decode(&spec); err != nil {
				http.Error(w, err.Error(), http.StatusBadRequest)
			} else if s.refuse != nil && s.refuse(spec) != "" {
				http.Error(w, s.refuse(spec), http.StatusBadRequest)
			}
			created.Store(true)
		case created.Load():
			fmt.Fprint(w, `{"State": {"Status": "running"}}`)
		default:
			http.NotFound(w, r)
		}
	})}
	go func() { _ = server.Serve(listener) }()
	defer server.Close()
	d, err := New(Config{Host: "unix://" + dir + "/s", StateDir: dir})
	testenv.Check(t, err)
	if s.stored != nil {
		testenv.Check(t, d.Inherit(t.Context(), slices.Values(s.stored)))
	}
	task := &driver.Task{Dir: dir + "/a/t", SharedDir: dir + "/a/alloc", Config: []byte("{" + config + "}"), Progress: func(string) {}}
	testenv.Check(t, os.MkdirAll(filepath.Join(task.Dir, "local"), 0o700))
	testenv.Check(t, os.Chmod(task.Dir, 0o710))
	_, err = d.Start(t.Context(), task)
	return err
}

func jobWith(config string) []*messages.Job {
	return []*messages.Job{{Groups: []messages.Group{{Tasks: []messages.Task{{Driver: "docker", Config: messages.JSON("{" + config + "}")}}}}}}
}

func TestADigestDoesNotMakeALocalImageOneToRefresh(t *testing.T) {
	const containerd, app = `{"DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]]}`, `"image": "app"`
	for name, c := range map[string]struct {
		engine *standIn
		config string
		pulls  int32
	}{
		"a new job":                     {&standIn{info: containerd}, app, 0},
		"force_pull":                    {&standIn{info: containerd}, app + `, "force_pull": true`, 1},
		"a stored job":                  {&standIn{info: containerd, stored: jobWith(app)}, app, 0},
		"a stored job, the older store": {&standIn{info: dockerInfo, stored: jobWith(app)}, app, 1},
	} {
		if err := c.engine.start(t, c.config); err != nil || c.engine.pulls.Load() != c.pulls {
			t.Errorf("%s: %d pulls, %v", name, c.engine.pulls.Load(), err)
		}
	}
}

func TestPodmanIsAskedForALogDriverThatItHas(t *testing.T) {
	podman := &standIn{info: `{"Plugins": {"Log": ["k8s-file", "none", "passthrough", "journald"]}}`, refuse: func(spec containerSpec) string {
		if !slices.Contains([]string{"journald", "k8s-file", "json-file", "none", "passthrough"}, spec.HostConfig.LogConfig.Type) {
			return "invalid log driver: invalid argument"
		}
		return ""
	}}
	testenv.Check(t, podman.start(t, `"image": "app:1"`))
}

func TestAMACAddressNamesItsNetworkAsEngine25Wants(t *testing.T) {
	engine := &standIn{info: dockerInfo, refuse: func(spec containerSpec) string {
		if spec.MacAddress == "" || spec.NetworkingConfig.EndpointsConfig[string(spec.HostConfig.NetworkMode)] == nil {
			return "HostConfig.NetworkMode must match the identity of a network"
		}
		return ""
	}}
	for _, mode := range []string{"", "default", "bridge", "own"} {
		if err := engine.start(t, `"image": "app:1", "mac_address": "02:00:00:00:00:07", "network_mode": "`+mode+`"`); err != nil {
			t.Errorf("network_mode %q: %v", mode, err)
		}
	}
}

func TestPluginsThatReachTheHostNeedConsent(t *testing.T) {
	logging := func(name, key, value string) string {
		return fmt.Sprintf(`"logging": {"type": %q, "config": {%q: %q}}`, name, key, value)
	}
	for members, key := range map[string]string{
		`"volume_driver": "nfs"`: "docker.allow_volume_drivers",
		`"mount": [{"target": "/v", "volume_options": {"driver_config": {"name": "a/b:1"}}}]`: "docker.allow_volume_drivers",
		logging("awslogs", "tag", "t"):                         "docker.allow_log_drivers",
		logging("", "path", "/srv/log"):                        "docker.allow_log_drivers",
		logging("syslog", "syslog-tls-key", "/srv/key"):        "docker.allow_log_drivers",
		logging("fluentd", "fluentd-address", "unix:///srv/s"): "docker.allow_log_drivers",
		`"network_mode": "ns:/srv/net"`:                        "docker.allow_host_namespaces",
		`"pid_mode": "ns:/srv/pid"`:                            "docker.allow_host_namespaces",

		`"volume_driver": "local"`:                               "",
		logging("journald", "tag", "t"):                          "",
		logging("syslog", "syslog-address", "unix:///dev/log"):   "",
		logging("gelf", "gelf-address", "udp://127.0.0.1:12201"): "",
	} {
		if err := startWeb(t, driverconfig.Consents{}, members, nil); (err == nil) != (key == "") || err != nil && !strings.Contains(err.Error(), key) {
			t.Errorf("%s: got %v, want the key %q", members, err, key)
		}
		given := driverconfig.Consents{Flags: map[string]bool{key: true}, Names: map[string][]string{key: {"*"}}}
		if err := startWeb(t, given, members, nil); err != nil {
			t.Errorf("%s, with consent: %v", members, err)
		}
	}
	const loki = `"image": "app:1", "logging": {"type": "loki"}`
	upgraded := &standIn{info: dockerInfo, stored: jobWith(loki)}
	testenv.Check(t, upgraded.start(t, loki))
	if upgraded.start(t, `"image": "app:1", "logging": {"type": "awslogs"}`) == nil {
		t.Error("a log driver that no stored job has needs no consent")
	}
}

func TestAnArchiveLosesAllItsNames(t *testing.T) {
	var archive, copied bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	w := tar.NewWriter(zipped)
	for _, file := range [][2]string{
		{"./manifest.json", `[{"Config": "1", "RepoTags": ["other:1"]}, {"Config": "2", "RepoTags": ["app:1", "other:2"]}]`},
		{"index.json", `{"schemaVersion": 2, "manifests": [{"digest": "1"}, {"digest": "2", "annotations": {"io.containerd.image.name": "docker.io/library/app:1"}}]}`},
		{"repositories", "other"}, {"link/manifest.json", "other"}, {"blobs/2", "layer"},
	} {
		testenv.Check(t, w.WriteHeader(&tar.Header{Name: file[0], Size: int64(len(file[1]))}))
		fmt.Fprint(w, file[1])
	}
	testenv.Check(t, w.Close())
	testenv.Check(t, zipped.Close())
	testenv.Check(t, copyUnnamed(&copied, bytes.NewReader(archive.Bytes()), "app:1"))
	var got string
	for r := tar.NewReader(&copied); ; {
		header, err := r.Next()
		if err != nil {
			break
		}
		content, _ := io.ReadAll(r)
		got += fmt.Sprintf("%s=%s ", header.Name, content)
	}
	if want := `blobs/2=layer manifest.json=[{"Config":"2"}] index.json={"schemaVersion":2,"manifests":[{"digest":"2"}]} `; got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
	if err := copyUnnamed(io.Discard, &archive, "app:2"); err == nil || !strings.Contains(err.Error(), "none of its 2 images is app:2") {
		t.Errorf("an image that it lacks: %v", err)
	}
}

func TestAnImagesRegistry(t *testing.T) {
	for image, want := range map[string]string{
		"app:1": hubHost, "team/app:1": hubHost, "docker.io/team/app": hubHost, "localhost/app": "localhost", "a.test:5000/b/c": "a.test:5000",
	} {
		if got := registryHost(image); got != want || forHost(map[string]bool{hubServer: true}, got) != (want == hubHost) {
			t.Errorf("%s: got %s, want %s and only its login", image, got, want)
		}
	}
}
