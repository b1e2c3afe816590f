package docker

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/subprocess"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/internal/world/bridge"
)

// One engine serves all of these, as each takes seconds to start.
func TestOnARealEngine(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	r := newFixture(t)
	r.run("a run from start to removal", testLifecycle)
	r.run("signals and exec", testSignalsAndExec)
	r.run("the memory limit is reported", testOOM)
	r.run("a child that passes the memory limit is reported", testChildOOM)
	r.run("usage is measured", testUsage)
	r.run("a container is pinned to its cores", testCores)
	r.run("long lines are whole", testLongLines)
	r.run("ports are published", testPublishedPorts)
	r.run("the config reaches the engine", testConfigReachesEngine)
	r.run("a container joins its allocation's network", testJoin)
	r.run("a holder that an agent left is removed", testLeftHolder)
	r.run("a container joins once the agent's program is deleted", testDeletedProgram)
	r.run("starts that can never work are fatal", testFatalStarts)
	r.run("mounts that need no consent", testOwnMounts)
	r.run("a volume that is a path of the host needs consent", testBoundVolume)
	r.run("pulls", testPulls)
	r.run("an image archive is loaded", testLoad)
	r.equal(strings.TrimSpace(string(r.docker.Call(http.MethodGet, "/containers/json?all=true", ""))), "[]")
}

func testLifecycle(r *fixture) {
	task := r.task("life", `"work_dir": "/local", "hostname": "box", "ulimit": [{"nofile": "100:200"}], "labels": [{"team": "a", "troupe.node": "x"}],
		"volumes": ["local/conf:/etc/conf:ro"], "mount": [{"type": "tmpfs", "target": "/scratch"}], "readonly_rootfs": true,
		"sysctl": [{"net.core.somaxconn": "321"}], "cpu_hard_limit": true, "memory_hard_limit": 128, "shm_size": 1048576, "pids_limit": 50,
		"cpu_cfs_period": 50000, "cpuset_cpus": "0", "oom_score_adj": 900`,
		"who", "say=$GREETING", "cat=/secrets/key", "cat=/etc/conf", "cat=/proc/sys/net/core/somaxconn", "write=/alloc/data/f", "write=/scratch/f", "warn=oops", "exit=3")
	task.Env, task.User = []string{"GREETING=hello"}, "101"
	r.must(r.dir.Alloc("alloc-life").Task("life").WriteSecret("key", []byte("secret\n")))
	r.must(os.WriteFile(filepath.Join(task.Dir, "local/conf"), []byte("conf\n"), 0o644))
	r.start(task)
	r.start(task) // finds the first
	ids, err := r.List(r.Context())
	r.equal(fmt.Sprint(ids, err), "[alloc-life/life#1] <nil>")
	r.contains(string(r.docker.Call(http.MethodGet, "/containers/"+r.name(task.ID)+"/json", "")),
		`"team":"a"`, `"Memory":134217728`, `"MemoryReservation":67108864`, `"CpuShares":100`, `"CpuPeriod":50000`, `"CpusetCpus":"0"`, `"OomScoreAdj":900`, `"ShmSize":1048576`, `"PidsLimit":50`)

	other, _ := New(Config{Host: r.docker.Host, NodeID: "node-2", StateDir: r.TempDir()})
	ids, err = other.List(r.Context())
	r.equal(fmt.Sprint(ids, err), "[] <nil>")

	exit, out := r.finish(task)
	r.equal(exit, driver.Exit{Code: 3})
	r.equal(out, "101 /local box 200\nhello\nsecret\nconf\n321\n")
	r.equal(read(task.Stderr)+read(filepath.Join(task.SharedDir, "data/f")), "oops\nwritten")
	_, err = r.Inspect(r.Context(), task.ID)
	r.equal(err, driver.ErrNotFound)
	r.must(r.Kill(r.Context(), task.ID))
	r.must(r.Remove(r.Context(), task.ID))
}

