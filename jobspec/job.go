package jobspec

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // A job's time zone must not depend on what this machine has installed.
	"unicode"
	"unicode/utf8"

	"github.com/hashicorp/go-version"
	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/job/schedule"
	"github.com/troupe/troupe/internal/job/waits"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// compileJob converts a job that has its defaults. The job as written shows which settings the author made.
func compileJob(at site, job, written *api.Job) *messages.Job {
	spec := &messages.Job{
		Key:         messages.JobKey{Namespace: *job.Namespace, ID: *job.ID},
		Name:        *job.Name,
		Type:        oneOf(at, "type", *job.Type, messages.ServiceJob, messages.BatchJob, messages.SystemJob, messages.SysbatchJob),
		Priority:    between(at, "priority", *job.Priority, 1, 100),
		Meta:        compileMeta(at, job.Meta),
		Constraints: compileConstraints(at, job.Constraints),
	}
	if id := *job.ID; at.c.decided { // A slash marks a child, and the node launches none of a placed job.
		safeName(at.key("id"), "job", strings.ReplaceAll(id, "/", "-"))
	} else {
		safeName(at.key("id"), "job", id)
	}
	if strings.ContainsFunc(spec.Name, unicode.IsControl) && spec.Name != spec.Key.ID {
		at.key("name").errorf("name must not hold control characters")
	}
	if strings.Contains(spec.Key.ID, " ") {
		at.key("id").errorf("a job's ID must not hold a space; set name for people to read")
	}
	if ns := spec.Key.Namespace; len(ns) > 128 || strings.ContainsFunc(ns, notInHostName) {
		at.key("namespace").errorf("namespace %.200q must be at most 128 letters, digits and dashes", ns)
	}
	checkServerFields(at, job)
	spec.ConsulNamespaces = consulNamespaces(at, written)
	if job.Periodic != nil {
		spec.Periodic = compilePeriodic(at.key("periodic"), job.Periodic, spec.Type)
	}
	if job.ParameterizedJob != nil {
		spec.Parameterized = compileParameterized(at.key("parameterized"), job.ParameterizedJob, spec.Type)
	}

	if len(job.TaskGroups) == 0 {
		at.errorf("the job has no group; add one with a task")
	}
	names := map[string]bool{}
	for i, group := range job.TaskGroups {
		g := groupCompiler{
			at: at.item("group", i).named("group", *group.Name), jobAt: at,
			job: job, group: group, writtenJob: written, written: written.TaskGroups[i],
		}
		if names[*group.Name] {
			g.at.errorf("another group has this name; rename one")
		}
		names[*group.Name] = true
		spec.Groups = append(spec.Groups, g.compile())
	}
	if !at.c.decided { // which has only one of the groups
		checkPreStop(at, "no task of the job has an", job.Meta, actionsOf(spec.Groups...))
	}
	if cycle := waits.Cycle(spec, nil); cycle != "" {
		at.errorf("%s", cycle)
	}
	checkInstances(at, spec)
	return spec
}

// checkServerFields checks the fields that Nomad's servers set, which only a JSON job can hold.
func checkServerFields(at site, job *api.Job) {
	if *job.Stop {
		at.key("Stop").warnf("Stop is ignored: submitting a job runs it")
	}
	if len(job.Payload) > 0 || *job.ParentID != "" {
		at.key("ParentID").warnf("ParentID and Payload are ignored: only a dispatch or a schedule makes a child job")
	}
}

