package web_test

import (
	"fmt"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/agent"
	"github.com/troupe/troupe/internal/agent/ui"
	"github.com/troupe/troupe/internal/agent/ui/login"
	"github.com/troupe/troupe/internal/test/browser"
	"github.com/troupe/troupe/internal/test/testenv"
)

// hidden is a job whose name only those who have logged in may see.
var hidden = operator.Spec{ID: "hidden-job", Script: "exec sleep 600"}

func storedSession(page *browser.Page) string {
	return browser.Eval[string](page, "localStorage.getItem('troupe-session') ?? ''")
}

// statusWith returns the status of a GET with a session, from outside the browser.
func statusWith(t *testing.T, session, url string) int {
	t.Helper()
	request, err := http.NewRequest("GET", url, nil)
	testenv.Check(t, err)
	request.Header.Set(login.HeaderSession, session)
	response, err := http.DefaultTransport.RoundTrip(request)
	testenv.Check(t, err)
	defer response.Body.Close()
	return response.StatusCode
}

// expectLoginForm waits for the form with this message, and fails if the page has any data.
func expectLoginForm(t *testing.T, page *browser.Page, message string) {
	t.Helper()
	page.WaitText("#login", message)
	if text := browser.Eval[string](page, "document.documentElement.outerHTML"); strings.Contains(text, hidden.ID) || storedSession(page) != "" {
		t.Fatalf("the browser has a session, or the page has data:\n%s", text)
	}
}

// expectNoTrace fails if a secret is in the tab's history, a requested URL or a cookie.
func expectNoTrace(t *testing.T, page *browser.Page, secrets ...string) {
	t.Helper()
	var history struct{ Entries []struct{ URL string } }
	var jar struct{ Cookies []struct{ Name string } }
	page.DevTools("Page.getNavigationHistory", nil, &history)
	page.DevTools("Storage.getCookies", nil, &jar)
	traces := fmt.Sprint(page.URL(), history, page.Requests())
	if len(history.Entries) == 0 || len(jar.Cookies) > 0 || slices.ContainsFunc(secrets, func(s string) bool { return strings.Contains(traces, s) }) {
		t.Errorf("there are the cookies %v, or one of %q is in %s", jar, secrets, traces)
	}
}

func TestLoggingIn(t *testing.T) {
	s := newSite(t).boot("")
	s.Deploy(hidden)
	running := s.Running(hidden.ID, 1)
	token, err := os.ReadFile(filepath.Join(s.DataDir, agent.TokenName))
	testenv.Check(t, err)
	step := func(name string, run func(*testing.T, *browser.Page)) {
		if !t.Run(name, func(t *testing.T) { run(t, s.page.In(t)) }) {
			t.FailNow()
		}
	}

	// To a name that is not localhost, Chromium sends no Sec-Fetch-Site, as over plain HTTP to another machine.
	for _, origin := range []string{s.origin, strings.Replace(s.origin, "127.0.0.1", "agent.test", 1)} {
		step("by the token, and out again", func(t *testing.T, page *browser.Page) {
			page.Open(origin)
			expectLoginForm(t, page, "Log in")
			page.Type("#token", "wrong"+browser.Enter)
			expectLoginForm(t, page, "not a token")
			page.Type("#token", string(token)+browser.Enter)
			page.WaitText("#app", hidden.ID)
			session := storedSession(page)
			expectNoTrace(t, page, string(token), session)
			if stored := browser.Eval[string](page, "JSON.stringify([localStorage, sessionStorage, document.getElementById('token').value])"); strings.Contains(stored, string(token)) {
				t.Errorf("the browser has kept the token: %s", stored)
			}
			if ui, api := statusWith(t, session, s.origin+"/ui/"), statusWith(t, session, s.origin+"/v1/jobs"); ui != 200 || api != 403 {
				t.Errorf("the session gets status %d from the page, and %d from the API", ui, api)
			}
			page.Click("#logout")
			expectLoginForm(t, page, "Log in")
			if status := statusWith(t, session, s.origin+"/ui/"); status != 401 {
				t.Errorf("after the logout, the session gets status %d", status)
			}
		})
	}

	step("by a link, once", func(t *testing.T, page *browser.Page) {
		link := s.link("hidden")
		address, code, _ := strings.Cut(link, "#link=")
		page.Open(link)
		page.WaitText("h1", hidden.ID)
		if page.URL() != address {
			t.Errorf("the address is %s, want %s", page.URL(), address)
		}
		expectNoTrace(t, page, code, storedSession(page))
		page.Click("#logout")
		expectLoginForm(t, page, "Log in")
		page.Open(link)
		expectLoginForm(t, page, "link has been used")
		expectNoTrace(t, page, code)
	})

	step("a page outlives the agent", func(t *testing.T, page *browser.Page) {
		page.Open(s.link("hidden-job/main"))
		page.WaitText("h1", "main")
		s.Agent.Kill()
		page.WaitText("#offline", "does not answer")
		s.Again()
		page.Until("document.getElementById('offline').hidden && document.getElementById('login').hidden")
		page.WaitText("#app", hidden.ID)
	})

	step("another origin can neither read nor act nor frame", func(t *testing.T, page *browser.Page) {
		page.Open(s.origin + ui.JobURL(running[0].Placement.Job))
		page.Wait(`[data-action*="/stop"]`)
		session, stop := storedSession(page), s.origin+browser.Eval[string](page, `document.querySelector('[data-action*="/stop"]').dataset.action`)
		other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if credentials := r.Header.Get("Cookie") + r.Header.Get(login.HeaderSession); credentials != "" {
				t.Errorf("another port of the host was sent %q", credentials)
			}
			_, _ = io.WriteString(w, `<!doctype html><iframe src="`+s.origin+`/ui/"></iframe><form method="post" action="`+html.EscapeString(stop)+`"><button>Win</button></form>`)
		}))
		defer other.Close()
		page.Errors()
		page.Open(other.URL)
		if storedSession(page) != "" {
			t.Error("the other origin can read the session")
		}
		// Even a page that knew the session could not use it.
		const attempt = "await fetch(arguments[0], arguments[1]).then(r => r.text(), () => '')"
		with := map[string]string{login.HeaderSession: session}
		for _, options := range []map[string]any{{}, {"headers": with}, {"credentials": "include", "mode": "no-cors", "headers": with}} {
			read := browser.Eval[string](page, attempt, s.origin+"/ui/", options)
			options["method"] = "POST"
			if read += browser.Eval[string](page, attempt, stop, options); read != "" {
				t.Errorf("with %v, the other origin has read %q", options, read)
			}
		}
		var console string
		testenv.Eventually(t, "Chromium to refuse the frame", func() bool {
			console += strings.Join(page.Errors(), "\n")
			return strings.Contains(console, "frame-ancestors")
		})
		page.Click("button")
		page.WaitText("body", "another site")
		if job, err := s.Job(hidden.ID); err != nil || job.Stopped {
			t.Errorf("the job is %s: %v", job, err)
		}
		s.Undisturbed(running...)
	})

	step("runtime ui shows the link on no command line", func(t *testing.T, page *browser.Page) {
		opener := filepath.Join(s.Dir, "browser")
		testenv.Check(t, testenv.WriteProgram(opener, []byte("#!/bin/sh\necho \"$*\" >opened.new && mv opened.new opened\n")))
		s.Setenv("BROWSER", opener)
		s.Run("ui", "--address", strings.Replace(s.origin, "127.0.0.1", "localhost", 1), "--data-dir", s.DataDir).Expect(0, `^http://localhost:\d+/ui/#link=\w+$`)
		var args []byte
		operator.Eventually(t, func() (err error) {
			args, err = os.ReadFile(filepath.Join(s.Dir, "opened"))
			return err
		})
		file := strings.TrimSpace(string(args))
		if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
			t.Fatalf("the browser was given %q, which is no private file: %v", file, err)
		}
		page.Open("file://" + file)
		page.WaitText("#app", hidden.ID)
		s.Agent.Await("has logged in.* who=admin")
	})
}

