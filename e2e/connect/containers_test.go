package connect_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

// containerJob is a job of one container. Config, task and group are HCL for those blocks.
func containerJob(id, config, task, group string) string {
	return fmt.Sprintf("job %q {\ngroup \"g\" {\n%s\ntask \"main\" {\ndriver = \"docker\"\nconfig {\n%s\n}\n%s\n}\n}\n}", id, group, config, task)
}

type containerRig struct {
	docker *testenv.Docker
	consul *testenv.Consul
	probe  string
}

func (r containerRig) node(t *testing.T) *operator.Node {
	n := operator.New(t)
	n.Setenv("TROUPE_DOCKER_HOST", r.docker.Host)
	n.Setenv("CONSUL_HTTP_ADDR", r.consul.Addr)
	return n
}

func TestContainers(t *testing.T) {
	if !inNetns(t) {
		return
	}
	r := containerRig{testenv.StartDocker(t), testenv.StartConsul(t, testenv.ConsulOptions{}), testenv.BuildStatic(t, "./internal/world/drivers/docker/testdata/probe")}
	r.docker.ImportImage("lab:1", map[string]string{"/probe": r.probe}, `ENTRYPOINT ["/probe"]`)
	t.Run("one on a network of Docker's is advertised there", r.advertised)
	t.Run("one with Nomad's labels sees the new text of a mounted file", r.mountedFile)
	t.Run("a volume from before the upgrade stays its job's", r.storedVolume)
	t.Run("an image is pulled with the node's login, and goes after its last use", r.pulledImage)
	t.Run("an image is pulled with the login in a secret block", r.secretLogin)
	t.Run("its output is chosen by time and by run", r.indexedOutput)
}

func (r containerRig) indexedOutput(t *testing.T) {
	n := r.node(t).Boot("")
	n.Submit(containerJob("talker", "image = \"lab:1\"\nargs = [\"say=early\", \"await=/local/go\", \"say=late\", \"await=/never\"]", `kill_timeout = "1s"`, ""))
	alloc := n.Running("talker", 1)[0]
	n.Until("early", "logs", "talker")
	time.Sleep(600 * time.Millisecond) // Times are kept to a second.
	since := time.Now().Format(time.RFC3339Nano)
	time.Sleep(600 * time.Millisecond)
	operator.Check(t, os.WriteFile(n.Path(alloc, "main/local/go"), nil, 0o644))
	n.Until(`\Alate\n\z`, "logs", "--since", since, "talker")
	n.Must("restart", "talker")
	n.Until(`\A(early\nlate\n){2}\z`, "logs", "talker")
	for _, run := range []string{"1", "2"} {
		if got, err := n.Get("/v1/client/fs/logs/" + string(alloc.ID) + "?plain=true&run=" + run); string(got) != "early\nlate\n" {
			t.Errorf("run %s has written %q, %v", run, got, err)
		}
	}
	n.Stop("talker")
}

