package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/sim"
)

const modelLimits = "No program ran: each task is taken to start, pass its checks and obey signals. Commands, images, artifacts, check paths and traffic are untested."

func (a *app) printVerdict(v *sim.Verdict) {
	if v == nil {
		return
	}
	rows := [][]string{{"GROUP", "COUNT", "FEWEST HEALTHY", "TIME WITH NONE", "AT THE END", "DEPLOYMENTS"}}
	var failed []string
	for _, g := range v.Groups {
		fewest, none := healthCells(g.Finite, g.WasHealthy, g.Fewest, g.WithNone)
		atEnd, ends := strconv.Itoa(g.AtEnd), []string(nil)
		if g.Finite {
			atEnd = "-"
		}
		for _, d := range g.Deployments {
			ends = append(ends, fmt.Sprintf("v%d %s", d.Version, d.State))
			if why := fmt.Sprintf("%s v%d failed: %s", g.Job, d.Version, d.Description); d.State == messages.DeploymentFailed && !slices.Contains(failed, why) {
				failed = append(failed, why)
			}
		}
		rows = append(rows, []string{g.Job.String() + "." + g.Group, strconv.Itoa(g.Count), fewest, none, atEnd, cmp.Or(strings.Join(ends, ", "), "-")})
	}
	a.out.Table(rows)
	if len(v.Problems) == 0 { // or they say it
		for _, why := range failed {
			a.out.Linef(console.Plain, "%s", why)
		}
	}
	a.printAssumptions(v.Notes)
	for _, p := range v.Problems {
		for line := range strings.SplitSeq(p.String(), "\n") {
			a.out.Linef(console.Red, "%s", line)
		}
	}
	for _, s := range v.Shortfalls {
		a.out.Linef(console.Red, "%s", s)
	}
}

func (a *app) printSummary(report sim.Report) {
	if len(report.Groups) == 0 {
		return
	}
	rows := [][]string{{"GROUP", "COUNT", "FEWEST HEALTHY", "LONGEST WITH NONE", "DEPLOYMENTS"}}
	for _, g := range report.Groups {
		fewest, none := healthCells(g.Finite, g.WasHealthy, g.Fewest, g.WithNone)
		if g.WasHealthy && g.Fewest < g.Count {
			fewest += fmt.Sprintf(" (seed %d)", g.FewestSeed)
		}
		if g.WithNone > 0 {
			none += fmt.Sprintf(" (seed %d)", g.WithNoneSeed)
		}
		var ends []string
		for _, state := range slices.Backward(slices.Sorted(maps.Keys(g.Deployments))) {
			ends = append(ends, fmt.Sprintf("%d %s", g.Deployments[state], state))
		}
		rows = append(rows, []string{g.Job.String() + "." + g.Group, strconv.Itoa(g.Count), fewest, none, cmp.Or(strings.Join(ends, ", "), "-")})
	}
	a.out.Table(rows)
	a.printAssumptions(report.Notes)
}

func healthCells(finite, wasHealthy bool, fewest int, withNone time.Duration) (fewestCell, noneCell string) {
	switch {
	case finite:
		return "- (batch)", "-"
	case !wasHealthy:
		return "never all", "-"
	}
	return strconv.Itoa(fewest), withNone.Round(time.Millisecond).String()
}

func (a *app) printAssumptions(notes []string) {
	for _, note := range notes {
		a.out.Linef(console.Yellow, "%s", note)
	}
	a.out.Linef(console.Dim, "%s", modelLimits)
}
