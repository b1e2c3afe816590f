package parse

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/nomad/api"
	"github.com/zclconf/go-cty/cty"
)

// This file holds the places where the job language differs from the hcl tags of package api.

// jobBlock is a job plus the blocks that exist in the file but not in api.Job.
type jobBlock struct {
	api.Job
	Label   string        `hcl:",label"`
	Tasks   []*api.Task   `hcl:"task,block"`
	Vault   *api.Vault    `hcl:"vault,block"`
	Secrets []*api.Secret `hcl:"secret,block"`
}

// groupBlock is a group with the blocks that its tasks inherit.
type groupBlock struct {
	api.TaskGroup
	Vault   *api.Vault    `hcl:"vault,block"`
	Secrets []*api.Secret `hcl:"secret,block"`
}

// comparison is a constraint or affinity. Each *string, here and in constraintBlock, is an operator that is written as
// a key. If several are set, the last wins.
type comparison struct {
	Attribute      string  `hcl:"attribute,optional"`
	Operator       string  `hcl:"operator,optional"`
	Value          string  `hcl:"value,optional"`
	Version        *string `hcl:"version,optional"`
	Semver         *string `hcl:"semver,optional"`
	Regexp         *string `hcl:"regexp,optional"`
	SetContains    *string `hcl:"set_contains,optional"`
	SetContainsAll *string `hcl:"set_contains_all,optional"`
	SetContainsAny *string `hcl:"set_contains_any,optional"`
}

type constraintBlock struct {
	comparison
	IsSet            *string `hcl:"is_set,optional"`
	IsNotSet         *string `hcl:"is_not_set,optional"`
	DistinctHosts    *string `hcl:"distinct_hosts,optional"`
	DistinctProperty *string `hcl:"distinct_property,optional"`
}

type affinityBlock struct {
	comparison
	Weight *int8 `hcl:"weight,optional"`
}

func (p *parser) decodeFile(body *hclsyntax.Body) (*api.Job, *Location) {
	p.checkNames(body, nil, []string{"job", "locals", "variable", "variables"})
	p.root = &hcl.EvalContext{Variables: map[string]cty.Value{}, Functions: p.functions()}
	scope := p.root.NewChild()
	scope.Variables = map[string]cty.Value{"var": p.inputVariables(body)}
	scope.Variables["local"] = p.localValues(body, scope)

	var job *api.Job
	var loc *Location
	for _, b := range body.Blocks {
		switch {
		case b.Type != "job":
		case job != nil:
			p.errorf(b.DefRange(), "a file holds one job, and that starts on line %d; move this one to a file of its own", loc.line)
		default:
			job = &api.Job{}
			loc = p.decodeBlock(newBlock(b, scope), reflect.ValueOf(job).Elem())
		}
	}
	if job == nil {
		p.errorf(hcl.Range{}, `the file has no job "name" { ... } block`)
	}
	return job, loc
}

// decodeBlock fills the struct v from b, and returns the locations of its parts.
// The cases are the blocks that need more than their tags.
func (p *parser) decodeBlock(b block, v reflect.Value) (loc *Location) {
	if len(b.labels) == 1 && (b.kind == "job" || b.kind == "group" || b.kind == "task") {
		p.where = append(p.where, fmt.Sprintf("%s %q", b.kind, b.labels[0]))
		defer func() { p.where = p.where[:len(p.where)-1] }()
	}
	switch target := v.Addr().Interface().(type) {
	case *api.Job:
		loc = p.decodeJob(b, target)
	case *api.TaskGroup:
		var group groupBlock
		loc = p.decodeStruct(b, reflect.ValueOf(&group).Elem())
		*target = group.TaskGroup
		p.inherit(b, target, loc, group.Vault, group.Secrets, loc)
	case *api.Task:
		loc = p.decodeStruct(b, v)
		separateDefaultIdentity(target)
	case *api.Constraint:
		var c constraintBlock
		loc = p.decodeStruct(b, reflect.ValueOf(&c).Elem())
		*target = c.constraint(reflect.ValueOf(c))
	case *api.Affinity:
		var a affinityBlock
		loc = p.decodeStruct(b, reflect.ValueOf(&a).Elem())
		c := a.constraint(reflect.ValueOf(a))
		*target = api.Affinity{LTarget: c.LTarget, RTarget: c.RTarget, Operand: c.Operand, Weight: a.Weight}
	case *api.ScalingPolicy:
		loc = p.decodeScaling(b, target)
	case *api.NetworkResource:
		loc = p.decodeStruct(b, v)
		separateStaticPorts(target, loc)
	case *api.PeriodicConfig:
		loc = p.decodeStruct(b, v)
		if target.Spec != nil || target.Specs != nil {
			target.SpecType = new(api.PeriodicSpecCron)
		}
	case *api.Vault:
		// Nomad's parser fills in these defaults, and those of a template, though no others.
		*target = api.Vault{Env: new(true), DisableFile: new(false), ChangeMode: new("restart")}
		loc = p.decodeStruct(b, v)
	case *api.Template:
		*target = api.Template{ChangeMode: new("restart"), Perms: new("0644"), Splay: new(5 * time.Second), ErrMissingKey: new(false)}
		loc = p.decodeStruct(b, v)
		if target.ChangeScript != nil {
			target.ChangeScript.Canonicalize()
		}
	default:
		loc = p.decodeStruct(b, v)
	}
	return loc
}

