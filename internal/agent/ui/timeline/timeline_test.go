package timeline

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
)

var epoch = messages.Time(time.Date(2030, 5, 1, 3, 0, 0, 0, time.UTC).UnixNano())

func ms(n int) messages.Time { return epoch.Add(time.Duration(n) * time.Millisecond) }

// story collects hand-made events. Its times are milliseconds.
type story struct{ events []messages.Event }

func task(job string, index int, alloc string) Lane {
	return Lane{Job: messages.JobKey{Namespace: "default", ID: job}, Group: "api", Index: index, Task: "server", Alloc: messages.AllocID(alloc)}
}

func (s *story) add(at int, who Lane, eventType messages.EventType, text string, causes ...messages.Cause) *messages.Event {
	s.events = append(s.events, messages.Event{At: ms(at), Type: eventType, Text: text, Job: who.Job, Group: who.Group, Index: who.Index, Task: who.Task, Alloc: who.Alloc, Causes: causes})
	return &s.events[len(s.events)-1]
}

func (s *story) check(at int, who Lane, name string, status messages.CheckStatus, output string) {
	who.Task = ""
	s.add(at, who, messages.EventCheck, messages.DescribeCheck(name, "web", status, output)).Check = status
}

func change(key string, at, rendered int) []messages.Cause {
	return []messages.Cause{
		{At: ms(at), Kind: messages.CauseData, Text: "key " + key + " changed"},
		{At: ms(rendered), Kind: messages.CauseRender, Text: "template local/conf rendered"},
	}
}

// restart takes 3 ms.
func (s *story) restart(at int, who Lane, causes ...messages.Cause) {
	s.add(at, who, messages.EventRestartSignal, "its file has changed")
	s.add(at+1, who, messages.EventTerminated, "killed by SIGINT").Exit = &messages.Exit{Signal: "SIGINT"}
	s.add(at+2, who, messages.EventRestarting, "its file has changed")
	s.add(at+3, who, messages.EventStarted, "started again", causes...)
}

func (s *story) crash(at int, who Lane, causes ...messages.Cause) {
	s.add(at, who, messages.EventTerminated, "exit code 2", causes...).Exit = &messages.Exit{Code: 2}
	s.add(at, who, messages.EventRestarting, "it ended by itself: exit code 2, the restart policy waits 2s")
}

func (s *story) sorted() []messages.Event {
	slices.SortStableFunc(s.events, func(a, b messages.Event) int { return cmp.Compare(a.At, b.At) })
	return s.events
}

func (s *story) draw(options Options) drawing {
	return draw(s.sorted(), options, limits{lanes: 100, marks: 1500})
}