func testSignalsAndExec(r *fixture) {
	task := r.task("exec", "", "hup")
	task.Env, task.Resources.CPUSet = []string{"GREETING=hello"}, "0"
	r.start(task)
	r.contains(string(r.docker.Call(http.MethodGet, "/containers/"+r.name(task.ID)+"/json", "")), `"CpusetCpus":"0"`)
	waited := make(chan error)
	go func() { _, err := r.Wait(r.Context(), task.ID); waited <- err }()
	testenv.Eventually(r.T, "output while it runs", func() bool { return read(task.Stdout) == "listening\n" })

	r.equal(r.exec(task, driver.Command{Stdin: strings.NewReader("in\n")}, "echo", "say=$GREETING", "exit=7"), "in\nhello\nexit 7")
	sizes := make(chan driver.Size, 1)
	sizes <- driver.Size{Rows: 33, Columns: 90}
	r.equal(r.exec(task, driver.Command{TTY: true, Resize: sizes}, "rows=33", "say=resized"), "resized\r\nexit 0")

	processes := func() string { return string(r.docker.Call(http.MethodGet, "/containers/"+r.name(task.ID)+"/top", "")) }
	ctx, cancel := context.WithCancel(r.Context())
	ended := make(chan error)
	go func() {
		_, err := r.Exec(ctx, task.ID, driver.Command{Args: []string{"/probe", "await=/never"}})
		ended <- err
	}()
	testenv.Eventually(r.T, "the command", func() bool { return strings.Contains(processes(), "/never") })
	cancel()
	r.equal(<-ended, context.Canceled)
	testenv.Eventually(r.T, "the end of the cancelled command", func() bool { return !strings.Contains(processes(), "/never") })

	r.must(r.Signal(r.Context(), task.ID, syscall.SIGHUP))
	r.must(<-waited)
	r.equal(r.Signal(r.Context(), task.ID, syscall.SIGHUP), driver.ErrNotFound)
	_, err := r.Exec(r.Context(), task.ID, driver.Command{Args: []string{"/probe"}})
	r.equal(err, driver.ErrNotFound)
	_, out := r.finish(task)
	r.equal(out, "listening\nhangup\n")
}

func testOOM(r *fixture) {
	// The task waits, so that the engine is watching its memory by then.
	task := r.task("oom", "", "await=/local/go", "eat=300")
	r.start(task)
	r.must(os.WriteFile(filepath.Join(task.Dir, "local/go"), nil, 0o644))
	exit, _ := r.finish(task)
	r.equal(exit, driver.Exit{Code: 137, OOM: true})
}

func testChildOOM(r *fixture) {
	for _, code := range []int{0, 3, 137} {
		task := r.task(fmt.Sprint("child", code), "", "await=/local/go", "child=eat=300", "await=/local/end", fmt.Sprint("exit=", code))
		r.start(task)
		var reported atomic.Value
		stop := r.WatchOOM(task.ID, func(oom driver.OOM) { reported.Store(oom) })
		r.must(os.WriteFile(filepath.Join(task.Dir, "local/go"), nil, 0o644))
		testenv.Eventually(r.T, "a report while it runs", func() bool { return reported.Load() == driver.OOM{Kills: 1, LimitMB: 64} })
		stop()
		// The engine hears of the kill in its own time.
		testenv.Eventually(r.T, "the engine's oom event", func() bool {
			events := r.docker.Call(http.MethodGet, fmt.Sprintf(`/events?since=1&until=%d.%09d&filters={"event":["oom"]}`, time.Now().Unix(), time.Now().Nanosecond()), "")
			return strings.Contains(string(events), r.name(task.ID))
		})
		if code == 137 {
			r.must(r.Signal(r.Context(), task.ID, syscall.SIGKILL))
		} else {
			r.must(os.WriteFile(filepath.Join(task.Dir, "local/end"), nil, 0o644))
		}
		exit, _ := r.finish(task)
		r.equal(exit, driver.Exit{Code: code, ChildOOM: true})
	}
}