func (p *parser) decodeJob(b block, job *api.Job) *Location {
	var file jobBlock
	loc := p.decodeStruct(b, reflect.ValueOf(&file).Elem())
	*job = file.Job
	job.ID, job.Name = cmp.Or(job.ID, new(file.Label)), cmp.Or(job.Name, new(file.Label))

	// A task outside any group gets a group with the task's name, placed before the explicit groups.
	for i := len(job.TaskGroups) - 1; i >= 0; i-- {
		loc.put("group", len(file.Tasks)+i, loc.Item("group", i))
	}
	for i, task := range file.Tasks {
		job.TaskGroups = slices.Insert(job.TaskGroups, i, &api.TaskGroup{Name: new(task.Name), Tasks: []*api.Task{task}})
		taskLoc := loc.Item("task", i)
		loc.put("group", i, &Location{line: taskLoc.line}).put("task", 0, taskLoc)
	}
	for i, group := range job.TaskGroups {
		p.inherit(b, group, loc.Item("group", i), file.Vault, file.Secrets, loc)
	}
	return loc
}

// inherit gives a group's tasks the vault and secret blocks of the enclosing block b, whose location is from.
func (p *parser) inherit(b block, group *api.TaskGroup, loc *Location, vault *api.Vault, secrets []*api.Secret, from *Location) {
	p.charge(b.at, len(group.Tasks)*len(secrets)*valueCost)
	for i, task := range group.Tasks {
		if task.Vault == nil && vault != nil {
			task.Vault = new(*vault)
			loc.Item("task", i).put("vault", 0, from.Key("vault"))
		}
		for j, secret := range secrets {
			loc.Item("task", i).put("secret", len(task.Secrets), from.Item("secret", j))
			task.Secrets = append(task.Secrets, secret)
		}
	}
}

func separateDefaultIdentity(task *api.Task) {
	i := slices.IndexFunc(task.Identities, func(id *api.WorkloadIdentity) bool { return id.Name == "" || id.Name == "default" })
	if i >= 0 {
		task.Identity = task.Identities[i]
		task.Identities = slices.Delete(task.Identities, i, i+1)
	}
}

func separateStaticPorts(network *api.NetworkResource, loc *Location) {
	ports := network.DynamicPorts
	network.DynamicPorts = nil
	for i, port := range ports {
		if port.Value > 0 {
			loc.put("reserved_ports", len(network.ReservedPorts), loc.Item("port", i))
			network.ReservedPorts = append(network.ReservedPorts, port)
		} else {
			loc.put("port", len(network.DynamicPorts), loc.Item("port", i))
			network.DynamicPorts = append(network.DynamicPorts, port)
		}
	}
}

// decodeScaling reads a group's scaling block, which has no label, or a task's, whose label is a resource.
func (p *parser) decodeScaling(b block, policy *api.ScalingPolicy) *Location {
	policy.Type = api.ScalingPolicyTypeHorizontal
	if b.parent == "task" {
		if p.checkLabels(b.kind, b.labels, 1, b.at) {
			if b.labels[0] != "cpu" && b.labels[0] != "mem" {
				p.errorf(b.at, `the label of a task's scaling block must be "cpu" or "mem"`)
			}
			policy.Type = "vertical_" + b.labels[0]
		}
		b.labels = nil
	} else if b.body.Attributes["max"] == nil {
		p.errorf(b.at, "a scaling block needs max")
	}
	return p.decodeStruct(b, reflect.ValueOf(policy).Elem())
}

// constraint returns what is stated by block, the struct that embeds c.
func (c comparison) constraint(block reflect.Value) api.Constraint {
	result := api.Constraint{LTarget: c.Attribute, Operand: cmp.Or(c.Operator, "="), RTarget: c.Value}
	for _, key := range Fields(block.Type()) {
		switch given, _ := block.FieldByIndex(key.Index).Interface().(*string); {
		case given == nil:
		case key.Name == api.ConstraintDistinctProperty:
			result.Operand, result.LTarget = key.Name, *given
		default:
			result.Operand, result.RTarget = key.Name, *given
		}
	}
	return result
}
