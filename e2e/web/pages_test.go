package web_test

import (
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	consulapi "github.com/hashicorp/consul/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/agent/access"
	"github.com/troupe/troupe/internal/agent/ui"
	"github.com/troupe/troupe/internal/agent/ui/login"
	"github.com/troupe/troupe/internal/test/browser"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/sim"
)

// These would open an alert, which fails a test, or ask another origin for an image, if they were taken as markup.
const (
	markupName = `"'><script>alert(1)<img%20src=x>..?q=#%2F&amp;{{.}}`
	markupLine = `</pre><script>alert(1)</script><img src="http://other.test/x" onerror="alert(1)">&amp;`
)

const (
	quickUpdate = "update {\nmin_healthy_time = \"10ms\"\n%s\n}\n"
	readyCheck  = "service {\nname = \"shop\"\nport = \"http\"\ncheck {\nname = \"<script>ready\"\ntype = \"http\"\npath = \"/\"\ninterval = \"1s\"\ntimeout = \"1s\"\n}\n}\n"
)

func jobPath(id string) string { return ui.JobURL(troupe.JobKey{ID: id}) }

// linkTo selects a table's link to a path.
func linkTo(path string) string { return fmt.Sprintf("td a[href=%q]", path) }

// expectContained fails if a page scrolls sideways on a phone, has users' text as elements, or has logged an error.
func expectContained(t *testing.T, page *browser.Page) {
	t.Helper()
	page.Viewport(360, 740)
	page.Until("innerWidth === 360 && document.documentElement.scrollWidth <= document.documentElement.clientWidth")
	page.Viewport(1280, 900)
	if n := page.Count("main :is(script, img, iframe)"); n > 0 {
		t.Errorf("%s has %d elements that came from users' text", page.URL(), n)
	}
	page.ExpectNoErrors()
}

func expectOnlyOrigin(t *testing.T, page *browser.Page, origin string) {
	t.Helper()
	urls := page.Requests()
	for _, url := range urls {
		if !strings.HasPrefix(url, origin+"/ui/") {
			t.Errorf("the page has asked for %s", url)
		}
	}
	if len(urls) == 0 {
		t.Error("no request was seen")
	}
}