func testLongLines(r *fixture) {
	for name, c := range map[string]struct{ config, newline, odd string }{
		"plain":    {``, "\n", "\xff"},
		"tty":      {`"tty": true`, "\r\n", "\xff"},
		"json":     {`"logging": [{"type": "json-file"}]`, "\n", "\ufffd"},
		"json-tty": {`"tty": true, "logging": [{"type": "json-file"}]`, "\r\n", "\ufffd"},
	} {
		steps, want := []string{"long=1", "long=20000", "say="}, "x y"+c.odd+strings.Repeat("x y", 20000)+c.odd+c.newline
		for _, size := range []int{20000, maxMessage - 1, maxMessage, 2*maxMessage - 10, 2 * maxMessage, 1} {
			steps, want = append(steps, fmt.Sprint("fill=", size), "say="), want+strings.Repeat("a", size)+c.newline
		}
		const dated = "2020-01-02T03:04:05.000000000Z is not the engine's"
		steps, want = append(steps, "fill=20000", "say="+dated, "fill=3"), want+strings.Repeat("a", 20000)+dated+c.newline+"aaa"
		task := r.task("long-"+name, c.config, steps...)
		r.start(task)
		if _, out := r.finish(task); out != want {
			r.Errorf("%s: got lines of %v bytes, want %v", name, lineSizes(out), lineSizes(want))
		}
	}
}

func lineSizes(text string) (sizes []int) {
	for line := range strings.Lines(text) {
		sizes = append(sizes, len(line))
	}
	return sizes
}

func testPublishedPorts(r *fixture) {
	task := r.task("ports", `"ports": ["http"]`, "serve=:8080")
	task.Network.Ports = []driver.Port{
		{Label: "http", HostIP: "127.0.0.1", HostPort: 21000, To: 8080},
		{Label: "own", HostIP: "127.0.0.1", HostPort: 21001, To: 8080, Own: true},
	}
	handle := r.start(task)
	for _, address := range []string{"127.0.0.1:21000", "127.0.0.1:21001", handle.Address + ":8080"} {
		r.awaitServer(address)
	}
	r.must(r.Remove(r.Context(), task.ID))
}

func testJoin(r *fixture) {
	network, err := bridge.New(bridge.Config{NodeID: "node-1", Dir: r.TempDir()})
	r.must(err)
	address, err := network.Setup("shared", []bridge.PortMap{{HostPort: 21002, To: 8080}})
	r.must(err)
	defer func() { r.must(network.Teardown("shared")) }()
	shared := driver.Network{
		Namespace: network.NetnsPath("shared"), Address: address.String(), Hostname: "group",
		DNS: &driver.DNS{Servers: []string{"127.0.0.53"}, Searches: []string{"example.test"}},
	}
	server := r.task("server", `"cap_drop": ["all"], "cap_add": ["net_bind_service"]`, "serve=:8080")
	client := r.task("client", `"extra_hosts": ["db:127.0.0.9"]`, "dial=127.0.0.1:8080", "bind=:80", "ping", "who", "cat=/etc/resolv.conf", "cat=/etc/hosts")
	client.User = "101"
	server.Network, client.Network = shared, shared
	r.start(server)
	r.awaitServer("127.0.0.1:21002")
	r.equal(strings.Count(string(r.docker.Call(http.MethodGet, "/containers/json?all=true", "")), `"Names"`), 1)
	r.equal(r.exec(server, driver.Command{}, "dial="+shared.Address+":8080"), "servedexit 0")
	r.start(client)
	_, out := r.finish(client)
	r.contains(out, "served101 / group", "nameserver 127.0.0.53", "search example.test", "127.0.0.9\tdb", shared.Address+"\tgroup")
	r.must(r.Remove(r.Context(), server.ID))
}

// bridged puts a task into a network of its own.
func (r *fixture) bridged(task *driver.Task) *driver.Task {
	network, err := bridge.New(bridge.Config{NodeID: "node-1", Dir: r.TempDir()})
	r.must(err)
	address, err := network.Setup(task.ID.Alloc, nil)
	r.must(err)
	r.Cleanup(func() { r.must(network.Teardown(task.ID.Alloc)) })
	task.Network = driver.Network{Namespace: network.NetnsPath(task.ID.Alloc), Address: address.String()}
	return task
}

func testLeftHolder(r *fixture) {
	task := r.bridged(r.task("left", "", "say=done"))
	r.start(task)
	// As an agent leaves it that dies between the task's start and the holder's removal.
	r.docker.Call(http.MethodPost, "/containers/create?name="+r.helperName(task.ID), `{"Image": "probe:1"}`)
	_, err := r.Wait(r.Context(), task.ID)
	r.must(err)
	r.equal(strings.Contains(string(r.docker.Call(http.MethodGet, "/containers/json?all=true", "")), r.helperName(task.ID)), false)
	r.must(r.Remove(r.Context(), task.ID))
}

