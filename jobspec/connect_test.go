package jobspec_test

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

// registrations holds jobs, with what Nomad 1.6.3 stored and sent to Consul for each.
const registrations = "../internal/test/testdata/registrations"

func eachRegistration(t *testing.T, test func(t *testing.T, base, src string)) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(registrations, "*"+extension))
	if len(paths) == 0 {
		t.Fatal("no jobs in " + registrations)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) { test(t, strings.TrimSuffix(path, extension), string(read(t, path))) })
	}
}

func TestInjectionMatchesNomads(t *testing.T) {
	checkPort := regexp.MustCompile(`_ck_[0-9a-f]{6}`) // a hash of Nomad's own structs
	normal := func(job *api.Job) any {
		for _, group := range job.TaskGroups {
			for _, network := range group.Networks {
				for _, ports := range [][]api.Port{network.ReservedPorts, network.DynamicPorts} {
					for i := range ports {
						ports[i].HostNetwork = strings.TrimPrefix(ports[i].HostNetwork, "default")
					}
				}
			}
		}
		text, _ := json.Marshal(job)
		return tree(t, json.RawMessage(checkPort.ReplaceAll(text, nil)))
	}
	// What the record leaves out, and where Troupe differs on purpose: it adds no constraints on Consul's version,
	// leaves sidecar_task as written, and gives a gateway its bind addresses on registration.
	expected := regexp.MustCompile(`^\.(\w+|TaskGroups\[\d+\]\.(Count|Meta|EphemeralDisk|Migrate|Update|Re\w+Policy)):|` +
		`\.(Constraints|Cluster|SidecarTask\S*|EnvoyGatewayBindAddresses|custom\.Name|EnvoyGatewayNoDefaultBind):|MeshGateway: got <nil>, want .*"Mode":""`)
	// A sidecar_task does not reset these to an ordinary task's defaults, as it does on Nomad.
	kept := regexp.MustCompile(`Tasks\[\d+\]\.(Resources\.\w+|LogConfig\.\w+|ShutdownDelay):`)

	eachRegistration(t, func(t *testing.T, base, src string) {
		var stored api.Job
		if err := json.Unmarshal(read(t, base+".stored.json"), &stored); err != nil {
			t.Fatal(err)
		}
		file := parse(t, src, jobspec.Options{})
		got := file.Effective()
		for i, group := range file.Job.TaskGroups {
			for j := range group.Tasks { // of a written task, the record has only this
				task := got.TaskGroups[i].Tasks[j]
				*task = api.Task{Name: task.Name, Kind: task.Kind, Services: task.Services}
			}
		}
		for _, d := range differences("", normal(got), normal(&stored)) {
			if !expected.MatchString(d) && (!kept.MatchString(d) || !strings.Contains(src, "sidecar_task")) {
				t.Error(d)
			}
		}
	})
}

func TestConfigEntriesMatchNomads(t *testing.T) {
	eachRegistration(t, func(t *testing.T, base, src string) {
		var sent struct {
			Entries []map[string]any `json:"config_entries"`
		}
		if err := json.Unmarshal(read(t, base+".json"), &sent); err != nil {
			t.Fatal(err)
		}
		for _, entry := range sent.Entries {
			if tls, _ := entry["TLS"].(map[string]any); tls["Enabled"] == false {
				delete(entry, "TLS")
			}
		}
		var entries []json.RawMessage
		for _, group := range compile(t, src).Groups {
			for _, s := range group.Services {
				if s.Connect != nil && s.Connect.Gateway != nil && s.Connect.Gateway.Entry != "" {
					entries = append(entries, json.RawMessage(s.Connect.Gateway.Entry))
				}
			}
		}
		same(t, differences("", tree(t, entries), tree(t, sent.Entries)), nil)
	})
}

