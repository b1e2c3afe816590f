package cli

import (
	"strings"
	"testing"
	"time"
)

func TestSinceIsADurationOrALocalTime(t *testing.T) {
	now := time.Date(2026, 3, 1, 0, 10, 0, 0, time.FixedZone("", 2*60*60))
	for text, want := range map[string]string{
		"0":                    "2026-03-01 00:10:00",
		"90s":                  "2026-03-01 00:08:30",
		"2d":                   "2026-02-27 00:10:00",
		"1d1h":                 "2026-02-27 23:10:00",
		"00:05":                "2026-03-01 00:05:00",
		"23:50:07":             "2026-02-28 23:50:07",
		"2026-02-03":           "2026-02-03 00:00:00",
		"2026-02-03 04:05":     "2026-02-03 04:05:00",
		"2026-02-03 04:05:06":  "2026-02-03 04:05:06",
		"2026-02-03T04:05:06Z": "2026-02-03 06:05:06",
	} {
		if got, err := parseSince(text, now); err != nil || got.In(now.Location()).Format(time.DateTime) != want {
			t.Errorf("%q gave %v, %v; want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"", "10", "-5m", "1d-5m", "1d5", "d", "99999d", "25:00", "2026-02-30", "yesterday"} {
		if got, err := parseSince(text, now); err == nil || !strings.Contains(err.Error(), "such as 10m") {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
}
