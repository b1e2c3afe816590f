package docker

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
)

// fresh returns the fixture with a new node.
func (r *fixture) fresh() *fixture {
	return r.with(func(c *Config) { c.StateDir = r.TempDir() })
}

func storedJob(namespace string, configs ...string) *messages.Job {
	job := &messages.Job{Key: messages.JobKey{Namespace: namespace, ID: "db"}, Groups: []messages.Group{{Name: "g"}}}
	for _, config := range configs {
		job.Groups[0].Tasks = append(job.Groups[0].Tasks, messages.Task{Driver: "docker", Config: messages.JSON("{" + config + "}")})
	}
	return job
}

func testOpenedVolumes(r *fixture) {
	create := func(names ...string) {
		for _, name := range names {
			r.docker.Call(http.MethodPost, "/volumes/create", fmt.Sprintf(`{"Name": %q}`, name))
		}
	}
	create("old", "db-0", "web-0", "shared-1")
	r = r.fresh()
	r.must(r.Inherit(r.Context(), slices.Values([]*messages.Job{storedJob("a", volumeMount("old"), volumeMount("${NOMAD_JOB_ID}-${NOMAD_ALLOC_INDEX}"))})))
	create("db-1")
	r = r.with(func(c *Config) { c.Consents.Names = map[string][]string{allowVolumes: {"shared-*"}} })
	r.must(r.Inherit(r.Context(), slices.Values([]*messages.Job{storedJob("b", volumeMount("old"))}))) // submitted since the upgrade
	for use, allowed := range map[[2]string]bool{
		{"a", "old"}: true, {"a", "db-0"}: true, {"b", "shared-1"}: true, {"b", "old"}: false, {"a", "web-0"}: false, {"a", "db-1"}: false,
	} {
		if got := r.outcome(use[0], volumeMount(use[1])); allowed != (got == "") || !allowed && !strings.Contains(got, allowVolumes) {
			r.Errorf("%v: got %q", use, got)
		}
	}
}

func imageKey(name string) string { return fmt.Sprintf(`"image": %q`, name) }

func (r *fixture) hasImage(name string) bool {
	_, err := r.inspectImage(r.Context(), name)
	return err == nil
}

// unusedImages asks with a list that is never the present one, and so does not wait.
func (r *fixture) unusedImages() []driver.Image {
	images, err := r.WatchImages(r.Context(), []driver.Image{{}})
	r.must(err)
	return images
}

func testImageRemoval(r *fixture) {
	r = r.fresh()
	reg := testenv.StartRegistry(r.T, r.probe, nil)
	plain, operators, tagged, latest := reg.Push("plain:1", "1"), reg.Push("operators:latest", "2"), reg.Push("tagged:1", "3"), reg.Push("app:latest", "4")
	r.docker.Call(http.MethodPost, "/images/create?fromImage="+operators, "")
	reg.Push("operators:latest", "newer")
	r.equal(r.outcome("a", imageKey(operators), "say=$VERSION"), "2\n")
	reg.Push("operators:latest", "2")
	r.equal(r.outcome("a", imageKey(operators)+`, "force_pull": true`), "")

	task := r.task("user", imageKey(plain))
	r.start(task)
	r.equal(len(r.unusedImages()), 0)
	ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
	defer cancel()
	watched := make(chan []driver.Image, 1)
	go func() { images, _ := r.WatchImages(ctx, nil); watched <- images }()
	r.finish(task)
	first := <-watched
	if len(first) != 1 {
		r.Fatalf("once its container is gone, these are unused: %v", first)
	}
	r.equal(r.outcome("a", imageKey(plain)), "")
	r.must(r.RemoveImage(r.Context(), first[0]))
	r.equal(r.hasImage(plain), true) // It has been used since.
	r.docker.Call(http.MethodPost, "/containers/create?name=foreign", "{"+imageKey(plain)+"}")
	r.equal(errors.Is(r.RemoveImage(r.Context(), r.unusedImages()[0]), driver.ErrTemporary), true)
	r.docker.Call(http.MethodDelete, "/containers/foreign", "")

	r.equal(r.outcome("a", imageKey(tagged))+r.outcome("a", imageKey(latest), "say=$VERSION"), "4\n")
	r.docker.Call(http.MethodPost, "/images/"+tagged+"/tag?repo=mine&tag=1", "")
	replaced, err := r.inspectImage(r.Context(), latest)
	r.must(err)
	reg.Push("app:latest", "5")
	r.equal(r.outcome("a", imageKey(latest), "say=$VERSION"), "5\n")

	unused := r.unusedImages()
	r = r.restarted()
	r.equal(fmt.Sprint(r.unusedImages()), fmt.Sprint(unused))
	r.docker.Call(http.MethodDelete, "/images/"+plain, "") // One that has gone already is no error.
	for _, image := range unused {
		r.must(r.RemoveImage(r.Context(), image))
	}
	for name, kept := range map[string]bool{tagged: false, latest: false, replaced.ID: false, "mine:1": true, operators: true, "probe:1": true} {
		if r.hasImage(name) != kept {
			r.Errorf("%s: want kept = %t", name, kept)
		}
	}
	r.equal(len(r.unusedImages()), 0)
}

