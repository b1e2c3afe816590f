//go:build linux

package jobs

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/sys/wait"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
)

// TestRealConsumers runs the configs of docs/integrations.md. Their ports are free in its namespace.
func TestRealConsumers(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"traefik", "prometheus", "promtool"} {
		testenv.Binary(t, program)
	}
	if !testenv.InNetns(t) {
		return
	}
	n := op.New(t)
	n.Agent = n.Harness.Agent("--http", "127.0.0.1:4646")
	startPrometheus(t, n) // It takes 5 s to find its targets.
	proxies := startTraefiks(t, n)
	traefikFollowsARollout(t, n, proxies)
	prometheusScrapes(t, n)

	// They have found the new agent.
	_, _, err := n.API.Jobs().Deregister("web", false, nil)
	op.Check(t, err)
	proxies.answer(t, "404")
}

// example returns the manual's block of code that begins with some text.
func example(t *testing.T, start string) string {
	page, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", "integrations.md"))
	op.Check(t, err)
	match := regexp.MustCompile("(?s)\n(" + regexp.QuoteMeta(start) + ".*?)```").FindSubmatch(page)
	if match == nil {
		t.Fatalf("integrations.md has no block that begins with %s", start)
	}
	return string(match[1])
}

// edit replaces each old text, which must be there, with its new one.
func edit(t *testing.T, text string, changes map[string]string) string {
	for old, replacement := range changes {
		op.Check(t, op.Want(strings.Contains(text, old), "%q is not in:\n%s", old, text))
		text = strings.ReplaceAll(text, old, replacement)
	}
	return text
}

func launch(t *testing.T, n *op.Node, program string, args ...string) {
	cmd := exec.Command(testenv.Binary(t, program), args...)
	cmd.Dir, cmd.Env = n.Dir, n.Env
	n.Launch(cmd)
}

func newToken(n *op.Node, role string) string {
	return strings.TrimSpace(n.Must("token", "create", role, "--role", role))
}

// fetch returns an answer's status and body, or why there is none.
func fetch(request *http.Request) string {
	response, err := (&http.Client{Timeout: testenv.Timeout}).Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body) // A part of it differs from what is wanted.
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

func askTraefik(port int) string {
	request, _ := http.NewRequest(http.MethodGet, fmt.Sprint("http://127.0.0.1:", port), nil)
	request.Host = "web.example.com"
	return fetch(request)
}

// traefiks are the ports of two, by how each learns of changes.
type traefiks map[string]int

func startTraefiks(t *testing.T, n *op.Node) traefiks {
	ports, token := traefiks{"watches": 8081, "polls": 8082}, newToken(n, "read")
	for mode, port := range ports {
		changes := map[string]string{":80": fmt.Sprint("127.0.0.1:", port), "TOKEN": token}
		if mode == "polls" {
			changes["watch: true"] = "refreshInterval: 200ms\n    stale: true"
		}
		launch(t, n, "traefik", "--configFile", n.File(mode+".yml", edit(t, example(t, "# traefik.yml"), changes)))
	}
	return ports
}

// answer waits until each has given an answer that begins as wanted.
func (ports traefiks) answer(t *testing.T, want string) {
	t.Helper()
	for mode, port := range ports {
		op.Eventually(t, func() error {
			got := askTraefik(port)
			return op.Want(strings.HasPrefix(got, want), "the Traefik that %s answers %q, want %q", mode, got, want)
		})
	}
}

// underLoad sends requests to each Traefik while work runs, and fails the test at any answer but those given.
func (ports traefiks) underLoad(t *testing.T, work func(), answers ...string) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer cancel()
	for mode, port := range ports {
		clients.Go(func() {
			counts := map[string]int{}
			for counts[askTraefik(port)]++; wait.Sleep(ctx, 10*time.Millisecond) == nil; {
				counts[askTraefik(port)]++
			}
			t.Logf("the Traefik that %s has answered %v", mode, counts)
			maps.DeleteFunc(counts, func(answer string, _ int) bool { return slices.Contains(answers, answer) })
			if len(counts) > 0 {
				t.Errorf("the Traefik that %s has answered %v, and not only %q", mode, counts, answers)
			}
		})
	}
	work()
}

func traefikFollowsARollout(t *testing.T, n *op.Node, proxies traefiks) {
	// Like a real server, it takes a while to listen.
	deploy := func(version string) {
		n.Submit(edit(t, example(t, `job "web"`), map[string]string{
			`command = "/usr/local/bin/web"`: fmt.Sprintf("command = \"/bin/sh\"\nargs = [\"-c\", \"sleep 0.5; VERSION=%s exec ${APP}\"]", version),
			`"10s"`:                          `"500ms"`, `"5s"`: `"3s"`,
		}))
	}

	proxies.answer(t, "404")
	deploy("one")
	deployed(n, 0, messages.DeploymentSuccessful)
	proxies.answer(t, "200 one")
	proxies.underLoad(t, func() {
		deploy("two")
		n.Await("web", "a healthy canary", func(j op.Job) bool {
			return j.Deployments[0].Version == 1 && j.Deployments[0].Groups[0].Healthy == 1
		})
	}, "200 one")
	proxies.underLoad(t, func() {
		n.Must("promote", "web")
		deployed(n, 1, messages.DeploymentSuccessful)
		n.Serves("web", 2, "two")
	}, "200 one", "200 two")
	proxies.underLoad(t, func() {
		n.Agent.Kill()
		n.Again()
		listed, _, err := n.API.Services().Get("web", nil)
		op.Check(t, op.Want(len(listed) == 2, "the next agent lists %v (%v)", listed, err))
	}, "200 two")
}

func startPrometheus(t *testing.T, n *op.Node) {
	config := edit(t, example(t, "# prometheus.yml"), map[string]string{"/etc/prometheus/troupe-token": n.File("metrics-token", newToken(n, "metrics")+"\n")})
	config += `  - job_name: stranger
    static_configs: [{targets: ["127.0.0.1:4646"]}]
global: {scrape_interval: 1s}
`
	launch(t, n, "prometheus", "--config.file", n.File("prometheus.yml", config), "--web.listen-address", "127.0.0.1:9090", "--storage.tsdb.path", "samples")
}

func prometheusScrapes(t *testing.T, n *op.Node) {
	shows := func(path, pattern string) {
		t.Helper()
		request, err := http.NewRequest(http.MethodGet, "http://127.0.0.1:9090/api/v1/"+path, nil)
		op.Check(t, err)
		op.Eventually(t, func() error {
			answer := fetch(request)
			return op.Want(regexp.MustCompile(pattern).MatchString(answer), "nothing matches %s in %s", pattern, answer)
		})
	}
	shows("query?query=troupe_replicas_healthy", `"job":"troupe","job_id":"web".*,"2"]`)
	shows("targets?scrapePool=stranger", `"lastError":"server returned HTTP status 403`)

	metrics, err := n.Get("/metrics")
	op.Check(t, err)
	check := exec.Command(testenv.Binary(t, "promtool"), "check", "metrics")
	check.Stdin = bytes.NewReader(metrics)
	if output, err := check.CombinedOutput(); err != nil {
		t.Errorf("promtool check metrics: %v\n%s", err, output)
	}
}