func TestThePagesFollowAnIncident(t *testing.T) {
	s := newSite(t)
	consul := s.UseConsul()
	setPool := func(value string) {
		_, err := consul.Client.KV().Put(&consulapi.KVPair{Key: "shop/pool", Value: []byte(value)}, nil)
		testenv.Check(t, err)
	}
	setPool("10")
	page := s.boot("").logIn().page
	page.WaitText("#jobs", "No jobs yet")

	s.Deploy(operator.Spec{
		ID: "shop", Group: fmt.Sprintf(quickUpdate, "") + readyCheck,
		Task: operator.Config(`{{ key "shop/pool" }}`, `splay = "0s"`, `change_mode = "signal"`, `change_signal = "SIGHUP"`),
	})
	s.Deploy(operator.Spec{ID: "api", Group: fmt.Sprintf(quickUpdate, "")})
	page.WaitText("h1", "Everything is healthy")
	expectContained(t, page)

	// Updates keep the focus, typed text, a selection and the scroll position.
	page.Viewport(1280, 300)
	page.Press("/service")
	page.Until("location.search === '?q=service' && document.getElementById('filter').defaultValue === 'service'")
	page.Until("(scrollTo(0, 40), document.getElementById('filter').setSelectionRange(1, 4), window.row = document.querySelector('#jobs tbody tr:last-child'))")
	setPool("bad")
	page.WaitText("h1", "1 job needs attention")
	page.Until("document.activeElement === document.getElementById('filter') && document.getElementById('filter').value === 'service' && getSelection().toString() === 'erv' && scrollY > 0")
	page.Until("row === document.querySelector('#jobs tbody tr') && /shop.*down.*0\\/1/s.test(row.innerText)")
	page.WaitText("#findings", `"<script>ready"`)
	expectContained(t, page)

	// The keyboard alone leads to the task.
	page.Reload()
	page.Wait("#jobs")
	page.Press(browser.Tab)
	page.Until("(e => e.matches('.skip') && e.getBoundingClientRect().top >= 0 && getComputedStyle(e).outlineStyle === 'solid')(document.activeElement)")
	page.Press(browser.Enter + "/shop")
	page.Until("document.querySelectorAll('#jobs tbody tr').length === 1")
	page.Press(browser.Tab + browser.Enter)
	page.WaitText("#current", "unhealthy")
	page.Until("document.activeElement.id === 'main'")
	page.WaitText("#events", "critical")
	page.Wait("#chart .tl-mark")
	expectContained(t, page)
	page.Press("/" + browser.Tab + browser.Enter)

	page.WaitText("#checks", "500 Internal Server Error")
	page.WaitText("#templates", "key shop/pool")
	page.WaitText("#chain li:first-child", "shop/pool")
	page.WaitText("#chain li:last-child", "SIGHUP")
	page.Until("/Memory\\s+\\d+ MiB\\s+of (a limit of )?300 MiB/.test(document.getElementById('tiles').innerText)")
	page.Click(".choices a[href*=stderr]")
	page.WaitText(".log", "reloading")
	expectContained(t, page)
	page.Back()
	page.Wait("#current")

	page.Click(".top a[href$=timeline]")
	page.WaitText("#chart", "api")
	page.Type("#filter", "shop")
	page.Until("(text => text.includes('shop') && !text.includes('api'))(document.getElementById('chart').innerText)")

	// A chain stays lit while the chart is updated.
	page.Click(".tl-mark[href$=data]")
	page.WaitText("#tl-steps", "SIGHUP")
	setPool("20")
	page.Until("document.querySelectorAll('.tl-mark[href$=data]').length === 2")
	page.Wait(".tl-mark.tl-lit[href$=signal]")
	page.WaitText("#tl-steps", "SIGHUP")
	expectContained(t, page)

	brightness := "+getComputedStyle(document.body).backgroundColor.match(/\\d+/)"
	page.Dark(true)
	page.Until(brightness + " < 50")
	page.Dark(false)
	page.Until(brightness + " > 200")
	expectOnlyOrigin(t, page, s.origin)

	// An agent that has gone is not shown as healthy, and the page comes back with the next.
	page.Click(".brand")
	page.WaitText("h1", "Everything is healthy")
	s.Agent.Kill()
	page.WaitText("#offline", "does not answer")
	page.Until("getComputedStyle(document.querySelector('main')).filter === 'grayscale(1)' && document.title.startsWith('No answer')")
	s.Again()
	page.Until("document.getElementById('offline').hidden && getComputedStyle(document.querySelector('main')).filter === 'none'")

	// Nor is one that hangs.
	s.Agent.Signal(syscall.SIGSTOP)
	page.Click(linkTo(jobPath("shop")))
	page.WaitText("#offline", "does not answer")
	s.Agent.Signal(syscall.SIGCONT)
	page.Wait("#current")
}

