package main

import (
	"fmt"
	"math"
	"strconv"
)

// measure is one figure. Its title is unique.
type measure struct {
	title string
	unit  unit
}

// Both subjects have these.
var (
	allRun            = measure{"Submit until all run", duration}
	firstRuns         = measure{"Submit until the first of them runs", duration}
	allRegistered     = measure{"Submit until all run and are in Consul (polled)", duration}
	allReported       = measure{"Submit until the server knows that all run (polled)", duration}
	oneRuns           = measure{"Submit until one runs (a job of one task)", duration}
	keySignal         = measure{"Key written until the last task is signalled", duration}
	stopSignal        = measure{"Stop until the last task is signalled", duration}
	taskMemory        = measure{"Memory for each task", size}
	idleMemory        = measure{"Idle memory, no jobs", size}
	idleCPU           = measure{"CPU while the tasks idle, of one core", percent}
	processCount      = measure{"Processes of the runtime", number}
	consulConnections = measure{"Connections to Consul", number}
)

// Troupe alone has these.
var (
	adopted        = measure{"New agent started until it has found every task again", duration}
	adoptSignalled = measure{"New agent started until all are signalled for a key that changed meanwhile", duration}

	jobsRun         = measure{"First submit until all run", duration}
	jobsMemory      = measure{"Memory for each job", size}
	jobsConnections = measure{"Connections to Consul, for all keys", number}
	jobsCPU         = measure{"CPU while the jobs idle, of one core", percent}
	jobsOneKey      = measure{"One key written until its task is signalled", duration}
	jobsAllKeys     = measure{"First of all keys written until the last task is signalled", duration}
	jobsStop        = measure{"First stop until the last task is signalled", duration}

	directBytes     = measure{"Reading a 500 KiB value, directly", perSecond(size)}
	proxiedBytes    = measure{"Reading a 500 KiB value, through the socket", perSecond(size)}
	directRequests  = measure{"Small requests, directly", perSecond(number)}
	proxiedRequests = measure{"Small requests, through the socket", perSecond(number)}

	floodRate          = measure{"Output of the flooding task", perSecond(size)}
	baselineDelay      = measure{"A quiet task's line until a follower has it, median", duration}
	floodDelay         = measure{"The median beside the flood", duration}
	baselineWorstDelay = measure{"A quiet task's line until a follower has it, 99th percentile", duration}
	floodWorstDelay    = measure{"The 99th percentile beside the flood", duration}
)

// sized holds the measures of growth at one number of tasks.
type sized struct{ running, allRun, allRegistered, taskTime, taskMemory, keySignal, stopSignal measure }

func measuresAt(n int) sized {
	at := func(title string, u unit) measure { return measure{fmt.Sprintf("%d tasks: %s", n, title), u} }
	return sized{
		running: at("processes that run", number), allRun: at("submit until all run", duration),
		allRegistered: at("submit until all are in Consul (polled)", duration),
		taskTime:      at("time for each task", duration), taskMemory: at("memory for each task", size),
		keySignal: at("key written until the last is signalled", duration), stopSignal: at("stop until the last is signalled", duration),
	}
}

// tables lays out the report, and holds every target.
func tables(o options) []table {
	comparison := table{title: fmt.Sprintf("One job of %d tasks", o.count), compared: true, rows: []row{
		{measure: allRun, target: ratioAtLeast(15, "15 times faster")},
		{measure: oneRuns, target: ratioAtLeast(5, "5 times faster")},
		{measure: keySignal, target: ratioAtLeast(3, "3 times faster")},
		{measure: stopSignal, target: ratioAtLeast(5, "5 times faster")},
		{measure: taskMemory, target: ratioAtLeast(50, "50 times less")},
		{measure: idleMemory, target: ratioAtLeast(1.8, "1.8 times less")},
		{measure: idleCPU, target: target{text: "under 1%", value: func(v float64) bool { return v < 0.01 }}},
		{measure: processCount, target: atMost(4, number)},
		{measure: consulConnections, target: atMost(8, number)},
		{measure: firstRuns},
		{measure: allRegistered},
	}}

	joined := table{title: fmt.Sprintf("The same %d tasks on a client of a Nomad server", o.count), compared: true, joined: true}
	for _, m := range []measure{allRun, allReported, keySignal, stopSignal, taskMemory, idleMemory, idleCPU, processCount} {
		joined.rows = append(joined.rows, row{measure: m})
	}
	growth, base := table{title: fmt.Sprintf("Growth, with ratios to %d tasks", o.count)}, measuresAt(o.count)
	for _, n := range growthSizes(o) {
		m, linear := measuresAt(n), target{}
		if n == o.large() {
			linear = target{text: "at most 1.5 times", ratio: func(r float64) bool { return r <= 1.5 }}
		}
		growth.rows = append(growth.rows,
			row{measure: m.running, target: target{text: "all", value: func(v float64) bool { return v == float64(n) }}},
			row{measure: m.allRun},
			row{measure: m.allRegistered},
			row{measure: m.taskTime, base: base.taskTime, target: linear},
			row{measure: m.taskMemory, base: base.taskMemory, target: linear},
			row{measure: m.keySignal},
			row{measure: m.stopSignal},
		)
	}

	return []table{
		comparison,
		joined,
		growth,
		{title: fmt.Sprintf("Adoption of %d tasks after kill -9", o.large()), rows: []row{
			{measure: adopted, target: atMost(2, duration)}, {measure: adoptSignalled},
		}},
		{title: fmt.Sprintf("%d separate jobs with a key each, %d requests at a time", o.large(), submitters), rows: []row{
			{measure: jobsRun}, {measure: jobsMemory}, {measure: jobsConnections}, {measure: jobsCPU},
			{measure: jobsOneKey}, {measure: jobsAllKeys}, {measure: jobsStop},
		}},
		{title: "Socket proxy, one connection to Consul", rows: []row{
			{measure: directBytes}, {measure: proxiedBytes, base: directBytes},
			{measure: directRequests}, {measure: proxiedRequests, base: directRequests},
		}},
		{title: fmt.Sprintf("Logs, one task writing %s beside %d quiet ones", size(floodSize), quietTasks), rows: []row{
			{measure: floodRate}, {measure: baselineDelay}, {measure: floodDelay, base: baselineDelay},
			// A line that arrives before its task writes the next has not queued behind the flood.
			{measure: baselineWorstDelay}, {measure: floodWorstDelay, base: baselineWorstDelay, target: atMost(quietPause.Seconds(), duration)},
		}},
	}
}

// A unit formats a value, which is in seconds, in bytes or a count.
type unit func(float64) string

// number keeps three digits, and all of a whole number.
func number(v float64) string {
	if v == math.Trunc(v) || math.Abs(v) >= 100 {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'f', min(2-int(math.Floor(math.Log10(math.Abs(v)))), 3), 64)
}

func duration(seconds float64) string {
	if seconds >= 1 {
		return number(seconds) + " s"
	}
	return number(seconds*1000) + " ms"
}

func size(bytes float64) string {
	if bytes >= 1<<20 {
		return number(bytes/(1<<20)) + " MiB"
	}
	return number(bytes/(1<<10)) + " KiB"
}

func percent(share float64) string { return number(100*share) + "%" }

func perSecond(u unit) unit { return func(v float64) string { return u(v) + "/s" } }
