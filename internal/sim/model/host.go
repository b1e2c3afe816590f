package model

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// The files that effects other than Render write.
const (
	TokenFile     = "secrets/vault_token"
	BootstrapFile = "secrets/envoy_bootstrap.json"
)

// Alloc is what an allocation has on the machine.
type Alloc struct {
	Ports    []messages.HostPort
	HasFiles bool
	Prepared bool   // since the last reboot or release
	Address  string // on the bridge
	HasRules bool   // in the firewall, which map the ports Mapped
	Mapped   []messages.HostPort
	Sockets  map[effect.SocketKind]bool
	Tasks    map[string]*TaskDir

	leftOver bool // it has the file of a network namespace, and nothing else
	// Data names what tasks have stored in alloc/data and in local/. 0 is nothing.
	Data [2]int
}

// TaskDir is a task's directory.
type TaskDir struct {
	Prepared    bool // it has its secrets directory
	Files       map[string]*File
	HasArtifact bool
	Identities  map[string]Identity // stored, so a reboot leaves them
	Secrets     map[string]string   // the value of each secret block, likewise

	rendering *effect.Render // the last
	latestRun int

	made bool // like Prepared, but a reboot leaves it
}

// File is one version of a file below a task's directory. It never changes.
type File struct {
	effect.File
	Path      string
	Content   string
	WrittenAt messages.Time

	leases []*lease // of the secrets in it
	token  *lease   // that read them
}

// Allocs lists the allocations that have anything on the machine.
func (m *Machine) Allocs() []messages.AllocID { return slices.Sorted(maps.Keys(m.allocs)) }

// Inventory returns the allocations that have a directory, and the latest run noted in each task's.
func (m *Machine) Inventory() (dirs []messages.AllocID, runs map[messages.TaskRef]int) {
	runs = map[messages.TaskRef]int{}
	for _, id := range m.Allocs() {
		if a := m.allocs[id]; a.HasFiles {
			dirs = append(dirs, id)
			for name, dir := range a.Tasks {
				runs[messages.TaskRef{Alloc: id, Name: name}] = dir.latestRun
			}
		}
	}
	return dirs, runs
}

// Alloc returns what an allocation has on the machine, which may be nothing.
func (m *Machine) Alloc(id messages.AllocID) *Alloc {
	if a := m.allocs[id]; a != nil {
		return a
	}
	return &Alloc{}
}

// Dir returns a task's directory, which is empty if there is none.
func (m *Machine) Dir(task messages.TaskRef) *TaskDir {
	if t := m.Alloc(task.Alloc).Tasks[task.Name]; t != nil {
		return t
	}
	return &TaskDir{}
}

// Path turns a destination, as a job or an effect spells it, into a key of TaskDir.Files.
func (m *Machine) Path(task messages.TaskRef, name string) string {
	if r := m.Dir(task).rendering; r != nil && strings.Contains(name, "${") {
		name = interp.Map(r.Env).Text(name)
	}
	if rest, ok := strings.CutPrefix(name, m.Node.AllocDir+"/"); ok {
		rest = strings.TrimPrefix(rest, string(task.Alloc)+"/")
		name = strings.TrimPrefix(rest, task.Name+"/")
	}
	name = path.Clean(strings.TrimLeft(name, "/"))
	if rest, ok := strings.CutPrefix(name, "../alloc/"); ok {
		return "alloc/" + rest
	}
	return name
}

// TakePort makes a port busy, as if another program listened on it, or frees it.
func (m *Machine) TakePort(port int, taken bool) { m.taken[port] = taken }

func (m *Machine) ensure(id messages.AllocID) *Alloc {
	if m.allocs[id] == nil {
		m.allocs[id] = &Alloc{Sockets: map[effect.SocketKind]bool{}, Tasks: map[string]*TaskDir{}}
	}
	return m.allocs[id]
}

func (m *Machine) claimPorts(e effect.ClaimPorts) (result effect.PortsClaimed) {
	for _, port := range e.Ports {
		if !e.Adopt && m.portBusy(e.Alloc, port) {
			result.Taken = append(result.Taken, port.Port)
			result.Fault = fault(effect.Busy, fmt.Sprintf("port %d is in use", port.Port))
		}
	}
	if result.OK() && (len(e.Ports) > 0 || m.allocs[e.Alloc] != nil) {
		m.ensure(e.Alloc).Ports = e.Ports
	}
	return result
}

func (m *Machine) portBusy(claimant messages.AllocID, port messages.HostPort) bool {
	same := func(other messages.HostPort) bool { return other.Port == port.Port && other.IP == port.IP }
	for id, a := range m.allocs {
		if id != claimant && slices.ContainsFunc(a.Ports, same) {
			return true
		}
	}
	return m.taken[port.Port] || slices.ContainsFunc(m.processes, func(p *Process) bool {
		return p.Running() && p.Run.Task.Alloc != claimant && slices.ContainsFunc(p.Start.Placement.Ports, same)
	})
}