func TestAnAgentWithOnlyItsSocket(t *testing.T) {
	s := newSite(t)
	s.Run("ui").Expect(4, "no agent answers")
	s.Boot("").Deploy(hidden)
	s.Run("ui", "--listen", "0.0.0.0:0").Expect(2, "must be a loopback address")
	s.Run("ui", "nope").Expect(3, `named "nope"`)
	server := s.Start("ui")
	link, err := url.Parse(server.Await(`^http://127\.0\.0\.1:\d+/ui/#link=\w+$`)[0])
	testenv.Check(t, err)
	origin := "http://" + link.Host

	s.page.Open(origin)
	s.page.Type("#token", "any"+browser.Enter)
	expectLoginForm(t, s.page, "has no token")
	s.page.Open("http://rebound.test:" + link.Port() + "/ui/")
	s.page.WaitText("body", "only as localhost")
	s.page.Open(link.String())
	s.page.WaitText("#app", hidden.ID)
	s.Agent.Await("has logged in.* who=socket")
	session := storedSession(s.page)
	if status := statusWith(t, session, origin+"/v1/jobs"); status != 404 {
		t.Errorf("the API answers with status %d", status)
	}
	s.Run("ui", "--listen", link.Host).Expect(1, "address already in use")

	s.Agent.Stop()
	s.page.WaitText("#offline", "cannot reach the agent")
	s.Again()
	s.page.Until("document.getElementById('offline').hidden && document.getElementById('login').hidden")

	// Whoever takes the port next is sent the session, which must be worth nothing by then.
	server.Signal(syscall.SIGINT)
	server.Wait().Expect(0)
	s.Start("ui", "--listen", strings.TrimPrefix(s.origin, "http://")).Await("#link=")
	if status := statusWith(t, session, s.origin+"/ui/"); status != 401 {
		t.Errorf("the session of an ended runtime ui gets status %d", status)
	}
}

func TestAJoinedNodeServesThePage(t *testing.T) {
	s := newSite(t)
	s.boot(fmt.Sprintf("name = \"joined-node\"\ncluster { servers = [\"127.0.0.1:%d\"] }", testenv.FreePort(t)))
	s.page.Open(s.origin)
	expectLoginForm(t, s.page, "Log in")
	s.logIn().page.WaitText("#app", "joined-node")
	s.page.ExpectNoErrors()
}