func testDeletedProgram(r *fixture) {
	program, err := os.Executable()
	r.must(err)
	join := func(name string) {
		task := r.bridged(r.task(name, "", "say=joined"))
		r.start(task)
		_, out := r.finish(task)
		r.equal(out, "joined\n")
	}
	// Only this test's mount namespace, which the engine shares, loses the file.
	r.must(syscall.Mount(r.probe, program, "", syscall.MS_BIND, ""))
	defer func() { r.must(syscall.Unmount(program, syscall.MNT_DETACH)) }()
	join("replaced")
	r.must(syscall.Mount("none", filepath.Dir(program), "tmpfs", 0, ""))
	defer func() { r.must(syscall.Unmount(filepath.Dir(program), syscall.MNT_DETACH)) }()
	join("deleted")
}

func testFatalStarts(r *fixture) {
	for i, c := range [][2]string{
		{`"entrypoint": ["/missing"]`, "/missing"},
		{`"ports": ["nope"]`, `"nope"`},
		{`"privileged": true`, "docker.allow_privileged"},
		{`"volumes": ["local/link/new:/x"]`, "docker.allow_host_mounts"},
	} {
		task := r.task(fmt.Sprint("fatal", i), c[0])
		r.must(os.Symlink(r.TempDir(), filepath.Join(task.Dir, "local/link")))
		_, err := r.Start(r.Context(), task)
		if !errors.Is(err, driver.ErrFatal) || !strings.Contains(err.Error(), c[1]) {
			r.Errorf("%s: got %v, want a fatal error naming %s", c[0], err, c[1])
		}
		_, err = r.Inspect(r.Context(), task.ID)
		r.equal(err, driver.ErrNotFound)
		r.must(r.Remove(r.Context(), task.ID))
	}
}

func testOwnMounts(r *fixture) {
	task := r.task("own", `"volumes": [".:/own", "../alloc:/shared"], "mount": [{"source": "plain", "target": "/plain"}]`,
		"write=/own/local/f", "cat=/local/f", "write=/shared/f", "cat=/alloc/f", "write=/plain/f")
	for ; task.ID.Run <= 2; task.ID.Run++ { // the second finds the volume there
		r.start(task)
		exit, _ := r.finish(task)
		r.equal(exit, driver.Exit{})
	}
}

func testBoundVolume(r *fixture) {
	host := r.TempDir()
	r.must(os.WriteFile(filepath.Join(host, "f"), []byte("the host's"), 0o644))
	config := r.config
	config.Consents = everyConsent
	allowing, err := New(config)
	r.must(err)
	lax := &fixture{r.T, allowing, r.docker, r.dir, r.probe}
	maker := lax.task("maker", fmt.Sprintf(`"mount": [{"source": "bound", "target": "/v",
		"volume_options": [{"driver_config": [{"options": [{"type": "none", "o": "bind", "device": %q}]}]}]}]`, host), "cat=/v/f")
	lax.start(maker)
	_, out := lax.finish(maker)
	r.equal(out, "the host's")

	// The engine has kept the options with the volume.
	for i, members := range []string{`"mount": [{"source": "bound", "target": "/v"}]`, `"volume_driver": "local", "volumes": ["bound:/v"]`} {
		task := r.task(fmt.Sprint("bound", i), members, "cat=/v/f")
		if _, err := r.Start(r.Context(), task); !errors.Is(err, driver.ErrFatal) || !strings.Contains(err.Error(), "docker.allow_host_mounts") {
			r.Errorf("%s: got %v, want a fatal error that names the key", members, err)
		}
		r.must(r.Remove(r.Context(), task.ID))
		lax.start(task)
		_, out := lax.finish(task)
		r.contains(out, "the host's")
	}
}

func testLoad(r *fixture) {
	r.docker.Call(http.MethodPost, "/images/probe:1/tag?repo=saved&tag=1", "")
	task := r.task("load", `"image": "saved:1", "load": "image.tar"`, "say=loaded")
	r.must(os.WriteFile(filepath.Join(task.Dir, "local/image.tar"), r.docker.Call(http.MethodGet, "/images/saved:1/get", ""), 0o644))
	r.docker.Call(http.MethodDelete, "/images/saved:1", "")
	r.start(task)
	_, out := r.finish(task)
	r.equal(out, "loaded\n")
}