func (m *Machine) prepareAlloc(e effect.PrepareAlloc) effect.AllocPrepared {
	a := m.ensure(e.Alloc)
	a.HasFiles, a.Prepared = true, true
	if e.Network.Bridge {
		a.HasRules, a.Mapped = true, e.Ports
	}
	if e.Network.Bridge && a.Address == "" {
		n := m.next()
		a.Address = fmt.Sprintf("172.26.%d.%d", 64+n/250%16, 2+n%250)
	}
	return effect.AllocPrepared{Address: a.Address}
}

// inheritData may stop halfway while faults are injected into it.
func (m *Machine) inheritData(e effect.InheritData) effect.Fault {
	a := m.ensure(e.Alloc)
	a.HasFiles = true
	for _, id := range e.From {
		from := m.Alloc(id)
		for part := range a.Data {
			if part > 0 && m.failing(e) && m.coinFlip() {
				return fault(effect.NodeTrouble, "input/output error")
			}
			if a.Data[part] == 0 {
				a.Data[part], from.Data[part] = from.Data[part], 0
			}
		}
		for name, old := range from.Tasks {
			for key, file := range old.Files {
				if strings.HasPrefix(key, "local/") && a.dir(name).Files[key] == nil {
					a.dir(name).Files[key] = file
					delete(old.Files, key)
				}
			}
		}
	}
	return effect.Fault{}
}

func (a *Alloc) dir(task string) *TaskDir {
	if a.Tasks[task] == nil {
		a.Tasks[task] = &TaskDir{Files: map[string]*File{}}
	}
	return a.Tasks[task]
}

func (m *Machine) releaseAlloc(id messages.AllocID) {
	m.removeRuns(func(p *Process) bool { return p.Run.Task.Alloc == id })
	if a := m.allocs[id]; a != nil {
		for _, t := range a.Tasks {
			t.made, t.Identities, t.Secrets = false, nil, nil
		}
		if a.release(); !a.HasFiles {
			delete(m.allocs, id)
		}
		m.wake()
	}
}

func (a *Alloc) release() {
	a.Ports, a.Prepared, a.Address = nil, false, ""
	a.HasRules, a.Mapped = false, nil
	clear(a.Sockets)
	for _, t := range a.Tasks {
		t.Prepared = false
		maps.DeleteFunc(t.Files, func(name string, _ *File) bool { return strings.HasPrefix(name, "secrets/") })
	}
}

func (m *Machine) listAllocs() effect.AllocsFound {
	return effect.AllocsFound{Allocs: slices.DeleteFunc(m.Allocs(), func(id messages.AllocID) bool { return !m.allocs[id].HasFiles && !m.allocs[id].leftOver })}
}

// AddLeftoverAlloc creates the leftover network of an allocation that belongs to no job.
func (m *Machine) AddLeftoverAlloc(id messages.AllocID) { m.ensure(id).leftOver = true }

var noDirectory = fault(effect.Failed, "the directory does not exist")

func (m *Machine) prepareTask(e effect.PrepareTask) effect.Fault {
	a := m.Alloc(e.Task.Alloc)
	if t := a.Tasks[e.Task.Name]; e.Existing && (t == nil || !t.made) {
		return fault(effect.NotFound, "its directories are gone")
	}
	if !a.HasFiles {
		return noDirectory
	}
	dir := a.dir(e.Task.Name)
	dir.Prepared, dir.made = true, true
	if e.PayloadFile != "" && e.Payload != "" {
		m.write(e.Task, path.Join("local", e.PayloadFile), string(e.Payload), "")
	}
	return effect.Fault{}
}

func (m *Machine) inTask(task messages.TaskRef, change func(*TaskDir)) effect.Fault {
	t := m.Dir(task)
	if t.Files == nil {
		return noDirectory
	}
	change(t)
	return effect.Fault{}
}

// write replaces a file in a directory that exists. The same content keeps its time.
func (m *Machine) write(task messages.TaskRef, name, content string, inputs effect.Rev) *File {
	files := m.Dir(task).Files
	file := &File{File: effect.File{Rev: hash(content), Inputs: inputs}, Path: name, Content: content, WrittenAt: m.now}
	old := files[name]
	files[name] = file
	if old != nil && old.Content == content {
		file.WrittenAt = old.WrittenAt
		return file
	}
	m.observer.Wrote(task, old, file)
	m.wake()
	return file
}

func (m *Machine) openSocket(s effect.SocketRef) effect.Fault {
	a := m.Alloc(s.Alloc)
	if !a.HasFiles {
		return noDirectory
	}
	a.Sockets[s.Kind] = true
	return effect.Fault{}
}

func (m *Machine) watchSocket(s effect.SocketRef) effect.Result {
	if m.Alloc(s.Alloc).Sockets[s.Kind] {
		return nil
	}
	return effect.Done{Fault: fault(effect.Failed, string(s.Kind)+" no longer listens")}
}

// BreakSocket ends a socket's listener.
func (m *Machine) BreakSocket(s effect.SocketRef) {
	delete(m.Alloc(s.Alloc).Sockets, s.Kind)
	m.wake()
}
