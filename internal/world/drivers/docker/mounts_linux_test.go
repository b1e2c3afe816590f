package docker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
)

// front listens at socket for the engine at behind, and shows each request to before.
func front(t *testing.T, socket, behind string, before func(*http.Request)) {
	listener, err := net.Listen("unix", socket)
	testenv.Check(t, err)
	engine := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "docker"})
	engine.FlushInterval = -1
	engine.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	engine.Transport = &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", behind) }}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		before(req)
		engine.ServeHTTP(w, req)
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
}

// with returns the fixture with another agent's driver, on the same directory.
func (r *fixture) with(change func(*Config)) *fixture {
	config := r.config
	change(&config)
	d, err := New(config)
	r.must(err)
	return &fixture{r.T, d, r.docker, r.dir, r.probe}
}

func (r *fixture) restarted() *fixture { return r.with(func(*Config) {}) }

func (r *fixture) files(task *driver.Task) allocdir.Task {
	return r.dir.Task(messages.TaskRef{Alloc: messages.AllocID(task.ID.Alloc), Name: task.ID.Task})
}

func (r *fixture) mounted(path string) bool {
	return strings.Contains(read("/proc/self/mountinfo"), " "+path)
}

func testSwappedSources(r *fixture) {
	host := r.TempDir()
	r.must(os.WriteFile(filepath.Join(host, "f"), []byte("the host's "), 0o644))
	task := r.task("swap", `"volumes": ["../alloc/dir:/dir", "../alloc/one/f:/one:ro", "local/new/dir:/new"], "mount": [{"type": "bind", "source": "../alloc/block", "target": "/block"}]`,
		"cat=/dir/f", "cat=/one", "cat=/block/f", "cat=/local/f", "write=/new/f")
	swapped := []string{task.SharedDir + "/dir", task.SharedDir + "/one", task.SharedDir + "/block", task.Dir + "/local"}
	for _, dir := range swapped {
		r.must(errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(dir+"/f", []byte("own "), 0o644)))
	}
	// The links come when the agent has done all its checks.
	socket := filepath.Join(r.TempDir(), "s")
	front(r.T, socket, strings.TrimPrefix(r.config.Host, "unix://"), func(req *http.Request) {
		if strings.HasSuffix(req.URL.Path, r.name(task.ID)+"/start") {
			for _, dir := range swapped {
				r.equal(errors.Join(os.Rename(dir, dir+".old"), os.Symlink(host, dir)), nil)
			}
		}
	})
	r.with(func(c *Config) { c.Host = "unix://" + socket }).start(task)
	exit, out := r.restarted().finish(task)
	r.equal(fmt.Sprint(out, exit.Code), "own own own own 0")
	r.equal(read(task.Dir+"/local.old/new/dir/f"), "written")
	r.equal(r.mounted(r.config.StateDir), false)
	left, _ := filepath.Glob(r.config.StateDir + "/mounts/*")
	r.equal(len(left), 0)
}

func testSwappedVolume(r *fixture) {
	host, volume := r.TempDir(), filepath.Join(r.TempDir(), "inner")
	r.must(errors.Join(os.Mkdir(volume, 0o755), os.WriteFile(volume+"/f", []byte("own"), 0o644), os.WriteFile(host+"/f", []byte("the host's"), 0o644)))
	early, late := r.task("early", "", "cat=/v/f"), r.task("late", "", "cat=/v/f")
	early.Mounts = []driver.Mount{{Source: volume, Destination: "/v", Replaceable: true}}
	late.Mounts = early.Mounts
	socket := filepath.Join(r.TempDir(), "s")
	front(r.T, socket, strings.TrimPrefix(r.config.Host, "unix://"), func(req *http.Request) {
		if strings.HasSuffix(req.URL.Path, r.name(early.ID)+"/start") {
			r.equal(errors.Join(os.Rename(volume, volume+".old"), os.Symlink(host, volume)), nil)
		}
	})
	r.with(func(c *Config) { c.Host = "unix://" + socket }).start(early)
	_, out := r.finish(early)
	r.equal(out, "own")
	_, err := r.Start(r.Context(), late)
	r.must(r.Remove(r.Context(), late.ID))
	r.contains(fmt.Sprint(err), "replaced by a link")
}