func (r containerRig) advertised(t *testing.T) {
	r.docker.Call(http.MethodPost, "/networks/create", `{"Name": "own", "IPAM": {"Config": [{"Subnet": "10.99.0.0/24"}]}}`)
	n := r.node(t).Boot("")
	modes := map[string]string{"auto": "", "driver": `address_mode = "driver"`, "host": ""} // of a service, and of its check
	for _, provider := range []string{"consul", "nomad"} {
		var services string
		for mode, check := range modes {
			services += fmt.Sprintf("service {\nname = %q\naddress_mode = %[1]q\nprovider = %q\nport = \"http\"\n"+
				"check {\ntype = \"tcp\"\ninterval = \"1s\"\ntimeout = \"1s\"\n%s\n}\n}\n", mode, provider, check)
		}
		n.Submit(containerJob(provider, "image = \"lab:1\"\nargs = [\"serve=:80\"]\nnetwork_mode = \"own\"\nports = [\"http\"]",
			services, "network {\nport \"http\" { to = 80 }\n}\nupdate { min_healthy_time = \"10ms\" }\nrestart { delay = \"10ms\" }"))
	}
	advertised := func(provider, name string) string {
		if provider == "nomad" {
			if found, _, _ := n.API.Services().Get(name, nil); len(found) == 1 {
				return fmt.Sprint(found[0].Address, ":", found[0].Port)
			}
		} else if found, _, _ := r.consul.Client.Health().Service(name, "", true, nil); len(found) == 1 {
			return fmt.Sprint(found[0].Service.Address, ":", found[0].Service.Port)
		}
		return ""
	}
	expect := func(provider string) {
		t.Helper()
		operator.Eventually(t, func() error {
			auto, driver, host := advertised(provider, "auto"), advertised(provider, "driver"), advertised(provider, "host")
			return operator.Want(strings.HasPrefix(auto, "10.99.0.") && driver == auto && strings.HasPrefix(host, "127.0.0.1:") && answers(auto) && answers(host),
				"%s has %q, %q and %q", provider, auto, driver, host)
		})
	}
	expect("consul")
	expect("nomad")
	operator.Eventually(t, func() error {
		deployment, _, err := n.API.Jobs().LatestDeployment("nomad", nil)
		return operator.Want(deployment != nil && deployment.Status == "successful", "its checks have not passed: %v, %v", deployment, err)
	})
	allocs := append(n.Running("consul", 1), n.Running("nomad", 1)...)
	n.Agent.Kill()
	// A container that has ended frees its address, and another takes it.
	was := advertised("consul", "auto")
	n.Kill(operator.MainTask(allocs[0]).PID, syscall.SIGKILL)
	r.docker.Call(http.MethodPost, "/containers/create?name=other", `{"Image": "lab:1", "Cmd": ["await=/never"], "HostConfig": {"NetworkMode": "own"}}`)
	testenv.Eventually(t, "the container's end", func() bool {
		return strings.Contains(string(r.docker.Call(http.MethodGet, `/containers/json?filters={"status":["exited"]}`, "")), string(allocs[0].ID))
	})
	r.docker.Call(http.MethodPost, "/containers/other/start", "")
	n.Again()
	expect("consul")
	expect("nomad")
	if now := advertised("consul", "auto"); now == was {
		t.Errorf("the address is still %s", now)
	}
	n.Undisturbed(allocs[1])
	n.Stop("consul")
	n.Stop("nomad")
}

func answers(address string) bool {
	conn, err := net.DialTimeout("tcp", address, time.Second)
	if err != nil {
		return false
	}
	defer conn.Close()
	answer, _ := io.ReadAll(conn)
	return string(answer) == "served"
}

func (r containerRig) mountedFile(t *testing.T) {
	n := r.node(t).Boot(`name = "box"`)
	n.SetKey(r.consul, "word", "old")
	n.Submit(containerJob("mounted", "image = \"lab:1\"\nvolumes = [\"local/word:/etc/word\"]\n"+`args = ["cat=/etc/word", "hup", "cat=/etc/word", "hup"]`, `template {
	  data = "{{ key \"word\" }}\n"
	  destination = "local/word"
	  change_mode = "signal"
	  change_signal = "SIGHUP"
	  splay = "0s"
	}`, ""))
	alloc := n.Running("mounted", 1)[0]
	awaitLog(t, n, alloc, "main", "^old\nlistening$")

	var found []struct{ Labels map[string]string }
	operator.Check(t, json.Unmarshal(r.docker.Call(http.MethodGet, `/containers/json?filters={"label":["com.hashicorp.nomad.alloc_id=`+string(alloc.ID)+`"]}`, ""), &found))
	for name, want := range map[string]string{"job_name": "mounted", "job_id": "mounted", "task_group_name": "g", "task_name": "main", "namespace": "default", "node_name": "box"} {
		if len(found) != 1 || found[0].Labels["com.hashicorp.nomad."+name] != want {
			t.Errorf("want one container with the %s %q, got %v", name, want, found)
		}
	}

	n.Agent.Kill()
	n.Again()
	n.SetKey(r.consul, "word", "newer")
	if got := awaitLog(t, n, alloc, "main", "hangup\n(.*)\n")[1]; got != "newer" {
		t.Errorf("the container read %q", got)
	}
	n.Stop("mounted")
	if left := n.Mounts(); len(left) > 0 {
		t.Errorf("these mounts are left: %q", left)
	}
}

