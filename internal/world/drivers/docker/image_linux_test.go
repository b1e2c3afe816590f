package docker

import (
	"errors"
	"fmt"
	"net/http"
	"path"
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
	reg := &fakeRegistry{proceed: make(chan struct{})}
	images := testenv.StartRegistry(r.T, r.probe, func(w http.ResponseWriter, req *http.Request) bool {
		switch {
		case !testenv.RequireLogin(w, req, "me", "pw"):
			return false
		case reg.broken.Load():
			http.Error(w, "", http.StatusServiceUnavailable)
			return false
		case path.Base(req.URL.Path) == "1":
			reg.pulls.Add(1)
			<-reg.proceed
		}
		return true
	})
	images.Push("app:1", "1")
	images.Push("app:latest", "1")
	reg.host = images.Host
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
