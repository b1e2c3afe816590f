package docker

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
)

var everyConsent = driverconfig.Consents{
	Flags: map[string]bool{allowPrivileged: true, "docker.allow_devices": true, allowHostMounts: true, "docker.allow_host_namespaces": true},
	Caps:  map[string][]string{"docker.allow_caps": {"CAP_NET_ADMIN"}},
}

// startWeb starts the task web, beside a task db, with no engine. So a start that
// has every consent that it needs ends in a temporary error.
func startWeb(t *testing.T, consent driverconfig.Consents, members string, links map[string]string) error {
	dir := t.TempDir()
	d, err := New(Config{Host: "unix://" + dir + "/none", NodeID: "n", StateDir: dir + "/state", Consents: consent})
	for _, path := range []string{"alloc", "web/local", "web/secrets", "db/local", "db/secrets"} {
		err = errors.Join(err, os.MkdirAll(filepath.Join(dir, "a1", path), 0o755))
	}
	for link, target := range links {
		link = filepath.Join(dir, "a1", link)
		err = errors.Join(err, os.RemoveAll(link), os.Symlink(target, link))
	}
	if err != nil {
		t.Fatal(err)
	}
	_, err = d.Start(t.Context(), &driver.Task{
		ID: driver.ID{Alloc: "a1", Task: "web", Run: 1}, Dir: dir + "/a1/web", SharedDir: dir + "/a1/alloc",
		Config: []byte(`{"image": "x", ` + members + `}`),
	})
	if errors.Is(err, driver.ErrTemporary) {
		return nil
	}
	return err
}

func TestConsentNamesItsKey(t *testing.T) {
	links := map[string]string{"alloc/theirs": "../db/secrets", "alloc/top": "..", "alloc/ours": "../web/local"}
	for members, key := range map[string]string{
		`"privileged": true`:                     "allow_privileged",
		`"security_opt": ["seccomp=unconfined"]`: "allow_privileged",
		`"cap_add": ["net_admin"]`:               "allow_caps",
		`"devices": [{"host_path": "/dev/x"}]`:   "allow_devices",
		`"pid_mode": "host"`:                     "allow_host_namespaces",
		`"ipc_mode": "container:other"`:          "allow_host_namespaces",
		`"network_mode": "container:other"`:      "allow_host_namespaces",
		`"volumes": ["/srv:/srv"]`:               "allow_host_mounts",
		`"volumes": ["../.artifact-web:/x"]`:     "allow_host_mounts",
		`"volumes": ["..:/top"]`:                 "allow_host_mounts",
		`"volumes": ["../db/secrets:/x:ro"]`:     "allow_host_mounts",
		`"volumes": ["../db:/x"]`:                "allow_host_mounts",
		`"volumes": ["../db/local:/x"]`:          "allow_host_mounts",
		`"volumes": ["../web2/secrets:/x"]`:      "allow_host_mounts", // a task that has no directory yet
		`"volumes": ["../alloc/theirs/f:/x"]`:    "allow_host_mounts",
		`"volumes": ["../alloc/top:/x"]`:         "allow_host_mounts",

		`"mount": [{"type": "bind", "source": "../../other", "target": "/x"}]`:                                    "allow_host_mounts",
		`"mount": [{"type": "bind", "source": "../alloc/../db/secrets", "target": "/x"}]`:                         "allow_host_mounts",
		`"mount": [{"target": "/x", "volume_options": [{"driver_config": [{"options": [{"device": "/srv"}]}]}]}]`: "allow_host_mounts",

		`"volumes": [".:/a", "secrets:/b", "local/new/f:/c", "../web/local:/d", "../alloc:/e", "../alloc/b:/f:ro", "../alloc/ours:/g"]`: "",

		`"cap_add": ["chown"], "security_opt": ["no-new-privileges"], "network_mode": "host"`: "",
	} {
		err := startWeb(t, driverconfig.Consents{}, members, links)
		if (err == nil) != (key == "") || err != nil && (!errors.Is(err, driver.ErrFatal) || !strings.Contains(err.Error(), "docker."+key)) {
			t.Errorf("%s: got %v, want the key %q", members, err, key)
		}
		if err := startWeb(t, everyConsent, members, links); err != nil {
			t.Errorf("%s, with consent: %v", members, err)
		}
	}
}

// A container that has its whole directory can leave such a link for its next run.
func TestNoConsentLetsALinkStandInForATasksOwnDirectory(t *testing.T) {
	for _, consent := range []driverconfig.Consents{{}, everyConsent} {
		err := startWeb(t, consent, `"command": "c"`, map[string]string{"web/local": "../db/secrets"})
		if !errors.Is(err, driver.ErrFatal) || !strings.Contains(err.Error(), "local") {
			t.Errorf("with %+v: got %v", consent, err)
		}
	}
}
