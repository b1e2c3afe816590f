package ui

import (
	"fmt"
	"html"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/access"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/sim"
)

// fixture serves a simulated node. The tests in e2e/web have a real one, and a browser.
type fixture struct {
	*testing.T
	node    *sim.Node
	handler http.Handler
}

func newFixture(t *testing.T, options Options) fixture {
	t.Parallel()
	node := sim.New(sim.Config{Seed: 1, ManualClock: true})
	return fixture{t, node, access.As(access.Owner(), New(node.Node, options))}
}

func (f fixture) file(id, group, task string) *jobspec.File {
	f.Helper()
	file, err := jobspec.Parse("job.hcl", fmt.Appendf(nil, `job %q {
		group "g" {
			%s
			task "main" {
				driver = "raw_exec"
				config { command = "serve" }
				%s
			}
		}
	}`, id, group, task), jobspec.Options{})
	testenv.Check(f, err)
	return file
}

// run submits a job, and lets it settle.
func (f fixture) run(id, group, task string) {
	f.Helper()
	_, err := f.node.Submit(f.Context(), f.file(id, group, task))
	testenv.Check(f, err)
	f.node.Advance(time.Minute)
}

func (f fixture) do(method, url string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(f.Context(), method, url, nil)
	f.handler.ServeHTTP(w, r)
	return w
}

// expect makes a request, whose answer must have a status and some texts.
func (f fixture) expect(method, url string, status int, texts ...string) string {
	f.Helper()
	w := f.do(method, url)
	body := html.UnescapeString(w.Body.String())
	for _, text := range append(texts, "") {
		if w.Code != status || !strings.Contains(body, text) {
			f.Fatalf("%s %s: want %d with %q, got %d:\n%s", method, url, status, text, w.Code, body)
		}
	}
	return body
}

// buttons returns where a page's buttons post to, by their verbs.
func (f fixture) buttons(url string) map[string]string {
	f.Helper()
	found := map[string]string{}
	for _, match := range regexp.MustCompile(`data-action="(.*?)" data-verb="(.*?)"`).FindAllStringSubmatch(f.expect("GET", url, 200), -1) {
		found[match[2]] = match[1]
	}
	return found
}

func (f fixture) firstTask() troupe.TaskRef {
	f.Helper()
	allocs, err := f.node.Allocs(f.Context(), troupe.AllocFilter{})
	testenv.Check(f, err)
	return allocs[0].Tasks[0].Task
}

var webURL = JobURL(troupe.JobKey{ID: "web"})

func TestAnActionOfAPageThatIsOutOfDateIsRefused(t *testing.T) {
	f := newFixture(t, Options{})
	release := func(n int) { f.run("web", "count = 2\nupdate { canary = 1 }", fmt.Sprintf("env { RELEASE = %d }", n)) }
	release(0)
	first := f.buttons(webURL)
	release(1)
	seen := f.buttons(webURL)
	if len(seen) != 4 {
		t.Fatalf("the buttons are %v", seen)
	}
	release(2)
	before := f.node.Index()
	for _, url := range seen {
		f.expect("POST", url, http.StatusConflict)
	}
	if f.node.Index() != before {
		t.Error("a refused action has changed the node")
	}
	f.expect("POST", f.buttons(webURL)["Promote"], 200, "promoted")

	// A job that is purged and submitted again has the same version as the one that was seen.
	testenv.Check(t, f.node.StopJob(t.Context(), troupe.JobKey{ID: "web"}, troupe.StopOptions{Purge: true}))
	f.node.Advance(time.Minute)
	f.expect("POST", first["Stop"], http.StatusNotFound)
	release(0)
	f.expect("POST", first["Stop"], http.StatusConflict, "Nothing was done")
}

func TestAJobRestartsInTurn(t *testing.T) {
	f := newFixture(t, Options{})
	f.run("web", "count = 3\nupdate { min_healthy_time = \"10s\" }", "")
	f.expect("POST", f.buttons(webURL)["Restart"], 200)
	f.node.Advance(5 * time.Minute)
	var starts []messages.Time
	for _, e := range f.node.Events() {
		if e.Type == messages.EventStarted {
			starts = append(starts, e.At)
		}
	}
	if len(starts) != 6 || starts[4].Sub(starts[3]) < 10*time.Second || starts[5].Sub(starts[4]) < 10*time.Second {
		t.Errorf("the starts are at %v", starts)
	}
}

