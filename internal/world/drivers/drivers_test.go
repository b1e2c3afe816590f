package drivers

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/messages"
)

func TestCheckListsEveryFinding(t *testing.T) {
	for _, test := range []struct {
		driver, config string
		want           []string
	}{
		{"raw_exec", ``, []string{"command false command is required"}},
		{"raw_exec", `[]`, []string{" false the block is not a JSON object", "command false"}},
		{"raw_exec", `{"command": "c", "work_dir": "${NOMAD_TASK_DIR}", "pid_mode": "host"}`, []string{`pid_mode false unknown key "pid_mode"`}},
		{"raw_exec", `{"command": "c", "oom_score_adj": -5}`, []string{`oom_score_adj false oom_score_adj is "-5", but must be from 0 to 1000`}},
		{"docker", `{"image": "i", "oom_score_adj": 1001, "cpu_cfs_period": 10}`, []string{"oom_score_adj false", "cpu_cfs_period false"}},
		{"exec", `{"command": "c", "work_dir": "${NOMAD_TASK_DIR}", "pid_mode": "host"}`, []string{"config.pid_mode needs exec.allow_host_namespaces"}},
		{"exec", `{"command": ["a"], "args": "b", "work_dir": "c", "ipc_mode": "d"}`, []string{
			"args false args must be a list of strings", "command false command must be a string",
			"work_dir false work_dir must be an absolute path", `ipc_mode false ipc_mode is "d"`,
		}},
		{"docker", `{"image": "i", "auth": [{"pasword": "s"}], "logging": [{}, {}], "pids_limit": -1, "ulimit": {"nofile": "a:b"},
			"volumes": ["a"], "mount": [{"type": "bind"}], "healthchecks": [{"disable": true}], "uts_mode": "r", "advertise_ipv6_address": false}`, []string{
			`auth false unknown key "auth.pasword"; did you mean "password"?`, "healthchecks true healthchecks is ignored",
			"logging false logging must be a single block", "pids_limit false", "uts_mode false uts_mode is not supported",
			"mount false a mount needs a target", "mount false a bind mount needs a source", "volumes false", "ulimit false",
		}},
		{"docker", `{"image": "i", "privileged": true, "cap_add": ["A"], "pid_mode": "host", "ipc_mode": "container:c",
			"devices": [{"host_path": "/d"}], "security_opt": ["seccomp=unconfined"], "volumes": ["../../x:/x", "../alloc:/y", "named:/z"],
			"mount": [{"type": "bind", "source": "/h", "target": "/h"}]}`, []string{
			"config.privileged needs docker.allow_privileged", "config.cap_add needs docker.allow_caps",
			"config.pid_mode needs docker.allow_host_namespaces", "config.ipc_mode needs docker.allow_host_namespaces",
			"config.devices needs docker.allow_devices", "config.security_opt needs docker.allow_privileged",
			"config.volumes needs docker.allow_host_mounts", "config.mount needs docker.allow_host_mounts",
		}},
		{"docker", `{"image": "i", "network_mode": "container:c", "volumes": ["../db/secrets:/x", "../web/secrets:/y"],
			"mount": [{"target": "/v", "volume_options": {"driver_config": {"options": {"device": "/h"}}}}]}`, []string{
			"config.network_mode needs docker.allow_host_namespaces", "config.mount needs docker.allow_host_mounts", "config.volumes needs docker.allow_host_mounts",
		}},
	} {
		descriptor, _ := Lookup(test.driver)
		report := descriptor.Check(driverconfig.Task{Name: "web", Config: []byte(test.config)})
		var got []string
		for _, f := range report.Findings {
			got = append(got, fmt.Sprintf("%s %t %s", f.Key, f.Warning, f.Message))
		}
		for _, need := range report.Needs {
			if !need.Default {
				got = append(got, need.Key+" needs "+need.Consent)
			}
		}
		if !slices.EqualFunc(got, test.want, strings.HasPrefix) {
			t.Errorf("%s\ngives %q\nwant %q", test.config, got, test.want)
		}
	}
}

