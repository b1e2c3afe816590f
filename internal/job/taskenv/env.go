// Package taskenv works out what a task or a group sees of its allocation: its
// environment, its ${...} names and its services. It is pure, so actors may use it.
package taskenv

import (
	"cmp"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/messages"
)

// Scope is a group of one allocation, or one of its tasks.
type Scope struct {
	Node      *messages.Node
	Job       *messages.Job
	Group     *messages.Group
	Task      *messages.Task // nil for the group
	Placement messages.Placement
	// Flat describes a run that an earlier release started. The values of its meta, and those of
	// its env, do not see each other, and its cores do not count as MHz.
	Flat bool

	secrets []messages.SecretBlock // that the task's templates stand for
}

// NewScope returns the scope of a task, or of the group if task is empty.
func NewScope(node *messages.Node, job *messages.Job, p messages.Placement, task string) Scope {
	group := job.Group(p.Group)
	return Scope{Node: node, Job: job, Group: group, Task: group.Task(task), Placement: p}
}

func (s Scope) taskName() string {
	if s.Task == nil {
		return ""
	}
	return s.Task.Name
}

// NodeVars returns the ${node.*}, ${attr.*} and ${meta.*} names.
func NodeVars(node messages.Node) map[string]string {
	vars := map[string]string{
		"node.unique.id":   node.ID,
		"node.unique.name": node.Name,
		"node.datacenter":  node.Datacenter,
		"node.region":      node.Region,
		"node.class":       node.Class,
		"node.pool":        cmp.Or(node.Pool, "default"),
	}
	for name, value := range node.Attributes { // in any order
		vars["attr."+name] = value
	}
	for name, value := range connectMeta { // in any order
		vars["meta."+name] = value
	}
	for name, value := range node.Meta { // in any order
		vars["meta."+name] = value
	}
	return vars
}

// NodeLookup resolves the names of NodeVars, which it builds only if one is asked for.
// The lookup, and so those of a Scope, must stay on one goroutine.
func NodeLookup(node *messages.Node) interp.Lookup {
	var vars map[string]string
	return func(name string) (string, bool) {
		if vars == nil {
			vars = NodeVars(*node)
		}
		return interp.Map(vars)(name)
	}
}

// Lookup resolves the names of env, which Env returned, and of the node. Quoted text comes out as it was given.
func (s Scope) Lookup(env map[string]string) interp.Lookup {
	early := s.EarlyLookup(env)
	return func(name string) (string, bool) {
		value, ok := early(name)
		return interp.Unquote(value), ok
	}
}

// EarlyLookup is Lookup for a text in which the world resolves references again, so quoted text stays quoted.
func (s Scope) EarlyLookup(env map[string]string) interp.Lookup {
	node := NodeLookup(s.Node)
	return interp.Lookup(func(name string) (string, bool) {
		if value, ok := env[name]; ok {
			return value, true
		}
		return node(name)
	}).KeepQuoted()
}

// Env returns the variables that Troupe sets, with the task's env block on top.
// A dispatcher's text in them is still quoted, for the world's pass.
func (s Scope) Env() map[string]string {
	p := s.Placement
	env := make(map[string]string, 20+7*len(p.Ports))
	env["NOMAD_ALLOC_ID"] = string(p.ID)
	env["NOMAD_SHORT_ALLOC_ID"] = p.ID.Short()
	env["NOMAD_ALLOC_NAME"] = p.Job.ID + "." + p.Group + "[" + strconv.Itoa(p.Index) + "]"
	env["NOMAD_ALLOC_INDEX"] = strconv.Itoa(p.Index)
	env["NOMAD_JOB_ID"] = s.Job.Key.ID
	env["NOMAD_JOB_NAME"] = s.Job.Name
	env["NOMAD_GROUP_NAME"] = s.Group.Name
	env["NOMAD_NAMESPACE"] = s.Job.Key.Namespace
	env["NOMAD_REGION"] = s.Node.Region
	env["NOMAD_DC"] = s.Node.Datacenter
	if s.Job.Parent != "" {
		env["NOMAD_JOB_PARENT_ID"] = s.Job.Parent
	}
	if s.Task != nil {
		s.addTask(env)
	}
	s.addPorts(env)
	s.addConnect(env)
	s.addMeta(env)
	if s.Task != nil {
		maps.Copy(env, s.resolveAll(env, s.Task.Env, func(name string) (string, bool) {
			_, ok := s.Task.Env[name]
			return name, ok
		}))
	}
	return env
}

// resolveAll resolves the values of a meta or an env block. They see env, the node and each other.
func (s Scope) resolveAll(env, values map[string]string, keyOf interp.KeyOf) map[string]string {
	names := s.EarlyLookup(env)
	if s.Flat {
		return names.Values(values)
	}
	return interp.Lookup(func(name string) (string, bool) {
		if value, ok := names(name); ok || !strings.HasPrefix(name, "NOMAD_") {
			return value, ok
		}
		return names(clean(name)) // Here Nomad knows a key or a label by its dashes too.
	}).Nested(values, keyOf)
}

