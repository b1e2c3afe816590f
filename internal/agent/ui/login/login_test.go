package login

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/internal/agent/access"
	"github.com/troupe/troupe/internal/sys/subprocess"
	"github.com/troupe/troupe/internal/test/testenv"
)

const (
	token       = "the-token"
	headerToken = "X-Nomad-Token"
)

type fixture struct {
	*Gate
	t   *testing.T
	log subprocess.Buffer
}

func newFixture(t *testing.T) *fixture {
	says := func(text string) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) })
	}
	f := &fixture{t: t}
	f.Gate = &Gate{options: Options{File: filepath.Join(t.TempDir(), "sessions"), Private: says("private"), Public: says("public"), Logger: zerolog.New(&f.log)}}
	f.restart(token)
	return f
}

func (f *fixture) restart(token string) {
	options := f.options
	tokens, err := access.OpenTokens(options.File+".tokens", token)
	testenv.Check(f.t, err)
	options.Tokens = tokens
	f.Gate = New(options)
}

// send takes "METHOD PATH", and headers as names and values in turn.
func (f *fixture) send(request string, headers ...string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(request, " ")
	r, w := httptest.NewRequest(method, "http://agent.test:4646"+path, nil), httptest.NewRecorder()
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	f.ServeHTTP(w, r)
	return w
}

// want also checks what holds for every response, and returns the body.
func (f *fixture) want(status int, text, request string, headers ...string) string {
	f.t.Helper()
	w := f.send(request, headers...)
	body := w.Body.String()
	if w.Code != status || !strings.Contains(body, text) {
		f.t.Errorf("%s with %q: got %d %q, want %d %q", request, headers, w.Code, body, status, text)
	}
	if mayStay := body == "private" || request == "POST /ui/logout"; !mayStay && w.Header().Get("Connection") != "close" {
		f.t.Errorf("%s with %q may keep its connection", request, headers)
	}
	for name := range w.Header() {
		if name == "Set-Cookie" || strings.HasPrefix(name, "Access-Control-") {
			f.t.Errorf("%s has the header %s", request, name)
		}
	}
	if w.Header().Get("Cache-Control") != "no-store" {
		f.t.Errorf("%s may be cached", request)
	}
	return body
}

func (f *fixture) logIn() string {
	f.t.Helper()
	return f.want(200, "", "POST /ui/login", headerToken, token)
}

func (f *fixture) link(scope string) string {
	code, _ := f.NewLink(access.Owner(), scope)
	return code
}

func (f *fixture) accepts(session string) {
	f.t.Helper()
	f.want(200, "private", "GET /ui/", HeaderSession, session)
}

func (f *fixture) refuses(session string) {
	f.t.Helper()
	f.want(401, "session has ended", "GET /ui/", HeaderSession, session)
}

func TestOnlyASessionOrTheTokenOpensAPage(t *testing.T) {
	f := newFixture(t)
	session, link := f.logIn(), f.link("")
	for _, request := range []string{"GET /ui/", "GET /ui/job?id=web", "GET /ui/static/ui.js", "POST /ui/job/stop"} {
		f.want(200, "private", request, HeaderSession, session)
		f.want(200, "private", request, headerToken, token)
		f.want(200, "private", request, "Authorization", "Bearer "+token)
		for _, wrong := range []string{"wrong", session[1:], link, token} {
			f.want(401, "session has ended", request, HeaderSession, wrong)
		}
		f.want(401, "not a token", request, headerToken, session)
	}
	f.want(200, "public", "GET /ui/job?id=web")
	f.want(200, "public", "GET /ui/", HeaderSession, "")
	f.want(200, "public", "GET /ui/?token="+token, "Cookie", HeaderSession+"="+session, HeaderLink, link)
	for _, method := range []string{"POST", "PUT", "DELETE", "OPTIONS"} {
		f.want(401, "Log in first", method+" /ui/job/stop")
	}
	f.want(401, "Log in first", "POST /ui/login", HeaderSession, session)
	f.want(401, "not a token", "POST /ui/login", headerToken, "wrong")
	f.want(401, "link has been used", "POST /ui/login", HeaderLink, session)
	f.want(401, "link has been used", "POST /ui/login", HeaderLink, "")
	f.accepts(f.want(200, "", "POST /ui/login", HeaderLink, link)) // None of the above has used it up.
}

