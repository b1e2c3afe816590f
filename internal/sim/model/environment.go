package model

import (
	"maps"
	"strings"

	"github.com/hashicorp/go-envparse"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/messages/effect"
)

// Resolve returns the environment and the config with which a task would start now. A reference that the model
// cannot resolve stays as it is, and an env file that does not parse adds nothing.
func (m *Machine) Resolve(e effect.StartTask) (env map[string]string, config string) {
	env = map[string]string{}
	maps.Copy(env, e.Env.Vars)
	fromFiles := map[string]string{}
	for _, name := range e.Env.Files {
		if file := m.Dir(e.Run.Task).Files[m.Path(e.Run.Task, name)]; file != nil {
			vars, _ := envparse.Parse(strings.NewReader(file.Content))
			maps.Copy(fromFiles, vars)
		}
	}
	maps.Copy(env, fromFiles)
	lookup := interp.Map(maps.Clone(env))
	for name, value := range e.Env.Vars {
		if _, replaced := fromFiles[name]; !replaced {
			env[name] = lookup.Text(value)
		}
	}
	config, err := interp.Map(env).JSON(string(e.Config))
	if err != nil {
		return env, string(e.Config)
	}
	return env, config
}
