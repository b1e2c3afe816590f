package cli

import (
	"errors"
	"regexp"
	"strconv"
	"time"
)

// sinceFlag is the value of a --since flag. Its time is zero while the flag is not given.
type sinceFlag struct {
	time.Time
	text string
}

func (s *sinceFlag) String() string { return s.text }
func (*sinceFlag) Type() string     { return "TIME" }

func (s *sinceFlag) Set(text string) (err error) {
	s.text = text
	s.Time, err = parseSince(text, time.Now())
	return err
}

// parseSince reads a duration before now, or a time in now's zone. A time of day is the latest one that has passed.
func parseSince(text string, now time.Time) (time.Time, error) {
	if ago, ok := parseAge(text); ok {
		return now.Add(-ago), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02 15:04", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if at, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return at, nil
		}
	}
	for _, layout := range []string{time.TimeOnly, "15:04"} {
		if clock, err := time.Parse(layout, text); err == nil {
			on := func(day int) time.Time {
				return time.Date(now.Year(), now.Month(), day, clock.Hour(), clock.Minute(), clock.Second(), clock.Nanosecond(), now.Location())
			}
			if at := on(now.Day()); !at.After(now) {
				return at, nil
			}
			return on(now.Day() - 1), nil
		}
	}
	return time.Time{}, errors.New(`want a duration such as 10m or 2d, or a time such as 15:04, "2006-01-02 15:04" or 2006-01-02T15:04:05Z`)
}

// parseAge reads a duration that is not negative, and may begin with days.
func parseAge(text string) (age time.Duration, ok bool) {
	var days time.Duration
	if parts := regexp.MustCompile(`^(\d{1,4})d(.*)$`).FindStringSubmatch(text); parts != nil {
		n, _ := strconv.Atoi(parts[1])
		days, text = time.Duration(n)*24*time.Hour, "0s"+parts[2]
	}
	age, err := time.ParseDuration(text)
	return days + age, err == nil && age >= 0 && days+age >= 0
}