// mayName lists the source that may hold a built-in driver's name as a string, or import its package.
var mayName = map[string]string{
	"internal/world/drivers/":           "the drivers and their list",
	"jobspec/inject.go":                 "Nomad's default for a Connect proxy",
	"internal/sim/run/":                 "writes jobs",
	"internal/sim/check/senders.go":     "holds the traits to what they should say",
	"bench/":                            "writes jobs",
	"e2e/":                              "writes jobs",
	"internal/test/":                    "starts a Docker engine",
	"internal/world/keeper/protocol.go": "an operation is called exec",
	"internal/world/keeper/cgroup/host_linux.go": "a cgroup is called exec",
}

func TestOnlyTheDriversKnowTheirNames(t *testing.T) {
	root, files := testenv.Root(t), token.NewFileSet()
	forbidden := Names()
	for _, b := range builtin {
		// Each descriptor's Check is a function of its driver's package.
		function := runtime.FuncForPC(reflect.ValueOf(b.Check).Pointer()).Name()
		pkg, _, _ := strings.Cut(path.Base(function), ".")
		forbidden = append(forbidden, path.Dir(function)+"/"+pkg)
	}
	actors := 0
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return err
		}
		for allowed := range mayName {
			if strings.HasPrefix(name, allowed) {
				return nil
			}
		}
		file, err := parser.ParseFile(files, filepath.Join(root, name), nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		if strings.HasPrefix(name, "actors/") {
			actors++
		}
		for node := range ast.Preorder(file) {
			if literal, ok := node.(*ast.BasicLit); ok && literal.Kind == token.STRING {
				if text, _ := strconv.Unquote(literal.Value); slices.Contains(forbidden, text) {
					t.Errorf("%s names the driver %s; give the driver a trait, and read that", files.Position(literal.Pos()), literal.Value)
				}
			}
		}
		return nil
	})
	if err != nil || actors == 0 {
		t.Fatalf("read %d files of the actors: %v", actors, err)
	}
}

type custom struct {
	driver.Driver
	traits driver.Traits
}

func (c custom) Traits() driver.Traits { return c.traits }

func TestADriverInheritsOnlyFromTheOneThatItReplaces(t *testing.T) {
	got := Traits(map[string]driver.Driver{
		"docker": custom{}, "exec": custom{}, "raw_exec": custom{traits: driver.Traits{Isolated: true}},
		"podman": custom{traits: driver.Traits{Image: true, StopSignal: syscall.SIGQUIT}},
		"jail":   custom{traits: driver.Traits{DefaultUser: "www", EnvoyImage: true, QuickStart: true}},
	})
	want := map[string]messages.DriverTraits{
		"docker":   {ImageUser: true, EnvoyImage: true, LimitsMemory: true},
		"exec":     {DefaultUser: "nobody", QuickStart: true, LimitsMemory: true},
		"raw_exec": {Isolated: true, QuickStart: true},
		"podman":   {Image: true, ImageUser: true, StopSignal: "SIGQUIT"},
		"jail":     {DefaultUser: "www", EnvoyImage: true, QuickStart: true},
	}
	for name, traits := range want {
		if got[name] != traits {
			t.Errorf("%s: got %+v, want %+v", name, got[name], traits)
		}
	}
}

// Decode panics on a target of a type that it does not know, once a job sets that key.
func TestEveryKeyOfEveryDriverCanBeDecoded(t *testing.T) {
	var decodeEach func(driverconfig.Keys)
	decodeEach = func(keys driverconfig.Keys) {
		for name, target := range keys {
			driverconfig.Decode([]byte(`{"`+name+`": 1}`), keys)
			switch nested := target.(type) {
			case driverconfig.Block:
				decodeEach(nested())
			case driverconfig.Blocks:
				decodeEach(nested())
			}
		}
	}
	for _, b := range builtin {
		decodeEach(b.Keys())
	}
	defer func() {
		if recover() == nil {
			t.Error("a key that is decoded into an int is silently ignored")
		}
	}()
	decodeEach(driverconfig.Keys{"seconds": new(int)})
}
