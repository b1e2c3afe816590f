package oom

import (
	"strconv"

	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
)

// ScoreKey is the key of a task's config that makes the kernel choose its processes first.
const ScoreKey = "oom_score_adj"

const maxScore = 1000

// Score returns the value of ScoreKey, within its range. A task may volunteer, but may not hide behind others.
func Score(text string) int {
	score, _ := strconv.Atoi(text)
	return min(max(score, 0), maxScore)
}

// CheckScore reports a value of ScoreKey that Score would not return as it is.
func CheckScore(report *driverconfig.Report, text string) {
	if text != "" && !driverconfig.Unresolved(text) && strconv.Itoa(Score(text)) != text {
		report.Errorf(ScoreKey, "%s is %q, but must be from 0 to %d", ScoreKey, text, maxScore)
	}
}
