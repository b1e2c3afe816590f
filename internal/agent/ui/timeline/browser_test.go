package timeline

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/test/browser"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
)

const hostile = `</script></svg><img src=x onerror=alert(1)>"'&amp;`

// incident is an hour in which a key restarts two tasks within milliseconds, and one of them then crashes.
func incident() *story {
	s := &story{}
	a, b, other := task(hostile, 0, "a"), task(hostile, 1, "b"), task("other", 0, "c")
	s.add(0, Lane{Job: a.Job}, messages.EventJob, "version 0 "+hostile+"\u202e")
	s.restart(1800_020, a, change(hostile, 1800_000, 1800_010)...)
	s.restart(1800_040, b, change(hostile, 1800_000, 1800_030)...)
	s.crash(2400_000, a, change(hostile, 1800_000, 1800_010)...)
	s.add(600_000, other, messages.EventSignaling, "sending SIGHUP", change("certificate", 599_000, 599_010)...)
	s.check(3600_000, other, "ready", messages.Critical, "what the task answered")
	return s
}

func openPage(t *testing.T, page *browser.Page, events []messages.Event) {
	t.Helper()
	var html bytes.Buffer
	link := func(Lane) string { return "javascript:alert(1)" }
	testenv.Check(t, Page(&html, events, Options{Title: hostile, Notes: []string{hostile}, Link: link}))
	path := filepath.Join(t.TempDir(), "incident.html")
	testenv.Check(t, os.WriteFile(path, html.Bytes(), 0o600))
	page.Viewport(1200, 800)
	page.Open("file://" + path)
	page.Wait("#tl-axis text")
}

const (
	restartMark = `.tl-mark[href="#tl-is-restart"]`
	keyMark     = `.tl-mark[href="#tl-is-data"]:last-child`
)

func steps(page *browser.Page) string {
	return browser.Eval[string](page, `[...document.querySelectorAll(".tl-step use")].map(e => e.getAttribute("href").slice(7)).join(" ")`)
}

func focus(page *browser.Page) string {
	return browser.Eval[string](page, `document.activeElement.getAttribute("href")`)
}