func TestUsersTextStaysText(t *testing.T) {
	s := newSite(t).boot("").logIn()
	page := s.page
	s.File("line", markupLine+"\n\x1b[31mred\x1b[0m \xff\x00 "+strings.Repeat("w", 500)+"\n")
	s.Deploy(operator.Spec{ID: markupName, Type: "batch", Job: "parameterized {}", Group: operator.Once, Script: "cat ${DIR}/line; cat ${DIR}/line >&2; exit 3"})
	page.WaitText("#jobs", markupName)
	page.Click("#jobs td a")
	page.WaitText("#runs", "No runs yet")
	if got := page.Text("h1"); got != markupName {
		t.Errorf("the heading is %q", got)
	}
	page.Click("[data-verb=Stop]")
	page.WaitText("#confirm-title", "Stop "+markupName+"?")
	page.Click("#confirm-no")

	// The child has a slash in its id.
	s.Must("dispatch", "--detach", markupName)
	page.WaitText("#runs", "exit code 3")
	page.WaitText(".title", "last run failed")
	expectContained(t, page)
	page.WaitText("#findings pre", markupLine)
	page.Click("#runs td a")
	page.WaitText("h1", markupName+"/dispatch-")
	page.WaitText("#findings pre", markupLine)
	page.Reload()
	page.WaitText("#current", "failed")
	expectContained(t, page)
	page.Click("#current a")
	page.WaitText(".log", markupLine+"\nred \ufffd")
	expectContained(t, page)
	for _, path := range []string{"/ui/timeline", "/ui/"} {
		page.Open(s.origin + path)
		page.WaitText("main", markupName)
		expectContained(t, page)
	}
	page.Type("#filter", markupLine)
	page.WaitText("#jobs", "No job matches")
	page.Reload()
	page.Until("document.getElementById('filter')?.value === arguments[0]", markupLine)
	expectContained(t, page)
	expectOnlyOrigin(t, page, s.origin)
}

func TestALogIsFollowedWithinBounds(t *testing.T) {
	s := newSite(t).boot("").logIn()
	page := s.page
	input := filepath.Join(s.Dir, "input")
	testenv.Check(t, syscall.Mkfifo(input, 0o666))
	pipe, err := os.OpenFile(input, os.O_RDWR, 0)
	testenv.Check(t, err)
	defer pipe.Close()
	var written strings.Builder
	write := func(text string) {
		_, err := pipe.WriteString(text)
		testenv.Check(t, err)
		written.WriteString(text)
	}
	s.Deploy(operator.Spec{ID: "cat", Script: "exec cat ${DIR}/input", Task: "logs {\nmax_files = 3\nmax_file_size = 1\n}"})
	page.Open(s.origin + ui.TaskURL(s.Running("cat", 1)[0].Tasks[0].Task))
	const log = "document.querySelector('.log')"

	write(strings.Repeat("line\n", 100) + "half of \xc3")
	page.WaitText(".log", "half of")
	write("\xa9\n")
	page.Until(log+".textContent === arguments[0] && "+log+".scrollTop > 0", written.String())

	// While it is paused, the rest of the page goes on.
	page.Click("#follow")
	write("while paused\n")
	s.Must("restart", "--detach", "cat")
	page.WaitText("#events", "Restart")
	page.Until("/Restarts\\s+1/.test(document.getElementById('tiles').innerText)")
	if strings.Contains(page.Text(".log"), "while paused") {
		t.Error("the log has gone on")
	}
	page.Until("(" + log + ".scrollTop = 0, true)")
	page.Click("#follow")
	page.Until(log+".textContent === arguments[0] && "+log+".scrollTop === 0", written.String())

	// Each burst is more than an answer holds, and together they pass the size of a file and of the page's buffer.
	page.Until("(window.setTimeout = (set => (call, ms, ...rest) => set(call, ms <= 1000 ? ms / 10 : ms, ...rest))(setTimeout))")
	for burst := range 10 {
		write(strings.Repeat(strings.Repeat("x", 999)+"\n", 120) + "end of burst " + strconv.Itoa(burst) + "\n")
		page.Until(log+".textContent.endsWith(arguments[0])", "end of burst "+strconv.Itoa(burst)+"\n")
	}
	page.Until("(text => text.length <= 512 * 1024 && text.includes('output is left out') && !text.includes('half of'))(" + log + ".textContent)")

	// A hidden tab asks for nothing, and catches up when it is shown.
	setHidden := "(Object.defineProperty(document, 'hidden', {value: arguments[0], configurable: true}), document.dispatchEvent(new Event('visibilitychange')))"
	page.Until("(window.fetches = 0, window.fetch = (real => (...all) => (fetches++, real(...all)))(fetch))")
	page.Until("("+setHidden+", fetches = 0, true)", true)
	write("while hidden\n")
	s.Must("restart", "cat")
	if n := browser.Eval[int](page, "(await new Promise(done => setTimeout(done, 1100)), fetches)"); n > 0 {
		t.Errorf("a hidden tab has made %d requests", n)
	}
	page.Until(setHidden, false)
	page.WaitText(".log", "end of burst 9\nwhile hidden")
	page.ExpectNoErrors()
}