func TestLogsAreWholeAcrossRestartsOfTheAgentAndTheEngine(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	var second *subprocess.Process
	t.Cleanup(func() {
		if second != nil {
			second.Stop(time.Minute)
		}
	})
	r := newFixture(t, "--live-restore")
	task := r.task("logs", "", "count=3000", "warn=first", "fill=20000", "await=/local/1", "say=", "count=3000", "await=/local/2", "warn=second", "long=20000", "say=", "exit=4")
	var counted strings.Builder
	for i := range 3000 {
		fmt.Fprintln(&counted, i)
	}
	waitUntil := func(ctx context.Context, output string) <-chan error {
		result := make(chan error, 1)
		go func() { _, err := r.Wait(ctx, task.ID); result <- err }()
		testenv.Eventually(t, "output", func() bool { return len(read(task.Stdout)) >= len(output) })
		return result
	}
	r.start(task)

	ctx, stopAgent := context.WithCancel(t.Context())
	waited := waitUntil(ctx, counted.String()+"a") // the agent goes in the middle of a long line
	stopAgent()
	<-waited
	r.must(os.WriteFile(filepath.Join(task.Dir, "local/1"), nil, 0o644))
	r.Driver, _ = New(r.config)
	early := counted.String() + strings.Repeat("a", 20000) + "\n" + counted.String()
	waited = waitUntil(t.Context(), early)

	pid, err := strconv.Atoi(read(filepath.Join(filepath.Dir(r.docker.Socket), "pid")))
	r.must(err)
	command := strings.Split(strings.TrimSuffix(read(fmt.Sprintf("/proc/%d/cmdline", pid)), "\x00"), "\x00")
	r.must(syscall.Kill(pid, syscall.SIGTERM))
	if err := <-waited; !errors.Is(err, driver.ErrTemporary) {
		t.Fatalf("got %v, want a temporary error", err)
	}
	testenv.Eventually(t, "the engine's end", func() bool { return syscall.Kill(pid, 0) != nil })
	for _, err := range []error{r.Remove(t.Context(), task.ID), r.CheckStart(t.Context(), task), r.CheckNode(t.Context())} {
		if !driver.IsNodeTrouble(err) {
			t.Errorf("while the engine is away: got %v, want the node's trouble", err)
		}
	}
	second, err = subprocess.Start(exec.Command(command[0], command[1:]...))
	r.must(err)
	testenv.Eventually(t, "the engine", func() bool { _, err := r.Inspect(t.Context(), task.ID); return err == nil })

	r.must(os.WriteFile(filepath.Join(task.Dir, "local/2"), nil, 0o644))
	exit, out := r.finish(task)
	r.equal(exit, driver.Exit{Code: 4})
	r.equal(out, early+strings.Repeat("x y", 20000)+"\xff\n")
	r.equal(read(task.Stderr), "first\nsecond\n")
}

// These are the settings that Docker's types would drop, refuse or send with another meaning.
func testConfigReachesEngine(r *fixture) {
	r.docker.Call("POST", "/networks/create", `{"Name": "custom", "IPAM": {"Config": [{"Subnet": "10.99.0.0/24"}]}}`)
	task := r.task("config", `"entrypoint": [], "network_mode": "custom", "ipv4_address": "10.99.0.7", "mac_address": "02:00:00:00:00:07",
		"dns_servers": ["10.99.0.53", "not-an-address"], "pids_limit": 77, "ulimit": {"nofile": "100:200"}`, "await=/never")
	r.equal(r.start(task).Address, "10.99.0.7")
	r.contains(string(r.docker.Call("GET", "/containers/"+r.name(task.ID)+"/json", "")),
		`"Entrypoint":["/probe"]`, `"MacAddress":"02:00:00:00:00:07"`, `"Dns":["10.99.0.53","not-an-address"]`,
		`"PidsLimit":77`, `{"Name":"nofile","Hard":200,"Soft":100}`)
	r.must(r.Remove(r.Context(), task.ID))
}
