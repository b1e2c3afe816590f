package docker

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/driver"
)

func TestAColonInATasksPathDoesNotCutAVolumesSource(t *testing.T) {
	task := &driver.Task{Dir: "/data/alloc/a1/web:1"}
	if spec, err := new(Driver).buildSpec(task, taskConfig{Volumes: []string{"x:/x"}}); err == nil {
		t.Errorf("the engine would get %q", spec.HostConfig.Binds)
	}
	if _, err := new(Driver).buildSpec(task, taskConfig{Volumes: []string{"../alloc/x:/x"}}); err != nil {
		t.Errorf("a source without a colon: %v", err)
	}
}

func TestAUlimitIsAppliedAsDecimal(t *testing.T) {
	for text, want := range map[string][2]int64{"010": {10, 10}, "08:0100": {8, 100}, "-1": {-1, -1}} {
		config, report := decode([]byte(`{"image": "x", "ulimit": {"nofile": "` + text + `"}}`))
		spec, err := new(Driver).buildSpec(new(driver.Task), config)
		if err := errors.Join(report.Err(), err); err != nil {
			t.Errorf("%s: %v", text, err)
		} else if limit := spec.HostConfig.Ulimits[0]; [2]int64{limit.Soft, limit.Hard} != want {
			t.Errorf("%s: got %v, want %v", text, limit, want)
		}
	}
}

func TestWithoutAnEngineThereAreNoRuns(t *testing.T) {
	dir := t.TempDir()
	d, err := New(Config{Host: "unix://" + dir + "/docker.sock", NodeID: "n", StateDir: dir + "/state"})
	if err != nil {
		t.Fatal(err)
	}
	id := driver.ID{Alloc: "a", Task: "t", Run: 1}
	if ids, err := d.List(t.Context()); ids != nil || err != nil {
		t.Errorf("List: got %v, %v", ids, err)
	}
	_, err = d.Start(t.Context(), &driver.Task{ID: id, Dir: dir + "/t", SharedDir: dir + "/alloc", Config: []byte(`{"image": "x"}`)})
	if !errors.Is(err, driver.ErrTemporary) || !strings.Contains(err.Error(), dir+"/docker.sock") {
		t.Errorf("Start: got %v", err)
	}
	if err := errors.Join(d.Kill(t.Context(), id), d.Remove(t.Context(), id)); err != nil {
		t.Errorf("a run that never started must not hold up its allocation's end: %v", err)
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("made %v", left)
	}
}

func TestACopyResumesAfterAnyMessage(t *testing.T) {
	log := []struct {
		stream byte
		time   int64
	}{{stdout, 5}, {stderr, 4}, {stdout, 6}, {stdout, 6}, {stdout, 6}, {stderr, 6}, {stdout, 9}}
	for cut := range len(log) + 1 {
		path := filepath.Join(t.TempDir(), "cursor")
		var out bytes.Buffer
		for _, end := range []int{cut, len(log), len(log)} {
			c, err := openCursor(path)
			for i := 0; i < end && err == nil; i++ {
				err = c.copyOnce(log[i].stream, log[i].time, []byte{'a' + byte(i)}, &out)
			}
			if err != nil {
				t.Fatal(err)
			}
			c.file.Close()
		}
		if out.String() != "abcdefg" {
			t.Errorf("cut after %d: got %q", cut, out.String())
		}
	}
}

// All parts of a long line have the time of its first, however slowly they come.
func TestACopyResumesAtTheStartOfAnUnfinishedLine(t *testing.T) {
	path := filepath.Join(t.TempDir(), "cursor")
	c, err := openCursor(path)
	if err != nil {
		t.Fatal(err)
	}
	defer c.file.Close()
	begun := time.Unix(1e9, 0)
	err = errors.Join(
		c.copyOnce(stdout, begun.UnixNano(), make([]byte, maxMessage), io.Discard),
		c.copyOnce(stderr, begun.Add(time.Hour).UnixNano(), []byte("later\n"), io.Discard),
	)
	if err != nil {
		t.Fatal(err)
	}
	resumed, err := openCursor(path)
	if err != nil {
		t.Fatal(err)
	}
	defer resumed.file.Close()
	if since := resumed.since(); since > begun.Unix() {
		t.Errorf("it resumes %d s after the line's time", since-begun.Unix())
	}
}

func TestAConsulAddressThatTheContainerCannotReachIsReported(t *testing.T) {
	for _, c := range []struct {
		address, mode, namespace string
		reported                 bool
	}{
		{"127.0.0.1:8500", "", "", true},
		{"https://localhost:8501", "bridge", "", true},
		{"http://[::1]:8500", "custom", "", true},
		{"127.0.0.1:8500", "host", "", false},
		{"192.0.2.1:8500", "", "", false},
		{"unix:///alloc/tmp/consul_http.sock", "", "/netns", false},
		{"127.0.0.1:8500", "", "/netns", false}, // an upstream, or another task of the group
	} {
		dir := t.TempDir()
		d, err := New(Config{Host: "unix://" + dir + "/none", NodeID: "n", StateDir: dir + "/state"})
		if err != nil {
			t.Fatal(err)
		}
		var said string
		_, _ = d.Start(t.Context(), &driver.Task{
			Dir: dir + "/t", SharedDir: dir + "/alloc", Config: []byte(`{"image": "x", "network_mode": "` + c.mode + `"}`),
			Env: []string{"CONSUL_HTTP_ADDR=" + c.address}, Network: driver.Network{Namespace: c.namespace},
			Progress: func(text string) { said += text },
		})
		if strings.Contains(said, "CONSUL_HTTP_ADDR") != c.reported {
			t.Errorf("%+v: it said %q", c, said)
		}
	}
}
