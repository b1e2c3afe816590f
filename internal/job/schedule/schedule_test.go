package schedule

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func at(t *testing.T, text string) time.Time {
	t.Helper()
	instant, err := time.Parse(time.RFC3339, text)
	if err != nil {
		t.Fatal(err)
	}
	return instant
}

func launches(zone string, after int64, crons ...string) effect.NextLaunch {
	return effect.NextLaunch{Schedule: messages.Periodic{Crons: crons, TimeZone: zone}, After: after}
}

func TestLaunchesFollowTheWallClock(t *testing.T) {
	for _, c := range []struct {
		name, zone, crons, from string
		want                    []string
	}{
		{"a skipped hour is left out", "America/New_York", "30 2 * * *", "2024-03-09T00:00:00Z",
			[]string{"2024-03-09T02:30:00-05:00", "2024-03-11T02:30:00-04:00"}},
		{"a repeated hour runs twice", "America/New_York", "30 1 * * *", "2024-11-03T00:00:00Z",
			[]string{"2024-11-03T01:30:00-04:00", "2024-11-03T01:30:00-05:00", "2024-11-04T01:30:00-05:00"}},
		{"a change of half an hour", "Australia/Lord_Howe", "45 1 * * *", "2024-04-06T00:00:00Z",
			[]string{"2024-04-07T01:45:00+11:00", "2024-04-07T01:45:00+10:30", "2024-04-08T01:45:00+10:30"}},
		{"across the end of a leap year", "Europe/Berlin", "0 12 1 7 *", "2040-07-02T00:00:00Z",
			[]string{"2041-07-01T12:00:00+02:00"}},
		{"several expressions merge", "", "@daily|0 6 * * *", "2024-01-01T00:00:00Z",
			[]string{"2024-01-01T06:00:00Z", "2024-01-02T00:00:00Z"}},
	} {
		now := at(t, c.from)
		for _, want := range c.want {
			got := Times(launches(c.zone, 0, strings.Split(c.crons, "|")...), now)
			if now = now.Add(got.In); !now.Equal(at(t, want)) || got.Next != now.Unix() || got.Due != 0 {
				t.Errorf("%s: got %v (%+v), want %s", c.name, now, got, want)
			}
		}
	}
}

func TestALongOutageOwesOnlyTheLatestLaunch(t *testing.T) {
	now := at(t, "2054-06-01T10:00:00.25Z")
	got := Times(launches("Europe/Berlin", at(t, "2024-01-01T00:00:00Z").Unix(), "* * * * * * *"), now)
	if got.Due != now.Unix() || got.Next != now.Unix()+1 || got.In != 750*time.Millisecond {
		t.Errorf("got %+v", got)
	}
}

func TestAClockThatWentBackRepeatsNoLaunch(t *testing.T) {
	last := at(t, "2024-01-01T12:00:00Z")
	got := Times(launches("UTC", last.Unix(), "@hourly"), last.Add(-3*time.Hour))
	if got.Due != 0 || got.Next != last.Add(time.Hour).Unix() {
		t.Errorf("got %+v", got)
	}
}

func TestLaunchesResumeOnceAClockThatWasFarAheadIsCorrected(t *testing.T) {
	wrong, noon := at(t, "2034-01-01T00:00:00Z").Unix(), at(t, "2024-01-01T12:00:00Z")
	if got := Times(launches("UTC", wrong, "@hourly"), noon.Add(-time.Minute)); got.Due != 0 || got.Next != noon.Unix() {
		t.Errorf("before noon: got %+v", got)
	}
	if got := Times(launches("UTC", wrong, "@hourly"), noon.Add(time.Second)); got.Due != noon.Unix() {
		t.Errorf("at noon: got %+v", got)
	}
}

func TestAScheduleCanEnd(t *testing.T) {
	got := Times(launches("Europe/Berlin", 1, "0 0 1 1 * 2020"), at(t, "2024-01-01T00:00:00Z"))
	if !got.OK() || got.Next != 0 || got.Due != at(t, "2020-01-01T00:00:00+01:00").Unix() {
		t.Errorf("got %+v", got)
	}
}

func TestDueAndNextMatchAMinuteByMinuteScan(t *testing.T) {
	zone, _ := time.LoadLocation("America/New_York")
	matches := func(s int64) bool {
		wall := time.Unix(s, 0).In(zone)
		return wall.Minute()%20 == 0 && slices.Contains([]int{1, 2, 23}, wall.Hour())
	}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 200 {
		after := at(t, []string{"2024-03-09T12:00:00Z", "2024-11-02T12:00:00Z"}[i%2]).Unix() + 60*random.Int64N(1440)
		now := after + 60*random.Int64N(1440)
		var due, next, firstMissed, lastMissed int64
		for next = after + 60; next <= now || !matches(next); next += 60 {
			if matches(next) {
				firstMissed, lastMissed, due = cmp.Or(firstMissed, due), due, next
			}
		}
		if got := Times(launches(zone.String(), after, "*/20 1,2,23 * * *"), time.Unix(now, 0)); got.Due != due || got.Next != next ||
			got.FirstMissed != firstMissed || got.LastMissed != lastMissed {
			t.Fatalf("after %d: got %+v, want due %d, next %d and missed %d to %d", after, got, due, next, firstMissed, lastMissed)
		}
	}
}

func TestABadScheduleIsFatal(t *testing.T) {
	for want, e := range map[string]effect.NextLaunch{
		"Mars/Olympus": launches("Mars/Olympus", 0, "@daily"),
		"every day":    launches("", 0, "every day"),
	} {
		if got := Times(e, time.Unix(1e9, 0)); got.Kind != effect.Fatal || !strings.Contains(got.Text, want) {
			t.Errorf("got %+v, want a fatal fault naming %s", got, want)
		}
	}
}

func TestARangeThatRunsBackwardsIsRefused(t *testing.T) {
	for _, cron := range []string{"50-10 * * * * * *", "50-10/5 * * * *", "0 22-2 * * *", "0 0 20-10 * *", "0 0 1 DEC-feb *", "0 0 1 1 * 2090-2080"} {
		if err := CheckCron(cron); err == nil || !strings.Contains(err.Error(), "backwards") {
			t.Errorf("%s: got %v", cron, err)
		}
	}
	for _, cron := range []string{"0 0 * * 5-0", "0 0 0 * * fri-sun *", "0 22-23,0-2 * feb-december *"} {
		if got := Times(launches("", 0, cron), time.Unix(1e9, 0)); got.Next == 0 {
			t.Errorf("%s: got %+v", cron, got)
		}
	}
}