func TestEffectiveJobCompilesToTheSameSpecWithNoNewWarning(t *testing.T) {
	eachRegistration(t, func(t *testing.T, _, src string) {
		want := compile(t, src)
		got, problems := (&jobspec.File{Job: parse(t, src, jobspec.Options{}).Effective()}).Compile(jobspec.CompileOptions{})
		expect(t, problems, "datacenters is ignored")
		for i := range got.Groups {
			got.Groups[i].Update.Explicit = false // the default update block is now written out
		}
		same(t, got.Groups, want.Groups)
	})
}

func TestSidecarTaskOverridesOnlyWhatItSets(t *testing.T) {
	proxy := func(lines ...string) messages.Task {
		return compile(t, inGroup(bridge+service(block("connect", "sidecar_service {}", block("sidecar_task", lines...))))).Groups[0].Tasks[1]
	}
	want := proxy()
	same(t, want.Role, messages.Role{Kind: messages.SidecarRole, Service: "s"})
	same(t, want.Resources, messages.Resources{CPU: 250, MemoryMB: 128})
	same(t, want.Logs, messages.Logs{MaxFiles: 2, MaxFileSizeMB: 2})
	same(t, want.ShutdownDelay, 5*time.Second)

	want.Resources.MemoryMB, want.Logs.MaxFiles = 64, 7
	want.Config = messages.JSON(strings.Replace(string(want.Config), "${meta.connect.sidecar_image}", "own", 1))
	same(t, proxy("resources { memory = 64 }", "logs { max_files = 7 }", `config { image = "own" }`), want)

	want = proxy()
	want.Name, want.Driver, want.Config, want.ShutdownDelay = "p", "exec", `{"command":"envoy"}`, 0
	same(t, proxy(`name = "p"`, `driver = "exec"`, `config { command = "envoy" }`, `shutdown_delay = "0s"`), want)
}

func TestSidecarReachesTheSpec(t *testing.T) {
	group := compile(t, inGroup(block("network", `mode = "bridge"`, `port "web" { to = 8080 }`)+block("service",
		`name = "${NOMAD_JOB_NAME}-api"`, `port = "web"`,
		check(`type = "http"`, `path = "/up"`, "expose = true"),
		block("connect", block("sidecar_service", `tags = ["a"]`, block("proxy", `config { n = 1 }`,
			upstream(`mesh_gateway { mode = "default" }`, `datacenter = "far"`))))))).Groups[0]
	exposed := group.Services[0].Checks[0].Port
	if !strings.HasPrefix(exposed, "svc_j-api_ck_") {
		t.Errorf("the check's port is %q", exposed)
	}
	same(t, group.Network.Ports, []messages.Port{{Label: "web", To: 8080}, {Label: "connect-proxy-j-api", To: -1}, {Label: exposed, To: -1}})
	same(t, group.Services[0].Connect, &messages.Connect{Sidecar: &messages.Sidecar{
		Port: "connect-proxy-j-api", Tags: []string{"a"}, Config: `{"n":1}`,
		Upstreams: []messages.Upstream{{Name: "u", BindPort: 1, Datacenter: "far"}},
		Expose:    []messages.ExposePath{{Path: "/up", LocalPathPort: 8080, ListenerPort: exposed}},
	}})
}

func TestJobsOwnProxyTaskIsNotDoubled(t *testing.T) {
	own := block(`task "own"`, `kind = "connect-proxy:s"`, `driver = "exec"`, `config { command = "envoy" }`)
	tasks := compile(t, inGroup(bridge+service(block("connect", "sidecar_service {}"))+own)).Groups[0].Tasks
	if len(tasks) != 2 || slices.IndexFunc(tasks, func(task messages.Task) bool { return task.Role.Proxy() }) != 0 {
		t.Errorf("got %+v", tasks)
	}
}

func TestOnlyTaskOfAGroupIsItsNativeTask(t *testing.T) {
	task := compile(t, inGroup(service(`connect { native = true }`))).Groups[0].Tasks[0]
	same(t, task.Role, messages.Role{Kind: messages.NativeRole, Service: "s"})
}