func TestEachActionAsksFirst(t *testing.T) {
	s := newSite(t).boot("").logIn()
	page := s.page
	release := func(n int) {
		s.Deploy(operator.Spec{ID: "web", Group: "count = 2\n" + fmt.Sprintf(quickUpdate, "canary = 1"), Task: fmt.Sprintf("env { VERSION = %d }", n)})
	}
	// ask opens a dialog, cancels it in both ways, and opens it again.
	ask := func(button, question string) {
		t.Helper()
		page.Requests()
		for _, cancel := range []string{browser.Escape, browser.Enter} { // Cancel has the focus.
			page.Click(button)
			page.WaitText("#confirm-title", question)
			page.Press(cancel)
			page.Until("!document.querySelector('dialog').open && document.activeElement.matches(arguments[0])", button)
		}
		action := browser.Eval[string](page, "document.querySelector(arguments[0]).dataset.action", button)
		if urls := page.Requests(); strings.Contains(fmt.Sprint(urls), action) {
			t.Fatalf("%s was cancelled, and the requests are %q", question, urls)
		}
		page.Press(browser.Enter)
		page.WaitText("#confirm-title", question)
	}
	confirm := func(outcome string) {
		t.Helper()
		page.Press(browser.Tab + browser.Enter)
		page.WaitText("#done", outcome)
	}
	restarts := func(want int) {
		t.Helper()
		s.Await("web", fmt.Sprint(want, " restarts"), func(j operator.Job) bool {
			return j.Runs(2) && len(j.Recovering) == 0 && operator.MainTask(j.Live()[0]).Restarts+operator.MainTask(j.Live()[1]).Restarts == want
		})
	}
	canaryIsHealthy := func(version int) {
		t.Helper()
		s.Await("web", "a healthy canary", func(j operator.Job) bool {
			return j.Deployments[0].Version == version && j.Deployments[0].Groups[0].Healthy == 1
		})
		page.WaitText("#rollout", fmt.Sprint("Rollout of version ", version))
	}
	release(0)
	page.Click(linkTo(jobPath("web")))
	page.WaitText("#rollout", "successful")

	ask("[data-verb=Restart]", "Restart web?")
	page.WaitText("#confirm-text", "2 replicas")
	confirm("web is restarting")
	restarts(2)
	page.Click("#current a")
	page.Wait(".log")
	ask("[data-verb=Restart]", "Restart web.g[0]/main?")
	confirm("web.g[0]/main is restarting")
	restarts(3)
	page.Back()

	// The dialog stays open while another version comes, and is still about the first.
	release(1)
	canaryIsHealthy(1)
	page.WaitText("#current", "canary")
	ask("[data-verb=Promote]", "Promote version 1 of web?")
	page.ExpectNoErrors()
	release(2)
	canaryIsHealthy(2)
	page.WaitText("#confirm-title", "Promote version 1 of web?")
	page.Click("#confirm-yes")
	page.WaitText("#confirm-error", "deployment")
	if job, _ := s.Job("web"); job.Deployments[0].Groups[0].Promoted {
		t.Fatal("version 2 was promoted")
	}
	page.Errors() // the refusal
	page.Click("#confirm-no")
	page.Click("[data-verb=Promote]")
	page.WaitText("#confirm-title", "Promote version 2 of web?")
	confirm("promoted")
	s.Serves("web", 2, "2")

	page.WaitText("#rollout", "successful")
	ask("#version-0 button", "Revert web to version 0?")
	confirm("as version 3")
	s.Await("web", "version 0 again", func(j operator.Job) bool {
		return j.Versions[0].Number == 3 && j.Versions[0].Spec == j.Versions[3].Spec
	})

	page.Wait("#version-3")
	ask("[data-verb=Stop]", "Stop web?")
	confirm("web is stopping")
	s.Dead("web")
	page.WaitText(".title", "stopped")
	if n := page.Count(".heading [data-action]"); n > 0 {
		t.Errorf("a stopped job has %d actions", n)
	}
	expectContained(t, page)
}