func TestTheRestartOfAFailedTaskReplacesItsAllocation(t *testing.T) {
	f := newFixture(t, Options{})
	f.run("web", "restart { attempts = 0 }\nreschedule { delay = \"1h\" }", "")
	task := TaskURL(f.firstTask())
	testenv.Check(t, f.node.CrashTask(f.firstTask(), 3))
	f.node.Advance(time.Minute)
	f.expect("GET", task, 200, "exit code 3", "This replaces it now")
	f.expect("POST", f.buttons(task)["Restart"], 200)
	f.node.Advance(time.Minute)
	f.expect("GET", webURL, 200, "Replaced lately", task)
	if f.expect("GET", task, 200, "Go to its replacement"); len(f.buttons(task)) > 0 {
		t.Error("a task that was replaced can be restarted")
	}
	f.expect("GET", pathOverview, 200, "Everything is healthy")
}

func TestAPlacedJobOffersOnlyTheRestartOfATask(t *testing.T) {
	f := newFixture(t, Options{})
	_, err := f.node.Place(t.Context(), f.file("web", "", ""), troupe.Placement{ID: "one"})
	testenv.Check(t, err)
	f.node.Advance(time.Minute)
	if buttons := f.buttons(webURL); len(buttons) > 0 {
		t.Errorf("the job has the buttons %v", buttons)
	}
	f.expect("POST", f.buttons(TaskURL(f.firstTask()))["Restart"], 200)
	f.node.Advance(time.Minute)
	if task, _ := f.node.Task(t.Context(), f.firstTask()); task.Restarts != 1 {
		t.Errorf("the task has had %d restarts", task.Restarts)
	}
}

func TestNoPageHasAJobsTextOrData(t *testing.T) {
	f := newFixture(t, Options{})
	f.node.SetKey("pool", "hidden-key-1")
	f.node.SetSecret("secret/db", "hidden-secret")
	f.node.SetVariable("nomad/jobs/web", "hidden-variable")
	f.run("web", `meta { m = "hidden-meta" }`, `
		env { PASSWORD = "hidden-env" }
		vault {}
		template {
			data        = "hidden-text {{ key \"pool\" }} {{ secret \"secret/db\" }} {{ nomadVar \"nomad/jobs/web\" }}"
			destination = "local/config"
		}`)
	f.node.SetKey("pool", "hidden-key-2")
	f.node.Advance(time.Minute)
	task := TaskURL(f.firstTask())
	f.expect("GET", task, 200, "local/config", "<code>key pool</code>", "chain of causes")
	for _, url := range []string{pathOverview, webURL + "&range=all", task, pathTimeline + "?range=all"} {
		if leak := regexp.MustCompile(`hidden-\w+`).FindString(f.expect("GET", url, 200, "web")); leak != "" {
			t.Errorf("%s has %s", url, leak)
		}
	}
}

func TestTheOverviewIsGreenOnlyWhileAllIsWell(t *testing.T) {
	f := newFixture(t, Options{})
	f.expect("GET", pathOverview, 200, "Nothing is running", "No jobs yet")
	f.run("web", "count = 2\n"+checkedService, "")
	f.expect("GET", pathOverview, 200, "Everything is healthy", "2/2", "no trouble", "<title>Overview")
	f.node.SetBehaviour(f.firstTask(), sim.Behaviour{Unhealthy: true})
	f.node.Advance(time.Minute)
	f.expect("GET", pathOverview, 200, "1 job needs attention", "degraded", "1/2", `"ready"`)
	f.node.SetCheck("ready", messages.Critical)
	f.node.Advance(time.Minute)
	f.expect("GET", pathOverview, 200, "down", "0/2")
	f.node.ConsulDown()
	f.node.Advance(5 * time.Minute)
	f.expect("GET", pathOverview, 200, "The node", "1 problem", "Consul", "health unknown")
}

