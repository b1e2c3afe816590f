// Package browser drives a real Chromium for tests, through chromedriver.
//
//	page := browser.Start(t)
//	page.Open(url)
//	page.Click("button.restart")
//	page.WaitText("main", "restarted")
//	page.ExpectNoErrors()
//
// Chromium resolves no name but localhost and those below .test, which stand for 127.0.0.1.
// A method that fails ends the test. So does an alert, a confirm or a prompt that a script opens.
package browser

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/test/testenv"
)

// Keys that have no character, for [Page.Press] and [Page.Type].
const (
	Backspace = "\ue003"
	Tab       = "\ue004"
	Enter     = "\ue007"
	Shift     = "\ue008" // held until the end of the call
	Escape    = "\ue00c"
	End       = "\ue010"
	Home      = "\ue011"
	Left      = "\ue012"
	Up        = "\ue013"
	Right     = "\ue014"
	Down      = "\ue015"
)

// Page is the one tab of a Chromium. A selector is one of CSS, and stands for its first match.
type Page struct {
	t       testing.TB
	session session
}

// Start starts a Chromium that ends with the test. That takes about a second, so share it
// between subtests by [Page.In]. Without Chromium, it skips or fails as [testenv.Require] does.
func Start(t testing.TB) *Page {
	t.Helper()
	return &Page{t, startSession(t)}
}

// In returns the same page for a subtest.
func (p *Page) In(t testing.TB) *Page { return &Page{t, p.session} }

func (p *Page) post(path string, body object, result any) {
	p.t.Helper()
	testenv.Check(p.t, p.session.call("POST", path, body, result))
}

// DevTools sends a command of Chromium's DevTools protocol, and decodes its result unless that is nil.
func (p *Page) DevTools(command string, params map[string]any, result any) {
	p.t.Helper()
	if params == nil {
		params = object{}
	}
	p.post("/goog/cdp/execute", object{"cmd": command, "params": params}, result)
}

// Open loads a URL, which may be a file's.
func (p *Page) Open(url string) {
	p.t.Helper()
	p.post("/url", object{"url": url}, nil)
}

// Reload loads the page again.
func (p *Page) Reload() {
	p.t.Helper()
	p.post("/refresh", object{}, nil)
}

// Back goes back in the tab's history.
func (p *Page) Back() {
	p.t.Helper()
	p.post("/back", object{}, nil)
}

// URL returns what the address bar shows.
func (p *Page) URL() string {
	p.t.Helper()
	return Eval[string](p, "location.href")
}

// Eval returns the value of a JavaScript expression, which may use await and has args as arguments.
// The page's Content-Security-Policy does not keep it from running.
func Eval[T any](p *Page, expression string, args ...any) (value T) {
	p.t.Helper()
	testenv.Check(p.t, p.eval(expression, args, &value))
	return value
}

func (p *Page) eval(expression string, args []any, result any) error {
	return p.session.call("POST", "/execute/sync", object{"script": "return (async () => (" + expression + "))()", "args": append([]any{}, args...)}, result)
}

// retry repeats an attempt until it succeeds, since the page may be loading or replacing an element.
func (p *Page) retry(what string, attempt func() error) {
	p.t.Helper()
	var err error
	testenv.Poll(func() bool {
		err = attempt()
		failure, ok := errors.AsType[*driverError](err)
		return err == nil || ok && (failure.Code == "unexpected alert open" || failure.Code == "invalid selector")
	})
	if err != nil {
		var text string
		_ = p.eval("location.href + '\\n' + document.body.innerText.slice(0, 4000)", nil, &text) // It only adds to the report.
		p.t.Fatalf("gave up on %s: %v\nconsole: %q\npage: %s", what, err, p.Errors(), text)
	}
}

// Until waits until an expression, as for [Eval], is truthy.
func (p *Page) Until(expression string, args ...any) {
	p.t.Helper()
	p.retry(fmt.Sprint(expression, " with ", args), func() error {
		var holds bool
		if err := p.eval("Boolean("+expression+")", args, &holds); err != nil || holds {
			return err
		}
		return errors.New("it is false")
	})
}

// Wait waits until an element is rendered.
func (p *Page) Wait(selector string) {
	p.t.Helper()
	p.Until("[...document.querySelectorAll(arguments[0])].some(e => e.checkVisibility())", selector)
}

