package docker

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"runtime"
	"strings"
	"sync/atomic"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/test/testenv"
)

// fakeRegistry serves the probe as app:1 and app:latest, to the user me with the password pw.
type fakeRegistry struct {
	host    string
	pulls   atomic.Int32
	broken  atomic.Bool
	proceed chan struct{}
}

func startRegistry(r *fixture) *fakeRegistry {
	var layer, zipped bytes.Buffer
	program := read(r.probe)
	archive := tar.NewWriter(&layer)
	r.must(archive.WriteHeader(&tar.Header{Name: "pulled", Mode: 0o755, Size: int64(len(program))}))
	fmt.Fprint(archive, program)
	r.must(archive.Close())
	w, _ := gzip.NewWriterLevel(&zipped, gzip.NoCompression)
	fmt.Fprint(w, layer.String())
	r.must(w.Close())
	digest := func(content string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(content))) }
	config := fmt.Sprintf(`{"architecture":%q,"os":"linux","config":{"Entrypoint":["/pulled"]},"rootfs":{"type":"layers","diff_ids":[%q]}}`,
		runtime.GOARCH, digest(layer.String()))
	const manifestType = "application/vnd.docker.distribution.manifest.v2+json"
	manifest := fmt.Sprintf(`{"schemaVersion":2,"mediaType":%q,
		"config":{"mediaType":"application/vnd.docker.container.image.v1+json","size":%d,"digest":%q},
		"layers":[{"mediaType":"application/vnd.docker.image.rootfs.diff.tar.gzip","size":%d,"digest":%q}]}`,
		manifestType, len(config), digest(config), zipped.Len(), digest(zipped.String()))
	contents := map[string]string{
		"v2": "{}", "1": manifest, "latest": manifest, digest(manifest): manifest, digest(config): config, digest(zipped.String()): zipped.String(),
	}

	reg := &fakeRegistry{proceed: make(chan struct{})}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		name := path.Base(req.URL.Path)
		content, found := contents[name]
		w.Header().Set("Docker-Distribution-Api-Version", "registry/2.0")
		switch user, password, _ := req.BasicAuth(); {
		case user != "me" || password != "pw":
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			http.Error(w, `{"errors":[{"code":"UNAUTHORIZED","message":"log in"}]}`, http.StatusUnauthorized)
		case reg.broken.Load():
			http.Error(w, "", http.StatusServiceUnavailable)
		case !found:
			http.Error(w, `{"errors":[{"code":"MANIFEST_UNKNOWN","message":"manifest unknown"}]}`, http.StatusNotFound)
		default:
			if name == "1" {
				reg.pulls.Add(1)
				<-reg.proceed
			}
			w.Header().Set("Content-Type", manifestType)
			w.Header().Set("Content-Length", fmt.Sprint(len(content)))
			w.Header().Set("Docker-Content-Digest", digest(content))
			fmt.Fprint(w, content)
		}
	}))
	r.Cleanup(server.Close)
	reg.host = server.Listener.Addr().String()
	return reg
}

func testPulls(r *fixture) {
	reg := startRegistry(r)
	var news atomic.Value
	task := func(name, image, password string) *driver.Task {
		task := r.task(name, fmt.Sprintf(`"image": "%s/%s", "auth": [{"username": "me", "password": %q}]`, reg.host, image, password), "say=pulled")
		task.Progress = func(text string) { news.Store(text) }
		return task
	}
	fails := func(task *driver.Task, want error) {
		r.Helper()
		foreseen := r.CheckStart(r.Context(), task)
		if _, err := r.Start(r.Context(), task); !errors.Is(err, want) || !errors.Is(foreseen, want) || driver.IsNodeTrouble(err) {
			r.Errorf("%s: got %v after a check said %v, want %v", task.ID, err, foreseen, want)
		}
	}

	tasks, started := []*driver.Task{task("a", "app:1", "pw"), task("b", "app:1", "pw")}, make(chan error)
	for _, task := range tasks {
		go func() { _, err := r.Start(r.Context(), task); started <- err }()
	}
	testenv.Eventually(r.T, "both tasks to wait for one pull", func() bool {
		r.pullMu.Lock()
		defer r.pullMu.Unlock()
		for _, pull := range r.pulls {
			return len(pull.waiting) == 2
		}
		return false
	})
	close(reg.proceed)
	r.must(errors.Join(<-started, <-started))
	r.equal(reg.pulls.Load(), int32(1))
	r.equal(news.Load(), "Downloading image "+reg.host+"/app:1")

	fails(task("unknown", "app:2", "pw"), driver.ErrFatal)
	fails(task("denied", "app:latest", "wrong"), driver.ErrFatal)
	tasks = append(tasks, task("latest", "app", "pw"), task("stale", "app", "pw"))
	r.start(tasks[2])
	reg.broken.Store(true)
	fails(task("outage", "app:2", "pw"), driver.ErrTemporary)
	r.must(r.CheckStart(r.Context(), tasks[3]))
	fails(r.task("forced", fmt.Sprintf(`"image": "%s/app:1", "force_pull": true, "auth": [{"username": "me", "password": "pw"}]`, reg.host)), driver.ErrTemporary)
	unmountable := r.task("unmountable", `"mount": [{"type": "bind", "source": "local/missing", "target": "/m"}]`)
	fails(unmountable, driver.ErrFatal)
	r.must(r.Remove(r.Context(), unmountable.ID))
	r.start(tasks[3])
	r.equal(strings.HasPrefix(news.Load().(string), "Using the copy"), true)
	for _, task := range tasks {
		_, out := r.finish(task)
		r.equal(out, "pulled\n")
	}
}
