// Package rawexec is the raw_exec driver: a process of the host, with no isolation.
package rawexec

import (
	"errors"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/internal/world/drivers/process"
	"github.com/troupe/troupe/internal/world/keeper"
)

// Descriptor describes the driver.
var Descriptor = driverconfig.Descriptor{
	Name:   "raw_exec",
	Traits: driver.Traits{QuickStart: true},
	Keys:   func() driverconfig.Keys { return keys(new(process.Config)) },
	Check: func(task driverconfig.Task) driverconfig.Report {
		var config process.Config
		report := config.Decode(task.Config, keys(&config))
		report.Needs = []driverconfig.Need{enabled}
		return report
	},
	NoVolumes: errors.New("raw_exec cannot mount volumes; use the exec driver, or the host's path itself"),
}

// enabled is needed to start a task. Without it, the tasks that run already can still be watched and stopped.
var enabled = driverconfig.Need{
	Consent: "raw_exec.enabled", Default: true, Key: "driver", What: "the raw_exec driver", Reason: "it does not isolate its tasks",
}

func keys(config *process.Config) driverconfig.Keys {
	const ownCgroups = driverconfig.Refused("Troupe chooses the cgroup of each task")
	return config.Keys(driverconfig.Keys{
		"oom_score_adj":      driverconfig.Ignored("the task keeps the agent's score"),
		"cgroup_v1_override": ownCgroups,
		"cgroup_v2_override": ownCgroups,
		"denied_envvars":     driverconfig.Refused("set the variable to an empty string in env instead"),
	})
}

// New returns a driver whose tasks are children of the given keeper.
func New(k *keeper.Client, consents driverconfig.Consents) driver.Driver {
	return process.NewDriver(k, Descriptor, consents.Check(enabled), describe)
}

func describe(task *driver.Task) (keeper.Process, error) {
	var config process.Config
	if err := config.Decode(task.Config, keys(&config)).Err(); err != nil {
		return keeper.Process{}, err
	}
	if len(task.Mounts) > 0 {
		return keeper.Process{}, Descriptor.NoVolumes
	}
	p, err := process.Describe(task, config, task.Dir, task.User)
	if err != nil || p.User == nil || p.User.UID == 0 {
		return p, err
	}
	if gid, needed := process.AllocDir(task).Group(); needed {
		p.User.Groups = append(p.User.Groups, uint32(gid))
	}
	if process.NeedsBindCap(task) {
		p.Caps = []int{process.BindCap}
	}
	return p, nil
}