// WaitText waits until some rendered element that the selector matches has this in its text.
func (p *Page) WaitText(selector, text string) {
	p.t.Helper()
	p.Until("[...document.querySelectorAll(arguments[0])].some(e => e.checkVisibility() && (e.innerText ?? e.textContent).includes(arguments[1]))", selector, text)
}

// Text waits for an element, and returns its text as it is rendered.
func (p *Page) Text(selector string) (text string) {
	p.t.Helper()
	p.retry("reading "+selector, func() error {
		return p.eval("(e => e.innerText ?? e.textContent)(document.querySelector(arguments[0]))", []any{selector}, &text)
	})
	return text
}

// Count returns how many elements the selector matches now.
func (p *Page) Count(selector string) int {
	p.t.Helper()
	return Eval[int](p, "document.querySelectorAll(arguments[0]).length", selector)
}

// Click waits until the mouse can reach an element, and clicks it.
func (p *Page) Click(selector string) {
	p.t.Helper()
	p.onElement(selector, "/click", object{})
}

// Type waits until an element can take the focus, and types into it.
func (p *Page) Type(selector, keys string) {
	p.t.Helper()
	p.onElement(selector, "/value", object{"text": keys})
}

func (p *Page) onElement(selector, command string, body object) {
	p.t.Helper()
	p.retry(selector, func() error {
		var found struct {
			ID string `json:"element-6066-11e4-a52e-4f735466cecf"`
		}
		if err := p.session.call("POST", "/element", object{"using": "css selector", "value": selector}, &found); err != nil {
			return err
		}
		return p.session.call("POST", "/element/"+found.ID+command, body, nil)
	})
}

// Press presses keys in turn, wherever the focus is.
func (p *Page) Press(keys string) {
	p.t.Helper()
	var actions []object
	for _, key := range strings.Split(keys, "") {
		if actions = append(actions, object{"type": "keyDown", "value": key}); key != Shift {
			actions = append(actions, object{"type": "keyUp", "value": key})
		}
	}
	actions = append(actions, object{"type": "keyUp", "value": Shift})
	p.post("/actions", object{"actions": []object{{"type": "key", "id": "keyboard", "actions": actions}}}, nil)
}

// Viewport sets the size of the page, in CSS pixels.
func (p *Page) Viewport(width, height int) {
	p.t.Helper()
	p.DevTools("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}, nil)
}

// Dark sets whether the user prefers a dark colour scheme.
func (p *Page) Dark(dark bool) {
	p.t.Helper()
	scheme := map[bool]string{false: "light", true: "dark"}[dark]
	p.DevTools("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
}

// Screenshot writes the viewport to a PNG file.
func (p *Page) Screenshot(path string) {
	p.t.Helper()
	var png []byte
	testenv.Check(p.t, p.session.call("GET", "/screenshot", nil, &png))
	testenv.Check(p.t, os.WriteFile(path, png, 0o644))
}

func (p *Page) log(kind string) (lines []string) {
	p.t.Helper()
	var entries []struct{ Message string }
	p.post("/se/log", object{"type": kind}, &entries)
	for _, entry := range entries {
		lines = append(lines, entry.Message)
	}
	return lines
}

// Errors returns the console's errors since the last call: a script's own, uncaught exceptions,
// violations of the Content-Security-Policy, and requests that failed or had a status of 400 or more.
func (p *Page) Errors() []string {
	p.t.Helper()
	return p.log("browser")
}

// ExpectNoErrors fails the test if there are [Page.Errors].
func (p *Page) ExpectNoErrors() {
	p.t.Helper()
	if lines := p.Errors(); len(lines) > 0 {
		p.t.Errorf("the console has errors:\n%s", strings.Join(lines, "\n"))
	}
}

// Requests returns the URLs that have been requested since the last call, without their fragments.
func (p *Page) Requests() (urls []string) {
	p.t.Helper()
	for _, line := range p.log("performance") {
		var entry struct {
			Message struct {
				Method string
				Params struct{ Request struct{ URL string } }
			}
		}
		testenv.Check(p.t, json.Unmarshal([]byte(line), &entry))
		// A new tab starts at "data:,".
		if url := entry.Message.Params.Request.URL; entry.Message.Method == "Network.requestWillBeSent" && url != "data:," {
			urls = append(urls, url)
		}
	}
	return urls
}