func TestASessionHasTheRightsOfItsTokenAndEndsWithIt(t *testing.T) {
	f := newFixture(t)
	f.options.Private = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if who := access.From(r.Context()); who.Name == "ann" && who.Role == access.RoleRead && who.Namespace == "team" {
			_, _ = io.WriteString(w, "private")
		}
	})
	create := func(caller access.Caller) (access.Token, string) {
		made, secret, err := f.options.Tokens.Create(t.Context(), caller, 0)
		testenv.Check(t, err)
		return made, secret
	}
	_, scraper := create(access.Caller{Name: "scraper", Role: access.RoleMetrics})
	f.want(401, "needs the role read", "POST /ui/login", headerToken, scraper)
	ann, secret := create(access.Caller{Name: "ann", Role: access.RoleRead, Namespace: "team"})
	used, _ := f.NewLink(ann.Caller, "")
	sessions := []string{f.want(200, "", "POST /ui/login", headerToken, secret), f.want(200, "", "POST /ui/login", HeaderLink, used)}
	f.restart(token)
	unused, _ := f.NewLink(ann.Caller, "")
	f.accepts(sessions[0])
	f.accepts(sessions[1])

	_, err := f.options.Tokens.Revoke("ann")
	testenv.Check(t, err)
	create(access.Caller{Name: "ann", Role: access.RoleRead, Namespace: "team"})
	f.refuses(sessions[0])
	f.refuses(sessions[1])
	f.want(401, "has expired", "POST /ui/login", HeaderLink, unused)
}

func TestAnAgentWithoutATokenTakesNone(t *testing.T) {
	f := newFixture(t)
	f.restart("")
	f.want(401, "Log in first", "POST /ui/login", headerToken, "")
	f.want(401, "has no token", "POST /ui/login", headerToken, "any")
	f.want(401, "has no token", "GET /ui/", headerToken, "any")
	f.accepts(f.want(200, "", "POST /ui/login", HeaderLink, f.link("")))
}

func TestTheRootLeadsToThePage(t *testing.T) {
	f := newFixture(t)
	for path, want := range map[string]bool{"/": true, "/ui": true, "/ui/": true, "/ui/../v1/jobs": true, "/uix": false, "//ui/": false, "/v1/ui/": false, "/metrics": false} {
		if Owns(httptest.NewRequest("GET", "http://agent.test"+path, nil)) != want {
			t.Errorf("Owns(%q) is not %v", path, want)
		}
	}
	f.want(302, `"/ui/"`, "GET /")
	f.want(302, `"/ui/"`, "GET /ui")
}

func TestALinkLogsInOnce(t *testing.T) {
	f := newFixture(t)
	link := f.link("")
	var browsers sync.WaitGroup
	var loggedIn atomic.Int32
	for range 20 {
		browsers.Go(func() {
			if f.send("POST /ui/login", HeaderLink, link).Code == 200 {
				loggedIn.Add(1)
			}
		})
	}
	if browsers.Wait(); loggedIn.Load() != 1 {
		t.Errorf("%d browsers have logged in", loggedIn.Load())
	}
}

func TestLinksAndSessionsExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		session, early := f.logIn(), f.link("")
		late, expires := f.NewLink(access.Owner(), "")
		time.Sleep(time.Until(expires) - time.Second)
		f.want(200, "", "POST /ui/login", HeaderLink, early)
		time.Sleep(time.Second)
		f.want(401, "has expired", "POST /ui/login", HeaderLink, late)
		time.Sleep(sessionLife - linkLife - time.Second)
		f.restart(token)
		f.accepts(session)
		time.Sleep(time.Second)
		f.refuses(session)
	})
}

func TestTheOldestLinksAndSessionsMakeRoom(t *testing.T) {
	f := newFixture(t)
	first, second := f.link(""), f.link("")
	for range maxLinks - 1 {
		f.link("")
	}
	f.want(401, "", "POST /ui/login", HeaderLink, first)
	others := f.want(200, "", "POST /ui/login", HeaderLink, second)
	first, second = f.logIn(), f.logIn()
	for range maxSessions - 2 {
		f.sessions.issue("token", "")
	}
	f.refuses(first)
	f.accepts(second)
	f.accepts(others) // It is older, but of another caller.
}