func (r containerRig) storedVolume(t *testing.T) {
	r.docker.Call(http.MethodPost, "/volumes/create", `{"Name": "db-data"}`)
	n := r.node(t).Boot("docker { nomad_labels = false }")
	job := containerJob("db", "image = \"lab:1\"\nargs = [\"hup\"]\nmount {\nsource = \"${NOMAD_JOB_NAME}-data\"\ntarget = \"/v\"\n}", "", operator.Once)
	n.Submit(job)
	n.Dead("db")
	n.Says("db", "docker.allow_volumes")
	// An earlier release has stored the same, and has left no such file.
	n.Agent.Stop()
	operator.Check(t, os.Remove(filepath.Join(n.DataDir, "docker", "inherited.json")))
	n.Again()
	n.Submit(strings.Replace(job, "hup", "trap", 1))
	n.Running("db", 1)
	if running := string(r.docker.Call(http.MethodGet, "/containers/json", "")); strings.Contains(running, "com.hashicorp.nomad") {
		t.Errorf("nomad_labels is off, and the engine has %s", running)
	}
	n.Stop("db")
}

func (r containerRig) secretLogin(t *testing.T) {
	const password = `a "pass" ${word}`
	registry := testenv.StartRegistry(t, r.probe, func(w http.ResponseWriter, req *http.Request) bool {
		return testenv.RequireLogin(w, req, "me", password)
	})
	n := r.node(t).Boot("")
	_, _, err := n.API.Variables().Create(&nomad.Variable{Path: "nomad/jobs", Items: nomad.VariableItems{"user": "me", "password": password}}, nil)
	operator.Check(t, err)
	n.Submit(containerJob("login", fmt.Sprintf(`image = %q
		args = ["hup"]
		auth {
			username = "${secret.registry.user}"
			password = "${secret.registry.password}"
		}`, registry.Push("private:1", "secret")), "secret \"registry\" {\nprovider = \"nomad\"\npath = \"nomad/jobs\"\n}", ""))
	n.Running("login", 1)
	n.Stop("login")
}

func (r containerRig) pulledImage(t *testing.T) {
	const password = "registry-password"
	registry := testenv.StartRegistry(t, r.probe, func(w http.ResponseWriter, req *http.Request) bool {
		return testenv.RequireLogin(w, req, "me", password)
	})
	image, n := registry.Push("app:1", "1"), r.node(t)
	auth := base64.StdEncoding.EncodeToString([]byte("me:" + password))
	n.Boot(fmt.Sprintf("gc { keep_images = \"1s\" }\ndocker { auth_config = %q }", n.File("config.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, registry.Host, auth))))
	n.Submit(containerJob("pulled", fmt.Sprintf("image = %q\nargs = [\"hup\"]", image), "", ""))
	n.Running("pulled", 1)
	n.Stop("pulled")
	log := n.Agent.Stop().Stderr
	n.Again()
	operator.Eventually(t, func() error {
		images := string(r.docker.Call(http.MethodGet, "/images/json", ""))
		return operator.Want(!strings.Contains(images, registry.Host) && strings.Contains(images, "lab:1"), "the engine has %s", images)
	})
	operator.Check(t, filepath.WalkDir(n.DataDir, func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.Type().IsRegular() {
			content, _ := os.ReadFile(path)
			log += string(content)
		}
		return nil
	}))
	if strings.Contains(log, password) || strings.Contains(log, auth) {
		t.Error("the login is in the agent's log or its data directory")
	}
}
