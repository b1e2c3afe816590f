package driverconfig

import (
	"path"
	"strings"
)

// DecodeRawExec reads the config of a raw_exec task.
func DecodeRawExec(config []byte) (Process, error) {
	var r reader
	p := r.process(RawExecDriver, config)
	return p, r.err()
}

// DecodeExec reads the config of an exec task.
func DecodeExec(config []byte) (Process, error) {
	var r reader
	p := r.process(ExecDriver, config)
	return p, r.err()
}

func (p *Process) keys(driver string) []key {
	keys := []key{{"command", &p.Command}, {"args", &p.Args}, {"work_dir", &p.WorkDir}}
	if driver == ExecDriver {
		return append(keys, key{"pid_mode", &p.PIDMode}, key{"ipc_mode", &p.IPCMode}, key{"cap_add", &p.CapAdd}, key{"cap_drop", &p.CapDrop})
	}
	const ownCgroups = refused("Troupe chooses the cgroup of each task")
	return append(keys,
		key{"oom_score_adj", ignored("the task keeps the agent's score")},
		key{"cgroup_v1_override", ownCgroups},
		key{"cgroup_v2_override", ownCgroups},
		key{"denied_envvars", refused("set the variable to an empty string in env instead")},
	)
}

func (r *reader) process(driver string, config []byte) Process {
	var p Process
	r.read(config, p.keys(driver))
	r.require("command", p.Command)
	if p.WorkDir != "" && !path.IsAbs(p.WorkDir) && !strings.HasPrefix(p.WorkDir, "${") {
		r.errorf("work_dir", `work_dir must be an absolute path, such as "${NOMAD_TASK_DIR}"`)
	}
	r.oneOf("pid_mode", "pid_mode", p.PIDMode, "private", "host")
	r.oneOf("ipc_mode", "ipc_mode", p.IPCMode, "private", "host")
	return p
}

// Privileges lists what an exec task asks for that needs the operator's consent.
func (p Process) Privileges() []Privilege {
	return namespacePrivileges(p.RefusedCaps(nil), p.PIDMode, p.IPCMode)
}

func namespacePrivileges(capAdd []string, pidMode, ipcMode string) []Privilege {
	var list []Privilege
	if len(capAdd) > 0 {
		list = append(list, Privilege{"cap_add", "it adds " + strings.Join(capAdd, ", ")})
	}
	if pidMode == "host" || strings.HasPrefix(pidMode, "container:") {
		list = append(list, Privilege{"pid_mode", "it shows the task other processes"})
	}
	if ipcMode == "host" || strings.HasPrefix(ipcMode, "container:") {
		list = append(list, Privilege{"ipc_mode", "it shares memory with other processes"})
	}
	return list
}