func TestThePageInChromium(t *testing.T) {
	chromium := browser.Start(t)
	run := func(name string, test func(*testing.T, *browser.Page)) {
		t.Run(name, func(t *testing.T) {
			page := chromium.In(t)
			openPage(t, page, incident().sorted())
			test(t, page)
			page.ExpectNoErrors()
			for _, url := range page.Requests() {
				if !strings.HasSuffix(url, "/incident.html") {
					t.Errorf("the page loads %s", url)
				}
			}
		})
	}

	run("a click on a restart lights its chain", func(t *testing.T, page *browser.Page) {
		page.Click(restartMark)
		expect(t, steps(page), "data render restart stop note start")
		expect(t, page.Count(".tl-mark.tl-lit:not(.tl-hidden)"), 6)
		expect(t, browser.Eval[int](page, `document.querySelector(".tl-link").getAttribute("d").split("M").length - 1`), 5)
		page.Until(`["left", "right"].every(side => Math.abs(document.querySelector(".tl-track").getBoundingClientRect()[side] - document.getElementById("tl-axis").getBoundingClientRect()[side]) < 1)`)
		page.Until(`getComputedStyle(document.querySelector(".tl-mark[href='#tl-is-signal']")).opacity < 0.5`)
		page.WaitText(".tl-step", ms(1800_023).Std().Local().Format("15:04:05.000"))
		page.WaitText(".tl-step", "+23 ms")
		page.Reload()
		page.Wait(".tl-step")
		page.Click("[data-tl=clear]")
		expect(t, page.Count(".tl-lit, .tl-step"), 0)

		page.Click(`.tl-mark[href="#tl-is-crash"]`)
		expect(t, steps(page), "data render restart stop note start crash note")
		expect(t, page.Count(".tl-mark.tl-lit.tl-hidden"), 0)
		page.Click(`.tl-mark[href="#tl-is-signal"]`)
		expect(t, steps(page), "data render signal")
	})

	run("a click on a key lights all that it caused, and users' text stays text", func(t *testing.T, page *browser.Page) {
		page.Click(keyMark)
		expect(t, steps(page), "data render restart stop note start crash note render restart stop note start")
		for _, where := range []string{"h1", ".tl-note", ".tl-name", ".tl-step", ".tl-whose"} {
			page.WaitText(where, hostile)
		}
		expect(t, page.Count(`img, [href^="javascript"], [style]:not(#tl-tip)`), 0)
		if html := browser.Eval[string](page, "document.documentElement.outerHTML"); strings.Contains(html, "\u202e") || strings.Contains(html, "what the task answered") {
			t.Error("the page holds a mark that reorders text, or the output of a check")
		}
	})

	run("zooming parts what is milliseconds apart", func(t *testing.T, page *browser.Page) {
		const starts = `.tl-mark[href="#tl-is-start"]:not(.tl-hidden)`
		expect(t, page.Count(starts), 0)
		page.Click(restartMark)
		page.Click("[data-tl=fit]")
		page.Press(browser.Escape)
		expect(t, page.Count(starts), 1)
		page.Click("[data-tl=out]")
		expect(t, page.Count(starts), 2)
		page.Click("[data-tl=all]")

		box := browser.Eval[struct{ X, Y, Width float64 }](page, `document.getElementById("tl-axis").getBoundingClientRect().toJSON()`)
		for i, action := range []string{"mousePressed", "mouseMoved", "mouseReleased"} {
			x := box.X + box.Width*(0.6+0.1*float64(min(i, 1)))
			page.DevTools("Input.dispatchMouseEvent", map[string]any{"type": action, "x": x, "y": box.Y + 10, "button": "left", "clickCount": 1}, nil)
		}
		page.Until(`[...document.querySelectorAll(".tl-mark:not(.tl-hidden)")].map(e => e.getAttribute("href")).join() == "#tl-is-crash"`)
	})

	run("keys reach every mark from one tab stop", func(t *testing.T, page *browser.Page) {
		expect(t, page.Count(`#tl-plot [tabindex="0"], #tl-plot a:not([tabindex])`), 1)
		page.Press(strings.Repeat(browser.Tab, 6))
		expect(t, focus(page), "#tl-is-data")
		page.Press(browser.Down + browser.Down + browser.Home + browser.Right + browser.Right + browser.Right)
		expect(t, focus(page), "#tl-is-stop")
		page.WaitText("#tl-tip", "killed by SIGINT")
		page.Press(browser.Enter)
		expect(t, steps(page), "data render restart stop note start")
		page.Press(browser.Down)
		expect(t, focus(page), "#tl-is-render")
		page.Press(browser.Escape)
		expect(t, steps(page), "")
		expect(t, page.Count(`#tl-plot [tabindex="0"]:focus`), 1)
	})

	run("the selection, the zoom and the focus outlast an update", func(t *testing.T, page *browser.Page) {
		page.Click(restartMark)
		page.Press("+")
		axis := page.Text("#tl-axis")
		later := incident()
		later.crash(4000_000, task("a-new-job", 0, "d"))
		html, err := Chart(later.sorted(), Options{})
		testenv.Check(t, err)
		browser.Eval[bool](page, `!!(document.getElementById("timeline").outerHTML = arguments[0])`, html)
		page.WaitText(".tl-name", "a-new-job")
		expect(t, steps(page), "data render restart stop note start")
		expect(t, page.Text("#tl-axis"), axis)
		expect(t, focus(page), "#tl-is-restart")
	})

	run("it fits a phone", func(t *testing.T, page *browser.Page) {
		page.Viewport(360, 700)
		page.Until(`[...document.querySelectorAll(".tl-mark")].every(e => e.getBoundingClientRect().right <= 360)`)
		page.Click(restartMark)
		expect(t, page.Count(".tl-mark.tl-lit:not(.tl-hidden)"), 6)
		page.Until("document.documentElement.scrollWidth <= 360")
	})

	run("a thousand tasks", func(t *testing.T, page *browser.Page) {
		openPage(t, page, crowd(1400))
		page.WaitText(".tl-note", "lanes are left out")
		page.Click(keyMark)
		page.WaitText("#tl-steps h3", "What this did to 400 of the 1001 tasks")
		page.WaitText("#tl-steps", "more steps are not listed")
	})
}