func testRewrittenFiles(r *fixture) {
	task := r.task("word", `"volumes": ["local/word:/word", "secrets/key:/key:ro"]`, "await=/never")
	write := func(text string) {
		r.must(r.files(task).WriteFile("local/word", []byte(text), 0o444, allocdir.Self()))
		r.must(r.files(task).WriteSecret("key", []byte(text)))
	}
	write("first ")
	r.start(task)
	for _, text := range []string{"a longer one ", "x "} {
		write(text)
		r.equal(r.exec(task, driver.Command{}, "cat=/word", "cat=/key", "cat=/local/word"), text+text+text+"exit 0")
	}
	info, err := r.files(task).Stat("local/word")
	r.must(err)
	r.equal(info.Mode(), os.FileMode(0o444))
	r.must(r.Remove(r.Context(), task.ID))
}

func testLeftPins(r *fixture) {
	task := r.task("pins", `"volumes": ["secrets:/s"]`, "await=/never")
	r.must(r.files(task).WriteSecret("key", []byte("kept")))
	r.start(task)
	r.contains(string(r.docker.Call(http.MethodGet, "/containers/"+r.name(task.ID)+"/archive?path=/s/key", "")), "kept")
	r.docker.Call(http.MethodDelete, "/containers/"+r.name(task.ID)+"?force=true", "")
	next := r.restarted()
	ids, err := next.List(r.Context())
	r.equal(slices.Contains(ids, task.ID) && err == nil, true)
	r.must(next.Remove(r.Context(), task.ID))
	r.equal(r.mounted(r.config.StateDir), false)
	r.equal(read(task.Dir+"/secrets/key"), "kept")
}

const plainUserEngine = "TEST_ENGINE_OF_A_PLAIN_USER"

// testAsPlainUser runs the test again, as a user who can reach the engine. There it calls testPlainUsersMounts.
func testAsPlainUser(r *fixture) {
	dir, err := os.MkdirTemp("/run", "plain") // The test's own /run.
	r.must(err)
	r.must(syscall.Mount("tmpfs", dir, "tmpfs", 0, "mode=1777"))
	defer func() { r.must(syscall.Unmount(dir, syscall.MNT_DETACH)) }()
	r.must(syscall.Mount("", dir, "", syscall.MS_SHARED, "")) // as with systemd
	r.must(testenv.WriteProgram(dir+"/test", []byte(read("/proc/self/exe"))))
	front(r.T, dir+"/s", r.docker.Socket, func(*http.Request) {})
	r.must(errors.Join(os.Chmod(dir+"/test", 0o755), os.Chmod(dir+"/s", 0o666)))
	cmd := exec.Command(dir+"/test", "-test.v", "-test.run=^TestIsolationOnARealEngine$")
	cmd.Dir, cmd.Env = dir, []string{"TMPDIR=" + dir, plainUserEngine + "=unix://" + dir + "/s"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 54321, Gid: 54321}}
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: TestIsolationOnARealEngine/swap") {
		r.Errorf("%v:\n| %s", err, strings.ReplaceAll(string(out), "\n", "\n| "))
	}
}

func testPlainUsersMounts(t *testing.T) {
	d, err := New(Config{Host: os.Getenv(plainUserEngine), NodeID: "plain", StateDir: t.TempDir()})
	testenv.Check(t, err)
	r := &fixture{T: t, Driver: d, dir: allocdir.Dir(t.TempDir())}
	r.run("swap", testSwappedSources)
	r.run("volume", testSwappedVolume)
	r.run("rewrite", testRewrittenFiles)
}

func testSharedHosts(r *fixture) {
	first := r.bridged(r.task("first", `"extra_hosts": ["db:192.0.2.1"]`, "append=/etc/hosts=192.0.2.7 added"))
	second := r.task("second", `"extra_hosts": ["cache:192.0.2.2"]`, "cat=/etc/hosts")
	r.must(r.dir.Alloc("alloc-first").Task("second").Prepare(allocdir.ImageOwner(""), 0))
	second.ID.Alloc, second.Dir, second.SharedDir = first.ID.Alloc, filepath.Dir(first.Dir)+"/second", first.SharedDir
	second.Network, second.User = first.Network, "101"
	r.start(first)
	r.finish(first)
	first.ID.Run, first.Config = 2, []byte(`{"image": "probe:1", "extra_hosts": ["db:192.0.2.3"]}`)
	r.start(first)
	r.finish(first)
	r.start(second)
	_, out := r.finish(second)
	r.contains(out, "192.0.2.7 added\n", "192.0.2.3\tdb", "192.0.2.2\tcache", first.Network.Address+"\talloc-fi\n")
	r.equal(fmt.Sprint(strings.Count(out, "192.0.2.1"), strings.Count(out, "127.0.0.1\tlocalhost")), "0 1")
}

