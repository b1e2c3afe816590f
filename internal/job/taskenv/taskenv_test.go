package taskenv_test

import (
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
)

func scope(task string, change func(*messages.Node, *messages.Group)) taskenv.Scope {
	node := &messages.Node{
		Datacenter: "dc1", Region: "global", AllocDir: "/data/alloc", Address: "127.0.0.1",
		Attributes: map[string]string{"kernel.name": "linux"}, Meta: map[string]string{"rack": "r1"},
		Drivers:   map[string]messages.DriverTraits{"raw_exec": {}, "docker": {Isolated: true}},
		ConsulEnv: map[string]string{"CONSUL_HTTP_ADDR": "127.0.0.1:9500"},
	}
	job := &messages.Job{
		Key: messages.JobKey{Namespace: "default", ID: "shop"}, Name: "shop", Meta: map[string]string{"tier": "job", "dotted.key": "d", "with-dash": "${node.datacenter}"},
		Groups: []messages.Group{{Name: "g", Meta: map[string]string{"tier": "group"}, Tasks: []messages.Task{
			{
				Name: "web", Driver: "raw_exec", Meta: map[string]string{"tier": "task"}, Resources: messages.Resources{CPU: 100, MemoryMB: 300},
				Env: map[string]string{"a.b-c": "${NOMAD_PORT_admin_ui} ${attr.kernel.name} ${meta.rack} ${NOPE}"},
			},
			{Name: "proxy", Driver: "docker", Role: messages.Role{Kind: messages.SidecarRole, Service: "count-api"}},
		}}},
	}
	if change != nil {
		change(node, &job.Groups[0])
	}
	return taskenv.NewScope(node, job, messages.Placement{
		ID: "0123456789ab", Job: job.Key, Group: "g", Index: 2,
		Ports: []messages.HostPort{{Label: "admin-ui", IP: "::1", Port: 18201, To: 8080}, {Label: "db", Task: "proxy", IP: "127.0.0.1", Port: 5, To: 5}},
	}, task)
}

func expect(t *testing.T, env map[string]string, want string) {
	t.Helper()
	for line := range strings.Lines(strings.TrimSpace(want)) {
		name, value, set := strings.Cut(strings.TrimSpace(line), "=")
		if got, ok := env[name]; got != value || ok != set {
			t.Errorf("%s is %q (set: %v), want %q", name, got, ok, value)
		}
	}
}

func TestATaskGetsNomadsEnvironment(t *testing.T) {
	expect(t, scope("web", nil).Env(), `
		NOMAD_SHORT_ALLOC_ID=01234567
		NOMAD_ALLOC_NAME=shop.g[2]
		NOMAD_ALLOC_INDEX=2
		NOMAD_DC=dc1
		NOMAD_ALLOC_DIR=/data/alloc/0123456789ab/alloc
		NOMAD_TASK_DIR=/data/alloc/0123456789ab/web/local
		NOMAD_SECRETS_DIR=/data/alloc/0123456789ab/web/secrets
		NOMAD_CPU_LIMIT=100
		NOMAD_MEMORY_LIMIT=300
		NOMAD_META_tier=task
		NOMAD_META_TIER=task
		NOMAD_META_dotted.key=d
		NOMAD_META_WITH_DASH=dc1
		NOMAD_PORT_admin_ui=8080
		NOMAD_ALLOC_PORT_admin-ui=8080
		NOMAD_HOST_PORT_admin_ui=18201
		NOMAD_HOST_IP_admin-ui=::1
		NOMAD_ADDR_admin_ui=[::1]:18201
		NOMAD_PORT_proxy_db=5
		NOMAD_PORT_db
		CONSUL_HTTP_ADDR
		a.b-c=8080 linux r1 ${NOPE}`)
	expect(t, scope("proxy", nil).Env(), "NOMAD_SECRETS_DIR=/secrets\nNOMAD_ALLOC_DIR=/alloc\nNOMAD_PORT_db=5\nNOMAD_META_tier=group")
}

func TestEveryAddressAndPathWorksFromWhereTheTaskRuns(t *testing.T) {
	native := func(bridge bool, dir string) map[string]string {
		return scope("web", func(n *messages.Node, g *messages.Group) {
			n.AllocDir, g.Network.Bridge, g.Tasks[0].Role.Kind = dir, bridge, messages.NativeRole
			g.Services = []messages.Service{{Connect: &messages.Connect{Sidecar: &messages.Sidecar{
				Upstreams: []messages.Upstream{{Name: "count-api", BindAddress: "127.0.0.5", BindPort: 8080}},
			}}}}
		}).Env()
	}
	expect(t, native(false, "/d"), "CONSUL_HTTP_ADDR=127.0.0.1:9500\nNOMAD_UPSTREAM_ADDR_count-api=127.0.0.5:8080\nNOMAD_UPSTREAM_IP_count_api=127.0.0.5")
	expect(t, native(true, "/d"), "CONSUL_HTTP_ADDR=unix:///d/0123456789ab/alloc/tmp/consul_http.sock\nCONSUL_TLS_SERVER_NAME=localhost")
	expect(t, native(true, "/"+strings.Repeat("d", 80)), "CONSUL_HTTP_ADDR=unix://../alloc/tmp/consul_http.sock")
}

func TestAnUpstreamsNameMayComeFromMetaAndMetaFromAnUpstream(t *testing.T) {
	expect(t, scope("web", func(_ *messages.Node, g *messages.Group) {
		g.Meta = map[string]string{"up": "db", "url": "pg://${NOMAD_UPSTREAM_ADDR_db}"}
		g.Services = []messages.Service{{Connect: &messages.Connect{Sidecar: &messages.Sidecar{
			Upstreams: []messages.Upstream{{Name: "${NOMAD_META_up}", BindPort: 5432}},
		}}}}
	}).Env(), "NOMAD_UPSTREAM_ADDR_db=127.0.0.1:5432\nNOMAD_META_url=pg://127.0.0.1:5432")
}

func TestEachEnvoyHasItsOwnAdminAndReadyAddress(t *testing.T) {
	seen := map[string]bool{}
	for _, id := range []messages.AllocID{"one", "two"} {
		for _, task := range []string{"web", "proxy"} {
			s := scope(task, nil)
			s.Placement.ID = id
			admin, ready := s.EnvoyAddrs()
			seen[admin], seen[ready] = true, true
		}
	}
	if len(seen) != 8 {
		t.Errorf("four proxies on the host's network share addresses: %v", seen)
	}
}

func TestErrorsNameTheServiceAndTheLabel(t *testing.T) {
	_, err := scope("", func(_ *messages.Node, g *messages.Group) {
		g.Services = []messages.Service{{Name: "api", Port: "htpp"}}
	}).Endpoints(taskenv.Advertising{})
	if err == nil || !strings.Contains(err.Error(), `service "api": port "htpp"`) {
		t.Errorf("an unknown label gives %v", err)
	}
	if _, err := scope("proxy", nil).ProxyService(); err == nil || !strings.Contains(err.Error(), `"count-api"`) {
		t.Errorf("a proxy without its service gives %v", err)
	}
}

func TestATaskIsToldItsCoresAsRanges(t *testing.T) {
	web, proxy := scope("web", nil), scope("proxy", nil)
	web.Placement.Cores = map[string][]int{"web": {9, 2, 0, 1, 5, 8, 5}}
	proxy.Placement = web.Placement
	expect(t, web.Env(), "NOMAD_CPU_CORES=0-2,5,8-9")
	expect(t, proxy.Env(), "NOMAD_CPU_CORES")
}
