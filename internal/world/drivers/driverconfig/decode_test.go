package driverconfig

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestDockerConfigDecodesFromBlocksAndFromObjects(t *testing.T) {
	got, err := DecodeDocker([]byte(`{
		"image": "i", "args": [1, true, "x"], "tty": "true", "shm_size": 9007199254740993, "image_pull_timeout": "2m", "load": null,
		"auth": {"username": "u"}, "labels": [{"a": 1}, {"b": "2"}], "port_map": [{"db": "5432"}],
		"logging": [{"driver": "journald", "config": [{"tag": "t"}]}],
		"mount": [
			{"target": "/a", "volume_options": [{"driver_config": [{"name": "d", "options": [{"o": "1"}]}]}]},
			{"type": "tmpfs", "target": "/b", "tmpfs_options": {"size": 5, "mode": 448}}
		],
		"mounts": [{"type": "bind", "source": "local", "target": "/c", "readonly": true}],
		"devices": [{"host_path": "/dev/x"}]
	}`))
	want := Docker{
		Image: "i", Args: []string{"1", "true", "x"}, TTY: true, ShmSize: 9007199254740993, ImagePullTimeout: 2 * time.Minute,
		Auth: &Auth{Username: "u"}, Labels: map[string]string{"a": "1", "b": "2"}, PortMap: map[string]int{"db": 5432},
		Logging: &Logging{Type: "journald", Config: map[string]string{"tag": "t"}},
		Mounts: []Mount{
			{Type: "volume", Target: "/a", VolumeDriver: "d", VolumeOptions: map[string]string{"o": "1"}},
			{Type: "tmpfs", Target: "/b", TmpfsSize: 5, TmpfsMode: 0o700},
			{Type: "bind", Source: "local", Target: "/c", ReadOnly: true},
		},
		Devices: []Device{{HostPath: "/dev/x"}},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestOnlyExecTakesIsolationKeys(t *testing.T) {
	config := []byte(`{"command": "c", "work_dir": "${NOMAD_TASK_DIR}", "pid_mode": "host"}`)
	want := Process{Command: "c", WorkDir: "${NOMAD_TASK_DIR}", PIDMode: "host"}
	if got, err := DecodeExec(config); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := DecodeRawExec(config); err == nil || err.Error() != `config: unknown key "pid_mode"` {
		t.Errorf("got %v", err)
	}
}

func TestCheckListsEveryFinding(t *testing.T) {
	for _, test := range []struct {
		driver, config string
		want           []string
	}{
		{RawExecDriver, ``, []string{"command false command is required"}},
		{RawExecDriver, `[]`, []string{" false the block is not a JSON object", "command false"}},
		{ExecDriver, `{"command": ["a"], "args": "b", "work_dir": "c", "ipc_mode": "d"}`, []string{
			"args false args must be a list of strings", "command false command must be a string",
			"work_dir false work_dir must be an absolute path", `ipc_mode false ipc_mode is "d"`,
		}},
		{DockerDriver, `{"image": "i", "auth": [{"pasword": "s"}], "logging": [{}, {}], "pids_limit": -1, "ulimit": {"nofile": "a:b"},
			"volumes": ["a"], "mount": [{"type": "bind"}], "cpuset_cpus": "0", "runtime": "r", "advertise_ipv6_address": false}`, []string{
			`auth false unknown key "auth.pasword"; did you mean "password"?`, "cpuset_cpus true cpuset_cpus is ignored",
			"logging false logging must be a single block", "pids_limit false", "runtime false runtime is not supported",
			"mount false a mount needs a target", "mount false a bind mount needs a source", "volumes false", "ulimit false",
		}},
		{DockerDriver, `{"image": "i", "privileged": true, "cap_add": ["A"], "pid_mode": "host", "ipc_mode": "container:c",
			"devices": [{"host_path": "/d"}], "security_opt": ["seccomp=unconfined"], "volumes": ["../../x:/x", "../alloc:/y", "named:/z"],
			"mount": [{"type": "bind", "source": "/h", "target": "/h"}]}`, []string{
			"privileged true", "cap_add true", "pid_mode true", "ipc_mode true", "devices true", "security_opt true", "volumes true", "mount true",
		}},
		{DockerDriver, `{"image": "i", "network_mode": "container:c", "volumes": ["../db/secrets:/x", "../web/secrets:/y"],
			"mount": [{"target": "/v", "volume_options": {"driver_config": {"options": {"device": "/h"}}}}]}`, []string{
			"network_mode true", "volumes true", "mount true",
		}},
	} {
		got := Check(test.driver, "web", []byte(test.config))
		if !slices.EqualFunc(got, test.want, func(f Finding, want string) bool {
			return strings.HasPrefix(fmt.Sprintf("%s %t %s", f.Key, f.Warning, f.Message), want)
		}) {
			t.Errorf("%s\ngives %+v\nwant %q", test.config, got, test.want)
		}
	}
}

// A field that the drivers read but no key fills would be a setting that no job can make.
func TestEveryFieldHasAKey(t *testing.T) {
	var docker Docker
	var process Process
	filled := map[any]bool{&docker.Auth: true, &docker.Logging: true, &docker.Mounts: true, &docker.Devices: true}
	for _, k := range slices.Concat(docker.keys(), process.keys(ExecDriver), process.keys(RawExecDriver)) {
		if reflect.TypeOf(k.target).Kind() == reflect.Pointer {
			filled[k.target] = true
		}
	}
	for _, config := range []any{&docker, &process} {
		for field, v := range reflect.ValueOf(config).Elem().Fields() {
			if !filled[v.Addr().Interface()] {
				t.Errorf("no key sets %T.%s", config, field.Name)
			}
		}
	}
}
