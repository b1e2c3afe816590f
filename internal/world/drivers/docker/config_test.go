package docker

import (
	"reflect"
	"testing"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/registry"
)

func TestDockerConfigDecodesFromBlocksAndFromObjects(t *testing.T) {
	got, report := decode([]byte(`{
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
	want := taskConfig{
		Image: "i", Args: []string{"1", "true", "x"}, TTY: true, ShmSize: 9007199254740993, ImagePullTimeout: 2 * time.Minute,
		Auth: &registry.AuthConfig{Username: "u"}, Labels: map[string]string{"a": "1", "b": "2"}, PortMap: map[string]int{"db": 5432},
		Logging: &container.LogConfig{Type: "journald", Config: map[string]string{"tag": "t"}},
		Mounts: []mountConfig{
			{Type: "volume", Target: "/a", VolumeDriver: "d", VolumeOptions: map[string]string{"o": "1"}},
			{Type: "tmpfs", Target: "/b", TmpfsSize: 5, TmpfsMode: 0o700},
			{Type: "bind", Source: "local", Target: "/c", ReadOnly: true},
		},
		Devices: []container.DeviceMapping{{PathOnHost: "/dev/x"}},
	}
	if err := report.Err(); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

// A field that the drivers read but no key fills would be a setting that no job can make.
func TestEveryFieldHasAKey(t *testing.T) {
	var docker taskConfig
	filled := map[any]bool{&docker.Auth: true, &docker.Logging: true, &docker.Mounts: true, &docker.Devices: true}
	for _, target := range docker.keys() {
		if reflect.TypeOf(target).Kind() == reflect.Pointer {
			filled[target] = true
		}
	}
	for field, v := range reflect.ValueOf(&docker).Elem().Fields() {
		if !filled[v.Addr().Interface()] {
			t.Errorf("no key sets %s", field.Name)
		}
	}
}