func privateRegistry(r *fixture) *testenv.Registry {
	return testenv.StartRegistry(r.T, r.probe, func(w http.ResponseWriter, req *http.Request) bool {
		return strings.HasPrefix(req.URL.Path, "/v2/public/") || testenv.RequireLogin(w, req, "me", "right-password")
	})
}

func testNodeLogins(r *fixture) {
	reg, dir := privateRegistry(r), r.TempDir()
	image := reg.Push("app:1", "logins")
	r.must(os.Setenv("PATH", dir+":"+os.Getenv("PATH"))) // The test has a process of its own.
	for name, script := range map[string]string{
		"good":   `[ "$1 $(cat)" = "get ` + reg.Host + `" ] && echo '{"Username": "me", "Secret": "right-password"}'`,
		"empty":  "echo credentials not found in native keychain; exit 1",
		"broken": "echo right-password; echo right-password >&2; exit 3",
	} {
		r.must(testenv.WriteProgram(filepath.Join(dir, "docker-credential-"+name), []byte("#!/bin/sh\n"+script+"\n")))
	}
	auths := func(key, password string) string {
		return fmt.Sprintf(`"auths": {%q: {"auth": %q}}`, key, base64.StdEncoding.EncodeToString([]byte("me:"+password)))
	}
	pull := func(r *fixture, config string) (said string) {
		task := r.task(fmt.Sprint("t", taskCount.Add(1)), imageKey(image)+`, "force_pull": true`+config)
		task.Progress = func(text string) { said += text + "; " }
		return fmt.Sprint("error: ", r.CheckStart(r.Context(), task), "; ", said)
	}
	r.contains(pull(r, ""), "no basic auth", "docker.auth_config")
	r = r.with(func(c *Config) { c.StateDir, c.AuthConfig = dir, dir+"/config.json" })
	r.contains(pull(r, ""), "docker.auth_config", "no such file")
	const pulled, soft = "error: <nil>", `, "auth_soft_fail": true`
	for _, c := range [][3]string{
		{auths(reg.Host, "right-password"), "", pulled},
		{auths("https://"+reg.Host+"/v2/", "right-password"), "", pulled},
		{auths("other.test", "right-password"), "", "no basic auth"},
		{auths(reg.Host, "wrong-password"), "", "not with <redacted>"},
		{auths(reg.Host, "wrong-password"), soft, "no basic auth"},
		{auths(reg.Host, "wrong-password"), `, "auth": {"username": "me", "password": "right-password"}`, pulled},
		{`"credsStore": "good", "auths": {"` + reg.Host + `": {}}`, "", pulled},
		{`"credsStore": "broken", "credHelpers": {"` + reg.Host + `": "good"}`, "", pulled},
		{`"credsStore": "empty"`, "", "no basic auth"},
		{`"credsStore": "broken"`, "", "error: pull " + image + ": the credential helper docker-credential-broken failed"},
		{`"credsStore": "missing"`, soft, "Pulling without a login"},
		{`"auths": right-password`, "", "is not in the format"},
	} {
		r.must(os.WriteFile(r.config.AuthConfig, []byte("{"+c[0]+"}"), 0o600))
		if got := pull(r, c[1]); !strings.Contains(got, c[2]) || strings.Contains(got, "-password") {
			r.Errorf("with %s%s: got %q, want %q and no password", c[0], c[1], got, c[2])
		}
	}
	image = reg.Push("public:1", "public")
	r.contains(pull(r, ""), "is not in the format")
	r.contains(pull(r, soft), "Pulling without a login")
}

func testPrivateImages(r *fixture) {
	r = r.fresh()
	image, login := privateRegistry(r).Push("app:1", "private"), `, "auth": {"username": "me", "password": "right-password"}`
	r.equal(r.outcome("a", imageKey(image)+login), "")
	r = r.restarted()
	r.contains(r.outcome("b", imageKey(image)), "fatal true", "no basic auth")
	r.equal(r.outcome("a", imageKey(image))+r.outcome("b", imageKey(image)+login), "")
}
