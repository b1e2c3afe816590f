package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// results holds the value of each run.
type results map[series][]float64

type series struct {
	title   string
	subject subject
}

func (r results) add(m measure, s subject, value float64) {
	key := series{m.title, s}
	r[key] = append(r[key], value)
}

func (r results) of(m measure, s subject) []float64 { return r[series{m.title, s}] }

// quantile returns NaN if there are no values.
func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted, place := slices.Sorted(slices.Values(values)), q*float64(len(values)-1)
	below, above := sorted[int(place)], sorted[int(math.Ceil(place))]
	return below + (above-below)*(place-math.Floor(place))
}

func median(values []float64) float64 { return quantile(values, 0.5) }

// A target tests either Troupe's value or the row's ratio.
type target struct {
	text         string
	value, ratio func(float64) bool
}

func ratioAtLeast(least float64, text string) target {
	return target{text: text, ratio: func(r float64) bool { return r >= least }}
}

func atMost(most float64, u unit) target {
	return target{text: "at most " + u(most), value: func(v float64) bool { return v <= most }}
}

func (t target) verdict(value, ratio float64) string {
	switch {
	case t.value == nil && (t.ratio == nil || math.IsNaN(ratio)):
		return ""
	case t.value != nil && t.value(value), t.ratio != nil && t.ratio(ratio):
		return "yes"
	default:
		return "**no**"
	}
}

type table struct {
	title string
	// compared makes each ratio Nomad's value over Troupe's.
	compared bool
	// joined shows the subjects as clients of a server.
	joined bool
	rows   []row
}

type row struct {
	measure
	// base is the denominator of the ratio, in a table of Troupe alone.
	base   measure
	target target
}

// markdown leaves out what was not measured.
func (r results) markdown(o options) string {
	var text strings.Builder
	for _, t := range tables(o) {
		var lines []string
		for _, row := range t.rows {
			if len(r.of(row.measure, troupe.asClient(t.joined)))+len(r.of(row.measure, nomad.asClient(t.joined))) > 0 {
				lines = append(lines, markdownRow(r.cells(t, row, o.runs)))
			}
		}
		if len(lines) == 0 {
			continue
		}
		head := []string{"Measure", "Troupe", "Ratio", "Target", "Holds"}
		if t.compared {
			head = slices.Insert(head, 1, "Nomad")
		}
		fmt.Fprintf(&text, "\n### %s\n\n%s|%s\n%s", t.title, markdownRow(head), strings.Repeat("---|", len(head)), strings.Join(lines, ""))
	}
	return text.String()
}

func markdownRow(cells []string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func (r results) cells(t table, row row, runs int) []string {
	ours := r.of(row.measure, troupe.asClient(t.joined))
	cells := []string{row.title}
	ratio := median(ours) / median(r.of(row.base, troupe))
	if t.compared {
		theirs := r.of(row.measure, nomad.asClient(t.joined))
		cells, ratio = append(cells, summary(theirs, row.unit, runs)), median(theirs)/median(ours)
	}
	ratioText := ""
	if !math.IsNaN(ratio) {
		ratioText = number(ratio)
	}
	verdict := row.target.verdict(median(ours), ratio)
	if row.target.text != "" && len(ours) < runs {
		verdict = "**no**" // A failed run fails the target.
	}
	return append(cells, summary(ours, row.unit, runs), ratioText, row.target.text, verdict)
}

// summary is the median, and the range around it.
func summary(values []float64, u unit, runs int) string {
	if len(values) == 0 {
		return ""
	}
	text := u(median(values))
	if low, high := u(slices.Min(values)), u(slices.Max(values)); low != high {
		text += fmt.Sprintf(" (%s to %s)", low, high)
	}
	if len(values) < runs {
		text += fmt.Sprintf(", in only %d of %d runs", len(values), runs)
	}
	return text
}