func TestBadRequestsAreAnsweredPlainly(t *testing.T) {
	f := newFixture(t, Options{})
	f.run("web", "", "")
	f.expect("GET", "/ui/nothing", 404, "no page at this address")
	f.expect("GET", "/ui/static/nothing", 404)
	f.expect("GET", pathJob+"?id=gone", 404, `job "gone" not found`)
	f.expect("GET", pathTask, 404, "not found")
	f.expect("GET", webURL+"&page=99999999999999999999&range=-1h&q=", 200, "g[0]/main")
	f.expect("GET", pathOverview+"?page=-3&q=%ff+zzz", 200, "No job matches")
	f.expect("GET", pathOverview+"?q="+strings.Repeat("w+", maxFilter)+"zzz", 200, "<td class=\"name\">")
	f.expect("GET", f.buttons(webURL)["Stop"], 405, "only POST")
	f.expect("POST", pathStop+"?id=web", 409, "Nothing was done")
	f.expect("POST", pathRevert+"?id=web&to=x", 400, "number of a version")
	f.expect("POST", pathPromote, 404)
	f.expect("GET", pathOverview, 200, "Everything is healthy")
}

func TestThePublicHandlerHasTheSameHeadersAndNoData(t *testing.T) {
	f := newFixture(t, Options{Version: "1.2.3"})
	f.run("web", "", "")
	private := f.do("GET", webURL).Header()
	f.handler = Public()
	if body := f.expect("GET", webURL, 200, "Log in"); strings.Contains(body, "<main") || strings.Contains(body, "1.2.3") {
		t.Errorf("the shell has data:\n%s", body)
	}
	f.expect("POST", pathStop+"?id=web", 401)
	for name, want := range map[string]string{
		"Content-Security-Policy": "frame-ancestors 'none'", "Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer",
	} {
		for _, header := range []http.Header{private, f.do("GET", webURL).Header(), f.do("GET", "/ui/static/ui.js").Header()} {
			if got := header.Get(name); !strings.Contains(got, want) || strings.Contains(got, "unsafe") {
				t.Errorf("%s is %q", name, got)
			}
		}
	}
}

func TestAPollWaitsForAChangeUnlessTooManyDo(t *testing.T) {
	f := newFixture(t, Options{})
	s := &server{node: f.node.Node, polls: make(chan struct{}, 1)}
	// poll can end in no other way within the test's time.
	poll := func(index uint64) {
		r := httptest.NewRequestWithContext(t.Context(), "GET", pathOverview, nil)
		r.Header.Set(indexHeader, fmt.Sprint(index))
		(&call{server: s, r: r, ctx: r.Context()}).awaitChange(time.Hour)
	}
	poll(f.node.Index() + 1) // of another agent
	index, ended := f.node.Index(), make(chan struct{})
	go func() {
		poll(index)
		close(ended)
	}()
	testenv.Eventually(t, "the first poll waits", func() bool { return len(s.polls) == 1 })
	poll(index)
	f.run("web", "", "")
	if <-ended; len(s.polls) != 0 {
		t.Error("the poll has kept its place")
	}
}

const checkedService = `network {
		port "http" {}
	}
	service {
		name = "web"
		port = "http"
		check {
			name     = "ready"
			type     = "tcp"
			interval = "1s"
			timeout  = "1s"
		}
	}`

// The events that say so may be older than those that a page reads, and no event says that health is unknown.
func TestALaneEndsInItsTasksPresentState(t *testing.T) {
	f := newFixture(t, Options{})
	f.run("web", checkedService+"\nrestart { delay = \"10m\" }", "")
	expectLane := func(state string) {
		t.Helper()
		f.node.Advance(5 * time.Minute)
		allocs, err := f.node.Allocs(t.Context(), troupe.AllocFilter{})
		testenv.Check(t, err)
		c := &call{r: httptest.NewRequest("GET", pathTimeline, nil), now: allocs[0].ModifiedAt.Std().Add(time.Minute)}
		for _, events := range [][]messages.Event{nil, f.node.Events()} {
			if drawn, err := c.chart(events, allocs); err != nil || !strings.Contains(string(drawn.HTML), `aria-label="web.g[0]/main`+state+`"`) {
				t.Errorf("with %d events, no lane ends in %q: %v", len(events), state, err)
			}
		}
	}
	expectLane("")
	f.node.SetCheck("ready", messages.Critical)
	expectLane(", failing checks")
	f.node.SetCheck("ready", messages.Passing)
	expectLane("")
	f.node.ConsulDown()
	expectLane(", unknown")
	testenv.Check(t, f.node.CrashTask(f.firstTask(), 1))
	expectLane(", down")
}

