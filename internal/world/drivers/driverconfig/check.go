package driverconfig

import (
	"slices"
	"strings"
)

// The names of the built-in drivers.
const (
	RawExecDriver = "raw_exec"
	ExecDriver    = "exec"
	DockerDriver  = "docker"
)

// Drivers lists the built-in drivers.
func Drivers() []string { return []string{RawExecDriver, ExecDriver, DockerDriver} }

// Check lists all that is wrong with a task's config for a built-in driver, and warns of what is ignored or needs the
// operator's consent. Texts may still hold ${...} references.
func Check(driver, task string, config []byte) []Finding {
	var r reader
	var privileges []Privilege
	if driver == DockerDriver {
		privileges = r.docker(config).Privileges(task)
	} else {
		privileges = r.process(driver, config).Privileges()
	}
	for _, p := range privileges {
		r.warnf(p.Key, "%s needs the operator's consent in the agent's config: %s", p.Key, p.Effect)
	}
	return r.findings
}

// Privilege is something that a config asks for and that reaches beyond the task's isolation.
type Privilege struct {
	Key    string // the config key
	Effect string
}

// Key describes a config key, for the documentation. At most one of its reasons is set.
type Key struct {
	Path             string
	Ignored, Refused string
}

// Keys lists every key that a built-in driver knows.
func Keys(driver string) []Key {
	if driver == DockerDriver {
		return describe("", new(Docker).keys())
	}
	return describe("", new(Process).keys(driver))
}

func describe(prefix string, keys []key) []Key {
	var list []Key
	for _, k := range keys {
		path := prefix + k.name
		switch target := k.target.(type) {
		case block:
			list = append(list, describe(path+".", target())...)
		case blocks:
			list = append(list, describe(path+".", target())...)
		case ignored:
			list = append(list, Key{Path: path, Ignored: string(target)})
		case refused:
			list = append(list, Key{Path: path, Refused: string(target)})
		default:
			list = append(list, Key{Path: path})
		}
	}
	return list
}

// oneOf checks a value that is set and is not still to be interpolated.
func (r *reader) oneOf(key, name, value string, allowed ...string) {
	if value != "" && !unresolved(value) && !slices.Contains(allowed, value) {
		r.errorf(key, "%s is %q, but must be one of: %s", name, value, strings.Join(allowed, ", "))
	}
}

func unresolved(text string) bool { return strings.Contains(text, "${") }