func TestSessionsOutliveTheAgentButNotALogoutOrTheToken(t *testing.T) {
	f := newFixture(t)
	kept, ended, link := f.logIn(), f.logIn(), f.link("")
	f.want(200, "", "POST /ui/logout", HeaderSession, ended)
	f.refuses(ended)
	f.restart(token)
	f.accepts(kept)
	f.refuses(ended)
	f.want(401, "", "POST /ui/login", HeaderLink, link)
	f.restart("another")
	f.refuses(kept)

	testenv.Check(t, os.WriteFile(f.options.File, []byte(`[{"Hash": 1`), 0o600))
	f.restart(token)
	f.refuses(kept)
	f.accepts(f.logIn())
}

func TestADiskThatTakesNoWritesHindersNeitherLoginNorLogout(t *testing.T) {
	f := newFixture(t)
	saved := f.logIn()
	testenv.Check(t, os.MkdirAll(filepath.Join(f.options.File+".new", "in-the-way"), 0o700))
	f.accepts(f.logIn())
	if !strings.Contains(f.log.String(), "cannot save") {
		t.Errorf("the log has no warning: %s", f.log.String())
	}
	f.want(200, "", "POST /ui/logout", HeaderSession, saved)
	f.restart(token)
	f.refuses(saved)
}

func TestTheLogSaysWhoActedAndNoSecretIsKept(t *testing.T) {
	f := newFixture(t)
	link := f.link("scope-secret")
	owner, holder := f.want(200, "", "POST /ui/login", HeaderLink, link, HeaderScope, "scope-secret"), f.logIn()
	file, err := os.ReadFile(f.options.File)
	testenv.Check(t, err)
	if info, err := os.Stat(f.options.File); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file is not private: %v, %v", info, err)
	}
	f.restart(token)
	f.want(200, "private", "POST /ui/job/stop?id=a", HeaderSession, owner, HeaderScope, "scope-secret")
	f.want(200, "private", "POST /ui/job/stop?id=b", HeaderSession, holder)
	for _, want := range []string{`"who":"socket","client":"192.0.2.1:1234","path":"/ui/job/stop?id=a"`, `"who":"admin","client":"192.0.2.1:1234","path":"/ui/job/stop?id=b"`} {
		if !strings.Contains(f.log.String(), want) {
			t.Errorf("the log lacks %s:\n%s", want, f.log.String())
		}
	}
	for _, secret := range []string{link, owner, holder, token, "scope-secret"} {
		if kept := string(file) + f.log.String(); strings.Contains(kept, secret) {
			t.Errorf("%s is in:\n%s", secret, kept)
		}
	}
}

func TestALinkAndItsSessionStayInTheirScope(t *testing.T) {
	f := newFixture(t)
	link := f.link("one")
	f.want(401, "", "POST /ui/login", HeaderLink, link)
	f.want(401, "", "POST /ui/login", HeaderLink, link, HeaderScope, "two")
	session := f.want(200, "", "POST /ui/login", HeaderLink, link, HeaderScope, "one")
	f.want(200, "private", "GET /ui/", HeaderSession, session, HeaderScope, "one")
	f.want(401, "", "GET /ui/", HeaderSession, session, HeaderScope, "two")
	f.refuses(session)
}

func TestAnotherOriginIsRefusedEvenWithACredential(t *testing.T) {
	f := newFixture(t)
	session, link := f.logIn(), f.link("")
	for _, from := range [][2]string{{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "http://agent.test:8080"}, {"Origin", "null"}} {
		for _, request := range []string{"GET /ui/", "OPTIONS /ui/", "POST /ui/job/stop", "POST /ui/logout", "POST /ui/login"} {
			f.want(403, "another site", request, HeaderSession, session, HeaderLink, link, from[0], from[1])
		}
		f.want(200, "public", "GET /ui/", from[0], from[1]) // Any page may link to this one.
	}
	f.want(200, "private", "POST /ui/job/stop", HeaderSession, session, "Origin", "http://agent.test:4646")
	f.want(200, "", "POST /ui/login", HeaderLink, link, "Sec-Fetch-Site", "same-origin")
}