// The node is simulated, since real processes would measure the machine and not the page.
func TestAThousandTasksStayUsable(t *testing.T) {
	t.Parallel()
	node := sim.New(sim.Config{Seed: 1, ManualClock: true})
	file := func(id string, count int) *jobspec.File {
		spec := operator.Spec{ID: id, Script: "serve", Group: fmt.Sprintf("count = %d\nupdate { max_parallel = 0 }\nrestart { delay = \"10m\" }", count)}
		file, err := jobspec.Parse("job.hcl", []byte(spec.String()), jobspec.Options{})
		testenv.Check(t, err)
		return file
	}
	for i := range 101 {
		id, count := fmt.Sprintf("job-%03d", i), 5
		if i == 100 {
			id, count = "wide", 500
		}
		_, err := node.Submit(t.Context(), file(id, count))
		testenv.Check(t, err)
	}
	const climbing = "a/../../static/ui.js" // Only a scheduler's job can have such an id.
	_, err := node.Place(t.Context(), file(climbing, 1), troupe.Placement{ID: "placed", Decided: true})
	testenv.Check(t, err)
	node.Advance(30 * time.Second)

	gate := login.New(login.Options{Tokens: new(access.Tokens), File: filepath.Join(t.TempDir(), "sessions"), Private: ui.New(node.Node, ui.Options{}), Public: ui.Public()})
	server := httptest.NewServer(gate)
	t.Cleanup(server.Close)
	page := browser.Start(t)
	code, _ := gate.NewLink(access.Owner(), "")
	page.Open(server.URL + "/ui/#link=" + code)
	page.WaitText("#tiles", "1001 of 1001")
	// Sizes stand for speed, which a loaded machine cannot measure.
	expectSmall := func(most int) {
		t.Helper()
		if elements := page.Count("main *"); elements > most {
			t.Errorf("%s has %d elements", page.URL(), elements)
		}
		expectContained(t, page)
	}
	expectSmall(2000)
	page.Click("#next")
	page.WaitText("#pager", "51–100 of 102")
	page.Click("#previous")
	page.WaitText("#pager", "1–50 of 102")

	// The last task of the last job comes first once it is in trouble.
	allocs, err := node.Allocs(t.Context(), troupe.AllocFilter{Job: troupe.JobKey{ID: "wide"}})
	testenv.Check(t, err)
	testenv.Check(t, node.CrashTask(allocs[499].Tasks[0].Task, 1))
	node.Advance(time.Second)
	page.WaitText("#jobs tbody tr:first-child", "499/500")
	page.Click(linkTo(jobPath("wide")))
	page.WaitText("#current tbody tr:first-child", "g[499]/main")
	page.Click(".choices a[href*=all]")
	page.Wait("#chart .tl-mark")
	expectSmall(4000)
	page.Type("#filter", "[321]")
	page.WaitText("#current tbody tr:only-child", "g[321]/main")

	page.Open(server.URL + "/ui/timeline?range=all")
	page.WaitText("#chart", "wide")
	expectSmall(4000)
	page.Click(".brand")
	page.Click(linkTo(jobPath(climbing)))
	page.WaitText("h1", climbing)
}
