package docker

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/driverconfig"
)

func TestConsentNamesItsKey(t *testing.T) {
	all := Consent{AllowPrivileged: true, AllowCaps: []string{"CAP_NET_ADMIN"}, AllowDevices: true, AllowHostMounts: true, AllowHostNamespaces: true}
	for members, key := range map[string]string{
		`"privileged": true`:                     "allow_privileged",
		`"security_opt": ["seccomp=unconfined"]`: "allow_privileged",
		`"cap_add": ["net_admin"]`:               "allow_caps",
		`"devices": [{"host_path": "/dev/x"}]`:   "allow_devices",
		`"pid_mode": "host"`:                     "allow_host_namespaces",
		`"ipc_mode": "container:other"`:          "allow_host_namespaces",
		`"volumes": ["/srv:/srv"]`:               "allow_host_mounts",
		`"volumes": ["../.artifact-web:/x"]`:     "allow_host_mounts",
		`"volumes": ["..:/top"]`:                 "allow_host_mounts",

		`"mount": [{"type": "bind", "source": "../../other", "target": "/x"}]`:                                    "allow_host_mounts",
		`"mount": [{"target": "/x", "volume_options": [{"driver_config": [{"options": [{"device": "/srv"}]}]}]}]`: "allow_host_mounts",

		`"volumes": ["local/a:/a", "../alloc/b:/b:ro"], "cap_add": ["chown"], "security_opt": ["no-new-privileges"], "network_mode": "host"`: "",
	} {
		config := []byte(`{"image": "x", ` + members + `}`)
		if err := (Consent{}).Check(config); (err == nil) != (key == "") || err != nil && !strings.Contains(err.Error(), "docker."+key) {
			t.Errorf("%s: got %v, want the key %q", members, err, key)
		}
		if err := all.Check(config); err != nil {
			t.Errorf("%s, with consent: %v", members, err)
		}
	}
}

func TestAColonInATasksPathDoesNotCutAVolumesSource(t *testing.T) {
	task := &driver.Task{Dir: "/data/alloc/a1/web:1"}
	if spec, err := new(Driver).describe(task, driverconfig.Docker{Volumes: []string{"x:/x"}}); err == nil {
		t.Errorf("the engine would get %q", spec.HostConfig.Binds)
	}
	if _, err := new(Driver).describe(task, driverconfig.Docker{Volumes: []string{"../alloc/x:/x"}}); err != nil {
		t.Errorf("a source without a colon: %v", err)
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