// outline has a line for each lane, with its states.
func (d drawing) outline() string {
	var lines []string
	for _, l := range d.Lanes {
		line := l.Name + ":"
		for _, bar := range l.Bars {
			line += " " + bar.State.Class()
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

// kindsOfChains has a line for each chain, with the kinds of its marks.
func (d drawing) kindsOfChains() string {
	text := d.Chains
	for _, l := range d.Lanes {
		for _, m := range l.Marks {
			text = strings.ReplaceAll(text, strings.TrimPrefix(m.ID, idPrefix), string(m.Kind))
		}
	}
	return strings.ReplaceAll(text, ",", "\n")
}

func expect[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got:\n%v\nwant:\n%v", got, want)
	}
}

func TestAReplacementContinuesALaneAndACanaryGetsItsOwn(t *testing.T) {
	var s story
	old, next, canary := task("shop", 0, "old"), task("shop", 0, "next"), task("shop", 0, "canary")
	s.crash(1000, old)
	s.add(2000, old, messages.EventNotRestarting, "no restarts")
	s.add(3000, next, messages.EventReceived, "")
	s.add(3100, next, messages.EventStarted, "")
	s.add(4000, canary, messages.EventReceived, "")
	s.add(4100, canary, messages.EventStarted, "")
	s.add(5000, next, messages.EventKilling, "a promoted canary replaces it")
	s.add(5100, next, messages.EventTerminated, "").Exit = &messages.Exit{Signal: "SIGINT"}
	s.add(5100, next, messages.EventKilled, "")
	present := []Task{{Lane: canary, Runs: true, Health: messages.Healthy}, {Lane: task("quiet", 0, "q"), Runs: true, Health: messages.Healthy}}
	d := s.draw(Options{From: ms(0).Std(), To: ms(9000).Std(), Present: present, Link: func(l Lane) string { return string(l.Alloc) }})
	expect(t, d.outline(), "shop.api[0]/server: running down running stopping\nshop.api[0]/server canary: starting running\nquiet.api[0]/server: running")
	expect(t, d.Lanes[0].Link, "next")
	expect(t, d.Lanes[0].Bars[0].X1, "0.00%")
}

func TestTheChildrenOfAJobShareItsLane(t *testing.T) {
	var s story
	for i := range 3 {
		who := task(fmt.Sprint("backup/dispatch-", i, "/periodic-", i), 0, fmt.Sprint(i))
		s.add(i*1000, who, messages.EventStarted, "")
		s.add(i*1000+500, who, messages.EventTerminated, "exit code 0").Exit = &messages.Exit{}
		s.add(i*1000+500, who, messages.EventFinished, "")
	}
	expect(t, s.draw(Options{}).outline(), "backup.api[0]/server: running running running")
}

func TestATaskFailsItsChecksUntilAllPass(t *testing.T) {
	var s story
	who := task("shop", 0, "a")
	s.add(0, who, messages.EventStarted, "")
	s.check(1000, who, `a" is critical (b`, messages.Critical, "refused")
	s.check(2000, who, `service: "web" check`, messages.Warning, "slow")
	s.check(3000, who, `a" is critical (b`, messages.Passing, "")
	s.check(4000, who, `service: "web" check`, messages.Passing, "")
	d := s.draw(Options{To: ms(5000).Std()})
	expect(t, d.outline(), "shop.api[0]/server: running failing running")
	expect(t, d.Lanes[0].Bars[1].X2, "80.00%")
	expect(t, s.draw(Options{To: ms(3500).Std()}).Lanes[0].State, failing)
}

func TestAPageLeavesOutWhatAChecksTaskHasAnswered(t *testing.T) {
	var s story
	who := task("shop", 0, "a")
	said := messages.DescribeCheck("ready", "web", messages.Critical, "secret) is warning (secret")
	s.check(0, who, "ready", messages.Warning, "secret")
	s.add(1, who, messages.EventRestarting, said+", the restart policy waits 2s")
	s.add(2, who, messages.EventStarted, "", messages.Cause{At: ms(0), Text: said})
	s.check(3, who, "ready", messages.Warning, "disk (sda) secret is critical (90%)")
	s.check(4, who, "ready", messages.Critical, "500 (oops) secret in template a: line 3: b")
	var page strings.Builder
	testenv.Check(t, Page(&page, s.events, Options{}))
	expect(t, strings.Count(page.String(), "secret"), 0)
	expect(t, strings.Count(page.String(), `of service web is critical"`), 3)
	chart, _ := Chart(s.events, Options{})
	expect(t, strings.Count(string(chart), "secret"), 7)
}

func TestAStoppedJobIsNotDown(t *testing.T) {
	var s story
	who := task("shop", 0, "a")
	s.add(0, who, messages.EventNotRestarting, "")
	expect(t, s.draw(Options{}).Lanes[0].State, down)
	s.add(1000, Lane{Job: who.Job}, messages.EventJob, "stopping")
	expect(t, s.draw(Options{}).Lanes[1].State, "")
}

func TestOneChangeIsOneMarkAndChainsDoNotMix(t *testing.T) {
	var s story
	a, b := task("shop", 0, "a"), task("shop", 1, "b")
	s.add(1500, a, messages.EventSignaling, "sending SIGHUP", change("other", 1400, 1410)...)
	s.restart(2000, a, change("pool", 999, 1010)...)
	s.restart(3000, b, change("pool", 1002, 2900)...)
	s.restart(4000, a, change("pool", 1200, 3900)...) // a second change, soon after the first
	d := s.draw(Options{From: ms(0).Std()})
	expect(t, len(d.Lanes[0].Marks), 3)
	chains := strings.Split(d.kindsOfChains(), "\n")
	expect(t, chains[0], "data render signal")
	expect(t, chains[2], "data render restart stop note start")
	expect(t, chains[len(chains)-1], "data render restart stop note start")
	ids := strings.Split(d.Chains, ",")
	expect(t, strings.Fields(ids[2])[0], strings.Fields(ids[len(ids)-1])[0])
}

func TestAChainKeepsARootThatIsBeforeTheAxis(t *testing.T) {
	var s story
	s.crash(60000, task("shop", 0, "a"), change("pool", 0, 10)...)
	expect(t, s.draw(Options{From: ms(50000).Std()}).kindsOfChains(), "data render crash note")
}

func TestEventsWithoutCausesStillFormAChain(t *testing.T) {
	var s story
	s.restart(0, task("shop", 0, "a"))
	expect(t, s.draw(Options{}).kindsOfChains(), "restart stop note start")
}

func TestIDsOutlastNewEvents(t *testing.T) {
	var s story
	s.restart(1000, task("shop", 0, "a"))
	s.restart(2000, task("shop", 0, "a"), change("pool", 1900, 1910)...)
	before := s.draw(Options{}).Chains
	s.events = s.events[4:]
	s.crash(3000, task("a-new-job", 0, "b"))
	if after := s.draw(Options{}).Chains; !strings.Contains(after, before[strings.LastIndex(before, ",")+1:]) {
		t.Errorf("the chains were %s, and are %s", before, after)
	}
}

// crowd has 1,000 tasks that one key restarts, and a last one that it sends into a crash loop.
func crowd(crashes int) []messages.Event {
	var s story
	for i := range 1000 {
		s.restart(1000+i*10, task(fmt.Sprintf("job%02d", i/10), i%10, fmt.Sprint(i)), change("pool", 900, 1000+i*10)...)
	}
	for i := range crashes {
		who := task("zzz", 0, "z")
		s.add(20000+i*2000, who, messages.EventStarted, "", change("pool", 900, 950)...)
		s.crash(20100+i*2000, who, change("pool", 900, 950)...)
	}
	return s.sorted()
}

func TestAChartIsBoundedAndPutsTroubleFirst(t *testing.T) {
	d := draw(crowd(1400), Options{}, limits{lanes: 100, marks: 1500})
	expect(t, len(d.Lanes), 101)
	expect(t, len(d.Lanes[0].Marks), 1)
	expect(t, d.Lanes[1].Name, "zzz.api[0]/server")
	expect(t, d.Lanes[1].Bars[0].State, leftOut)
	if notes := strings.Join(d.Notes, "\n"); !regexp.MustCompile(`^901 of 1001 lanes are left out, none .*\n3\d\d\d earlier events`).MatchString(notes) {
		t.Errorf("the notes: %s", notes)
	}
	if !strings.HasPrefix(d.kindsOfChains(), "data render ") {
		t.Error("the crash loop has lost its root")
	}
	html, err := Chart(crowd(14000), Options{})
	if err != nil || len(html) > 600<<10 {
		t.Errorf("the chart has %d bytes: %v", len(html), err)
	}
}

func BenchmarkChart(b *testing.B) {
	for _, crashes := range []int{1400, 14000, 140000} {
		events := crowd(crashes)
		b.Run(fmt.Sprint(len(events), " events"), func(b *testing.B) {
			for b.Loop() {
				_, _ = Chart(events, Options{})
			}
		})
	}
}

func TestNoEventsMakeAnEmptyChart(t *testing.T) {
	if html, err := Chart(nil, Options{}); err != nil || !strings.Contains(string(html), "no events") {
		t.Errorf("%s, %v", html, err)
	}
}

func TestATroubledTaskWithoutEventsIsNotLeftOut(t *testing.T) {
	present := []Task{{Lane: task("zzz", 0, "quiet"), Runs: true, Health: messages.Unhealthy, Since: ms(59000)}}
	d := draw(crowd(0), Options{To: ms(60000).Std(), Present: present}, limits{lanes: 100, marks: 1500})
	expect(t, d.Lanes[1].Name+" "+string(d.Lanes[1].State), "zzz.api[0]/server failing checks")
}
