package jobspec

import (
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Problem is a reason why a job cannot run, or a warning about one that can.
type Problem struct {
	File    string // empty for a job that has no file
	Line    int    // 0 when no line is at fault
	Where   string // such as: job "web", group "api", task "server"
	Message string
	Warning bool
	// Consent is set on a warning about something that only a node's operator can allow.
	// It is the config key that allows it, such as "docker.allow_privileged".
	Consent string `json:",omitempty"`
	// Refused is set on a warning about something that Nomad accepts and Consul does not. Every node refuses the job for it.
	Refused bool `json:",omitempty"`
}

// String returns one line, safe for a terminal, as in: web.hcl:7: warning: job "web": message.
func (p Problem) String() string {
	parts := []string{p.File, "", p.Where, p.Message}
	if p.File != "" && p.Line > 0 {
		parts[0] += ":" + strconv.Itoa(p.Line)
	}
	if p.Warning {
		parts[1] = "warning"
	}
	if p.Warning && p.Refused {
		parts[3] += " (a node refuses the job for this)"
	}
	line := strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), ": ")
	return strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) {
			return ' '
		}
		return r
	}, line)
}

// Problems lists problems in the order of the file. As an error, it has one on each line.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// Err returns the problems that are not warnings, as Problems, or nil if there is none.
func (ps Problems) Err() error {
	if errs := ps.only(false); len(errs) > 0 {
		return errs
	}
	return nil
}

// Warnings returns the problems that do not keep the job from running.
func (ps Problems) Warnings() Problems { return ps.only(true) }

func (ps Problems) only(warning bool) Problems {
	return slices.DeleteFunc(slices.Clone(ps), func(p Problem) bool { return p.Warning != warning })
}