func TestARestartThatWasConfirmedReplacesNoAllocation(t *testing.T) {
	f := newFixture(t, Options{})
	f.run("web", "restart { attempts = 0 }\nreschedule { delay = \"1h\" }", "")
	restart := f.buttons(TaskURL(f.firstTask()))["Restart"]
	testenv.Check(t, f.node.CrashTask(f.firstTask(), 3))
	f.node.Advance(time.Minute)
	f.expect("POST", restart, http.StatusConflict, "Nothing was done")
}

func TestAParentsPageNamesTheRunOfEachEvent(t *testing.T) {
	parent := messages.JobKey{Namespace: "default", ID: "backup"}
	child := messages.JobKey{Namespace: "default", ID: "backup/periodic-7"}
	var subjects []string
	for _, row := range eventRows(parent, []messages.Event{{Job: parent}, {Job: child}, {Job: child, Group: "g", Task: "main"}}) {
		subjects = append(subjects, row.Subject)
	}
	if got := strings.Join(subjects, ","); got != "periodic-7 g[0]/main,periodic-7," {
		t.Errorf("the subjects are %q", got)
	}
}

func TestEveryPageAndActionDeclaresWhatItNeeds(t *testing.T) {
	for _, route := range routes() {
		if route.need.Least() == "" || route.method != http.MethodGet && (access.Caller{Role: access.RoleRead}).May(route.need) {
			t.Errorf("%s %s needs the role %q", route.method, route.path, route.need.Least())
		}
	}
}

func TestPagesAndActionsKeepToTheCallersRights(t *testing.T) {
	f := newFixture(t, Options{})
	as := func(caller access.Caller) fixture {
		return fixture{t, f.node, access.As(caller, New(f.node.Node, Options{}))}
	}
	for version := range 2 {
		file := f.file("web", "update { canary = 1 }", fmt.Sprintf("env { A = \"marker%d\" }\ntemplate {\ndata = \"marker\"\ndestination = \"local/a\"\n}", version))
		_, err := f.node.Submit(troupe.WithCaller(f.Context(), troupe.Caller{Name: "ci"}), file)
		testenv.Check(t, err)
		f.node.Advance(time.Minute)
	}
	taskURL := TaskURL(f.firstTask())
	actions := append(slices.Collect(maps.Values(f.buttons(webURL))), f.buttons(taskURL)["Restart"])
	if len(actions) != 5 {
		t.Fatalf("the actions are %q", actions)
	}
	reader := as(access.Caller{Name: "ann", Role: access.RoleRead})
	outsider := as(access.Caller{Name: "bob", Role: access.RoleDeploy, Namespace: "team", RawExec: true})
	reader.expect("GET", webURL, 200, "(by ci)", "Token ann, with the role read")
	for _, page := range []string{pathOverview, pathTimeline, webURL, taskURL} {
		as(access.Caller{Role: access.RoleMetrics}).expect("GET", page, 403, "needs the role read")
		if body := reader.expect("GET", page, 200, "web"); strings.Contains(body, "marker") || strings.Contains(body, "data-action") {
			t.Errorf("%s shows a reader a value or a button:\n%s", page, body)
		}
		if body := outsider.do("GET", page).Body.String(); strings.Contains(body, "web") {
			t.Errorf("%s shows a job of another namespace:\n%s", page, body)
		}
	}
	before := f.node.Index()
	for _, action := range actions {
		reader.expect("POST", action, 403, "needs the role deploy")
		if status := outsider.do("POST", action).Code; status != 403 && status != 404 {
			t.Errorf("%s from another namespace has the status %d", action, status)
		}
		if !strings.HasPrefix(action, pathStop) {
			as(access.Caller{Name: "ci", Role: access.RoleDeploy}).expect("POST", action, 403, "raw_exec")
		}
	}
	if f.node.Index() != before {
		t.Error("an action that was refused has changed something")
	}
}