// dirs returns the shared directory and the task's own, as the task sees them.
func (s Scope) dirs() (shared, own string) {
	if s.Traits().Isolated {
		return "/alloc", "/"
	}
	root := path.Join(s.Node.AllocDir, string(s.Placement.ID))
	return path.Join(root, "alloc"), path.Join(root, s.Task.Name)
}

// Resources returns the task's resources, with its cores counted in MHz.
func (s Scope) Resources() messages.Resources {
	r := s.Task.Resources
	mhz, _ := strconv.Atoi(s.Node.Attributes["cpu.frequency"])
	if !s.Flat {
		r.CPU += r.Cores * mhz
	}
	return r
}

func (s Scope) addTask(env map[string]string) {
	shared, own := s.dirs()
	env["NOMAD_TASK_NAME"] = s.Task.Name
	env["NOMAD_ALLOC_DIR"] = shared
	env["NOMAD_TASK_DIR"] = path.Join(own, "local")
	env["NOMAD_SECRETS_DIR"] = path.Join(own, "secrets")
	if s.Node.TaskAPI && len(s.Task.Identities) > 0 {
		env["NOMAD_UNIX_ADDR"] = "unix://" + path.Join(own, "secrets", messages.TaskAPISocket)
	}
	env["NOMAD_CPU_LIMIT"] = strconv.Itoa(s.Resources().CPU)
	if cores := s.Placement.CPUSet(s.Task.Name); cores != "" {
		env["NOMAD_CPU_CORES"] = cores
	}
	env["NOMAD_MEMORY_LIMIT"] = strconv.Itoa(s.Task.Resources.MemoryMB)
	if limit := s.Task.Resources.MemoryMaxMB; limit > 0 {
		env["NOMAD_MEMORY_MAX_LIMIT"] = strconv.Itoa(limit)
	}
}

func (s Scope) addPorts(env map[string]string) {
	for _, port := range s.Placement.Ports {
		if port.Task != "" && port.Task != s.taskName() {
			label := clean(port.Task + "_" + port.Label)
			env["NOMAD_IP_"+label] = port.IP
			env["NOMAD_PORT_"+label] = strconv.Itoa(port.Port)
			env["NOMAD_ADDR_"+label] = hostPort(port.IP, port.Port)
		}
	}
	// Nomad keeps a label's dashes in some names and not in others. So do we.
	for _, port := range s.Placement.Ports {
		if seen, _ := s.Placement.Port(s.taskName(), port.Label); seen != port {
			continue // The scope does not see this port under its label.
		}
		label, inside, addr := clean(port.Label), strconv.Itoa(port.To), hostPort(port.IP, port.Port)
		env["NOMAD_PORT_"+label] = inside
		env["NOMAD_ALLOC_PORT_"+port.Label] = inside
		env["NOMAD_HOST_PORT_"+label] = strconv.Itoa(port.Port)
		env["NOMAD_IP_"+label] = port.IP
		env["NOMAD_HOST_IP_"+port.Label] = port.IP
		env["NOMAD_ADDR_"+label] = addr
		env["NOMAD_HOST_ADDR_"+port.Label] = addr
		if s.Placement.Address != "" {
			env["NOMAD_ALLOC_IP_"+label] = s.Placement.Address
			env["NOMAD_ALLOC_ADDR_"+label] = hostPort(s.Placement.Address, port.To)
		}
	}
}

func (s Scope) addMeta(env map[string]string) {
	meta, names := map[string]string{}, s.Lookup(env)
	blocks := []map[string]string{s.Job.Meta, s.Group.Meta}
	if s.Task != nil {
		blocks = append(blocks, s.Task.Meta)
	}
	for _, block := range blocks {
		for _, key := range slices.Sorted(maps.Keys(block)) {
			if s.Flat {
				meta[key] = block[key]
			} else {
				meta[names.Text(key)] = block[key]
			}
		}
	}
	keys, keyByName := slices.Sorted(maps.Keys(meta)), map[string]string{}
	for _, key := range keys {
		keyByName["NOMAD_META_"+strings.ToUpper(clean(key))] = key
	}
	for _, key := range keys { // a key as written beats another's upper case
		keyByName["NOMAD_META_"+clean(key)] = key
	}
	meta = s.resolveAll(env, meta, func(name string) (string, bool) { return interp.Map(keyByName)(clean(name)) })
	for name, key := range keyByName { // in any order
		env[name] = meta[key]
	}
}

// clean replaces what a variable's name cannot hold. Dots stay, as on Nomad.
func clean(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '.' || r >= '0' && r <= '9' || r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' {
			return r
		}
		return '_'
	}, name)
}

func hostPort(host string, port int) string {
	if ip, err := netip.ParseAddr(host); err == nil && ip.Is6() {
		host = "[" + host + "]"
	}
	return host + ":" + strconv.Itoa(port)
}

// Traits returns those of the task's driver.
func (s Scope) Traits() messages.DriverTraits { return s.Node.Drivers[s.Task.Driver] }
