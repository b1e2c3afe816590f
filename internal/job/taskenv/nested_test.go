package taskenv_test

import (
	"fmt"
	"testing"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/messages"
)

func TestMetaAndEnvReferToEachOther(t *testing.T) {
	s := scope("web", func(n *messages.Node, g *messages.Group) {
		n.Meta, n.Attributes = map[string]string{"rack": "r1"}, map[string]string{"kernel.name": "linux"}
		g.Meta = map[string]string{"release": "2", "on-${meta.rack}": "yes"}
		g.Tasks[0].Meta = map[string]string{"a-bin": "${NOMAD_META_HOME}/bin/${attr.kernel.name}", "self": "${NOMAD_META_SELF}+"}
		g.Tasks[0].Env = map[string]string{
			"A": "${B}/a", "B": `${env["C"]}/b`, "C": "${NOMAD_META_a-bin}", "PATH": "${PATH}:${C}", "COPY": "${NOMAD_META_given}",
			"X": "${Y}${NOMAD_META_release}", "Y": "${X}", "Z": "${X}",
			"NOMAD_TASK_NAME": "mine", "NAME": "${NOMAD_TASK_NAME}",
		}
	})
	s.Job.Meta = map[string]string{"release": "1", "home": "/${meta.rack}/app-${NOMAD_META_release}", "given": interp.Quote("${NOMAD_META_release}${A}")}
	const bin = "/r1/app-2/bin/linux"
	for range 20 { // The order of a map must not matter.
		env := s.Env()
		for name, want := range map[string]string{
			"NOMAD_META_home": "/r1/app-2", "NOMAD_META_A_BIN": bin, "NOMAD_META_on_r1": "yes", "NOMAD_META_SELF": "${NOMAD_META_SELF}+",
			"A": bin + "/b/a", "PATH": "${PATH}:" + bin, "COPY": "${NOMAD_META_release}${A}", "X": "${Y}2", "Y": "${X}", "Z": "${X}", "NAME": "web",
		} {
			if got := interp.Unquote(env[name]); got != want {
				t.Fatalf("%s is %q, want %q", name, got, want)
			}
		}
	}
}

func TestNestedReferencesCannotFillTheMemory(t *testing.T) {
	s := scope("web", func(*messages.Node, *messages.Group) {})
	s.Job.Meta = map[string]string{"0": "text"}
	for i := range 100 {
		s.Job.Meta[fmt.Sprint(i+1)] = fmt.Sprintf("${NOMAD_META_%d}${NOMAD_META_%[1]d}", i)
	}
	env, size := s.Env(), 0
	for _, value := range env {
		size += len(value)
	}
	if len(env["NOMAD_META_10"]) != 4<<10 || size > 9<<20 {
		t.Errorf("the tenth value has %d bytes, and all have %d", len(env["NOMAD_META_10"]), size)
	}
}

// A template that read another value after an upgrade would restart its task.
func TestARunOfAnEarlierReleaseKeepsItsCPULimit(t *testing.T) {
	s := scope("web", func(n *messages.Node, g *messages.Group) {
		n.Attributes["cpu.frequency"], g.Tasks[0].Resources = "2000", messages.Resources{Cores: 2}
	})
	for flat, want := range map[bool]string{true: "0", false: "4000"} {
		if s.Flat = flat; s.Env()["NOMAD_CPU_LIMIT"] != want {
			t.Errorf("with Flat = %t the limit is %s, want %s", flat, s.Env()["NOMAD_CPU_LIMIT"], want)
		}
	}
}