// safeName checks a name that becomes one element of file, URL and variable paths.
func safeName(at site, kind, name string) string {
	switch {
	case name == "":
		at.errorf("a %s needs a name", kind)
	case len(name) > maxNameSize:
		at.errorf("a %s's name must be at most %d bytes long", kind, maxNameSize)
	case name == "." || name == ".." || strings.ContainsAny(name, `/\`):
		at.errorf(`a %s's name becomes part of paths, so it must not be . or .., or hold / or \`, kind)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		at.errorf("a %s's name must be UTF-8 without control characters", kind)
	}
	return name
}

func notInHostName(r rune) bool {
	return r >= utf8.RuneSelf || r != '-' && !unicode.IsLetter(r) && !unicode.IsDigit(r)
}

// variableNames checks a map whose keys become environment variables.
func variableNames(at site, key string, m map[string]string) map[string]string {
	for _, name := range sortedKeys(m) {
		if name == "" || key == "env" && strings.Contains(name, "=") {
			at.key(key).key(name).errorf("%s has the key %q, which cannot be the name of an environment variable", key, name)
		}
	}
	return orNil(m)
}

// orNil makes empty and absent maps equal, as they are once a spec has been stored.
func orNil[V any](m map[string]V) map[string]V {
	if len(m) == 0 {
		return nil
	}
	return m
}

// listOrNil is orNil for a list.
func listOrNil[T any](list []T) []T {
	if len(list) == 0 {
		return nil
	}
	return list
}

// maxCronSize is several times the size of an expression that lists every second, minute and hour.
const maxCronSize = 2048

func compilePeriodic(at site, p *api.PeriodicConfig, kind messages.JobType) *messages.Periodic {
	spec := &messages.Periodic{Enabled: *p.Enabled, Crons: listOrNil(p.Specs), TimeZone: *p.TimeZone, ProhibitOverlap: *p.ProhibitOverlap}
	if !kind.Finite() {
		at.errorf(`a periodic job must have type "batch" or "sysbatch"`)
	}
	oneOf(at, "SpecType", *p.SpecType, api.PeriodicSpecCron, "")
	key, before := "crons", at.c.errors
	switch {
	case *p.Spec != "" && len(p.Specs) > 0:
		at.errorf("set cron or crons, not both")
	case *p.Spec != "":
		key, spec.Crons = "cron", []string{*p.Spec}
	case len(p.Specs) == 0 && spec.Enabled:
		at.errorf("a periodic block needs crons")
	}
	for _, cron := range spec.Crons {
		if len(cron) > maxCronSize {
			at.key(key).errorf("a cron expression is longer than the limit of %d bytes", maxCronSize)
		} else if err := schedule.CheckCron(cron); err != nil {
			at.key(key).errorf("%q is not a cron expression: %v", cron, err)
		}
	}
	if _, err := time.LoadLocation(spec.TimeZone); err != nil {
		at.key("time_zone").errorf(`time_zone %q is unknown; use a name such as "Europe/Paris"`, spec.TimeZone)
	}
	if spec.Enabled && at.c.errors == before {
		warnOfUnmatchedCrons(at.key(key), spec)
	}
	return spec
}

// warnOfUnmatchedCrons warns of expressions that never match. It stops after a few, as each costs a search to the end of the calendar.
func warnOfUnmatchedCrons(at site, spec *messages.Periodic) {
	now, left := time.Now(), 10
	for _, cron := range spec.Crons {
		alone := messages.Periodic{Crons: []string{cron}, TimeZone: spec.TimeZone}
		if left > 0 && schedule.Times(effect.NextLaunch{Schedule: alone}, now).Next == 0 {
			at.warnf("%q matches no time from now on, so it never launches the job", cron)
			left--
		}
	}
}

func compileParameterized(at site, p *api.ParameterizedJobConfig, kind messages.JobType) *messages.Parameterized {
	if !kind.Finite() {
		at.errorf(`a parameterized job must have type "batch" or "sysbatch"`)
	}
	spec := &messages.Parameterized{Payload: messages.PayloadOptional, MetaRequired: listOrNil(p.MetaRequired), MetaOptional: listOrNil(p.MetaOptional)}
	if p.Payload != "" {
		spec.Payload = oneOf(at, "payload", p.Payload, messages.PayloadOptional, messages.PayloadRequired, messages.PayloadForbidden)
	}
	refuseSettings(at, slices.Concat(p.MetaRequired, p.MetaOptional))
	mandatory := slices.Sorted(slices.Values(p.MetaRequired))
	for _, key := range p.MetaOptional {
		if _, both := slices.BinarySearch(mandatory, key); both {
			at.key("meta_optional").errorf("%q is in both meta_required and meta_optional", key)
		}
	}
	return spec
}

func compileConstraints(parent site, constraints []*api.Constraint) []messages.Constraint {
	var list []messages.Constraint
	for i, c := range constraints {
		at := parent.item("constraint", i)
		operator := oneOf(at, "operator", c.Operand, "=", "==", "is", "!=", "not", "<", "<=", ">", ">=",
			api.ConstraintRegex, api.ConstraintVersion, api.ConstraintSemver,
			api.ConstraintSetContains, api.ConstraintSetContainsAll, api.ConstraintSetContainsAny,
			api.ConstraintAttributeIsSet, api.ConstraintAttributeIsNotSet,
			api.ConstraintDistinctHosts, api.ConstraintDistinctProperty)
		if operator == api.ConstraintDistinctHosts {
			if c.RTarget != "false" {
				list = append(list, messages.Constraint{Operator: operator})
			}
			continue
		}
		required(at, "attribute", c.LTarget)
		var err error
		switch operator {
		case api.ConstraintAttributeIsSet, api.ConstraintAttributeIsNotSet:
			if c.RTarget != "" {
				at.errorf("the operator %s takes no value", operator)
			}
		case api.ConstraintDistinctProperty:
			if limit, _ := strconv.Atoi(cmp.Or(c.RTarget, "1")); limit < 1 {
				at.key("value").errorf("the value of a distinct_property constraint is a number of allocations, from 1 up")
			}
		case api.ConstraintRegex:
			_, err = regexp.Compile(c.RTarget)
		case api.ConstraintVersion, api.ConstraintSemver:
			_, err = version.NewConstraint(c.RTarget)
		default:
			required(at, "value", c.RTarget)
		}
		if err != nil && !unresolved(c.RTarget) {
			at.key("value").errorf("the value of this %s constraint is malformed: %v", operator, err)
		}
		list = append(list, messages.Constraint{Left: c.LTarget, Operator: operator, Right: c.RTarget})
	}
	return list
}