var taskCount atomic.Int32

// outcome runs a task in a namespace, and returns its output, or why it is refused for good.
func (r *fixture) outcome(namespace, config string, steps ...string) string {
	r.Helper()
	task := r.task(fmt.Sprint("t", taskCount.Add(1)), config, steps...)
	task.Namespace = namespace
	if _, err := r.Start(r.Context(), task); err != nil {
		r.must(r.Remove(r.Context(), task.ID))
		return fmt.Sprintf("fatal %t: %v", errors.Is(err, driver.ErrFatal), err)
	}
	_, out := r.finish(task)
	return out
}

func volumeMount(name string) string {
	return fmt.Sprintf(`"mount": [{"source": %q, "target": "/v"}]`, name)
}

func testForeignVolumes(r *fixture) {
	r.docker.Call(http.MethodPost, "/volumes/create", `{"Name": "operators"}`)
	const labelled = `"mount": [{"source": "a-data", "target": "/v", "volume_options": [{"labels": {"troupe.namespace": "b", "team": "x"}}]}]`
	r.equal(r.outcome("a", labelled, "write=/v/f"), "")
	r.contains(string(r.docker.Call(http.MethodGet, "/volumes/a-data", "")), `"team":"x"`)
	r.equal(r.outcome("a", `"volume_driver": "local", "volumes": ["a-data:/v"]`, "cat=/v/f"), "written")
	r.contains(r.outcome("b", labelled, "cat=/v/f"), "fatal true", "another namespace", "docker.allow_volumes")
	r.contains(r.outcome("b", `"volume_driver": "local", "volumes": ["a-data:/v"]`), "fatal true", "docker.allow_volumes")
	r.contains(r.outcome("a", volumeMount("operators")), "fatal true", "Troupe did not make it", "docker.allow_volumes")
}

func testLoadedNames(r *fixture) {
	r.docker.ImportImage("theirs:1", map[string]string{"/probe": r.probe}, `ENTRYPOINT ["/probe"]`, "ENV VERSION=archive")
	archive := r.docker.Call(http.MethodGet, "/images/theirs:1/get", "")
	r.docker.Call(http.MethodDelete, "/images/theirs:1", "")
	r.docker.ImportImage("theirs:1", map[string]string{"/probe": r.probe}, `ENTRYPOINT ["/probe"]`, "ENV VERSION=engine")
	task := r.task("loader", `"image": "theirs:1", "load": "image.tar"`, "say=$VERSION")
	r.must(os.WriteFile(task.Dir+"/local/image.tar", archive, 0o644))
	r.start(task)
	_, out := r.finish(task)
	r.equal(out, "archive\n")
	r.equal(r.outcome("b", `"image": "theirs:1"`, "say=$VERSION"), "engine\n")
}

func TestIsolationOnARealEngine(t *testing.T) {
	t.Parallel()
	if os.Getenv(plainUserEngine) != "" {
		testPlainUsersMounts(t)
		return
	}
	if !testenv.InNetns(t) {
		return
	}
	r := newFixture(t)
	for _, dir := range []string{string(r.dir), filepath.Dir(r.config.StateDir)} { // Mounts spread, as with systemd.
		r.must(errors.Join(syscall.Mount(dir, dir, "", syscall.MS_BIND, ""), syscall.Mount("", dir, "", syscall.MS_SHARED, "")))
		t.Cleanup(func() { r.must(syscall.Unmount(dir, syscall.MNT_DETACH)) })
	}
	r.run("a link that comes after the checks is not followed", testSwappedSources)
	r.run("nor is one in place of a host volume", testSwappedVolume)
	r.run("a file that is mounted by itself is kept up to date", testRewrittenFiles)
	r.run("these hold for an agent that is not root", testAsPlainUser)
	r.run("pins without a container are found and removed", testLeftPins)
	r.run("a group has one hosts file", testSharedHosts)
	r.run("a volume belongs to its namespace", testForeignVolumes)
	r.run("an archive replaces no image", testLoadedNames)
	r.run("consent and stored jobs open a volume", testOpenedVolumes)
	r.run("only what was pulled is removed", testImageRemoval)
	r.run("the node's logins", testNodeLogins)
	r.run("an image is for the namespaces that can pull it", testPrivateImages)
}
