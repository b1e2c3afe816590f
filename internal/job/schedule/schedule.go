// Package schedule computes a periodic job's launch times from its cron expressions.
//
// A launch happens whenever the zone's wall clock shows a matching time. So when
// the clocks go forward, a launch in the skipped hour is left out that day, and
// when they go back, one in the repeated hour happens twice.
package schedule

import (
	"fmt"
	"regexp"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/cronexpr"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Setting the clock back repeats no launch, unless it goes back by more than maxSetBack.
// The clock is then assumed to have been wrong before, and the last launch is taken to be
// a minute ago, which is the longest that a job waits between two NextLaunch effects.
const (
	maxSetBack = 3 * 60 * 60
	minute     = 60
)

// Times answers a NextLaunch. Its cost grows with the logarithm of the time
// since the last launch. A schedule that cannot be read is a Fatal fault.
func Times(e effect.NextLaunch, now time.Time) effect.LaunchTimes {
	times := effect.LaunchTimes{Now: now.Unix()}
	s, err := parse(e.Schedule)
	if err != nil {
		times.Fault = effect.Fault{Kind: effect.Fatal, Text: err.Error()}
		return times
	}
	if e.After > times.Now+maxSetBack {
		e.After = times.Now - minute
	}
	if e.After != 0 {
		times.Due = s.latest(e.After, times.Now)
	}
	if times.Due != 0 {
		if first := s.next(e.After); first < times.Due {
			times.FirstMissed, times.LastMissed = first, s.latest(e.After, times.Due-1)
		}
	}
	if times.Next = s.next(max(e.After, times.Now)); times.Next != 0 {
		times.In = time.Unix(times.Next, 0).Sub(now)
	}
	return times
}

// schedule works in Unix seconds, with 0 for never.
type schedule struct {
	crons []*cronexpr.Expression
	zone  *time.Location
}

func parse(p messages.Periodic) (schedule, error) {
	zone, err := time.LoadLocation(p.TimeZone)
	if err != nil {
		return schedule{}, fmt.Errorf("time zone %q is not known on this machine: %w", p.TimeZone, err)
	}
	s := schedule{zone: zone}
	for _, text := range p.Crons {
		cron, err := parseCron(text)
		if err != nil {
			return schedule{}, fmt.Errorf("cron expression %q: %w", text, err)
		}
		s.crons = append(s.crons, cron)
	}
	return s, nil
}

// CheckCron says what is wrong with a cron expression, if anything is.
func CheckCron(text string) error {
	_, err := parseCron(text)
	return err
}

// parseCron also refuses a range that runs backwards. cronexpr reads that as
// empty, and then panics, or searches second by second until the year 2099.
func parseCron(text string) (*cronexpr.Expression, error) {
	cron, err := cronexpr.Parse(text)
	if err != nil {
		return nil, err
	}
	fields := strings.Fields(strings.ToLower(text))
	weekdays := 4
	if len(fields) >= 7 {
		weekdays++ // seconds come first
	}
	for i, field := range fields {
		for _, span := range spans.FindAllStringSubmatch(field, -1) {
			// Weekdays have a rule of their own for Sunday, and are searched quickly.
			if i != weekdays && number(span[1]) > number(span[2]) {
				return nil, fmt.Errorf("the range %s runs backwards; write it as two, as in 22-23,0-2", span[0])
			}
		}
	}
	return cron, nil
}

var spans = regexp.MustCompile(`(\w+)-(\w+)`)

// number reads a number or a month's name.
func number(word string) int {
	if month, err := time.Parse("Jan", word[:min(len(word), 3)]); err == nil {
		return int(month.Month())
	}
	n, _ := strconv.Atoi(word)
	return n
}

// latest returns the last launch in (after, until].
func (s schedule) latest(after, until int64) int64 {
	// That launch is the first instant from which no launch up to until remains.
	n := sort.Search(int(max(until-after, 0)), func(i int) bool {
		next := s.next(after + int64(i))
		return next == 0 || next > until
	})
	if n == 0 {
		return 0
	}
	return after + int64(n)
}

// next returns the first launch after an instant. It looks at one stretch of
// constant UTC offset at a time, which is right for a clock change of any size.
func (s schedule) next(after int64) int64 {
	const day = 24 * 60 * 60
	for {
		first := time.Unix(after+1, 0).In(s.zone)
		_, offset := first.Zone()
		_, change := first.ZoneBounds()
		launch := s.nextAtOffset(after, offset)
		switch {
		case change.IsZero(), launch != 0 && launch < change.Unix():
			return launch
		case launch == 0 && change.Unix() > after+day:
			return 0 // no clock change brings back a time that is a day old
		}
		// On the last day of a leap year, ZoneBounds can name a change that has passed.
		if change.Unix() <= after+1 {
			if launch <= after+day {
				return launch
			}
			change = first.Add(day * time.Second)
		}
		after = change.Unix() - 1
	}
}

func (s schedule) nextAtOffset(after int64, offset int) (first int64) {
	for _, cron := range s.crons {
		wall := cron.Next(time.Unix(after+int64(offset), 0).UTC())
		if launch := wall.Unix() - int64(offset); !wall.IsZero() && (first == 0 || launch < first) {
			first = launch
		}
	}
	return first
}
