package keeper

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/sys/proctab"
	"github.com/troupe/troupe/messages"
)

// The suffixes of records. A record is lines of JSON, each decoded over the
// ones before, so an update is one append and a torn one is just ignored. They
// are not synced, because no process outlives the kernel.
const (
	runSuffix  = ".run"
	taskSuffix = ".task"
)

// key is a file name for a run or a task. It differs between nodes, so it can
// name a cgroup too.
func (s *server) key(id driver.ID) string { return keyOf(s.dir, id) }

func keyOf(dir string, id driver.ID) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %d", dir, id.Alloc, id.Task, id.Run))
	return hex.EncodeToString(sum[:10])
}

func (s *server) recordPath(name string) string { return filepath.Join(s.dir, recordsDir, name) }

func appendRecord[R any](path string, record R) error {
	line, err := json.Marshal(record)
	if err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return driver.NodeTrouble(err)
	}
	_, err = f.Write(append([]byte{'\n'}, line...))
	return errors.Join(err, f.Close())
}

func readRecord[R any](path string) (record R, err error) {
	data, err := os.ReadFile(path)
	for line := range bytes.Lines(data) {
		_ = json.Unmarshal(line, &record) // A torn line changes nothing.
	}
	return record, err
}

func removeFile(path string) error { return allocdir.IgnoreNotExist(os.Remove(path)) }

// RecordedAllocs returns the allocations for which the keeper that owns dir has recorded a task or a run
// since the machine booted. It ignores older records, as a power cut can bring deleted ones
// back. It only reads the directory.
func RecordedAllocs(dir string) (allocs []messages.AllocID, err error) {
	type record struct {
		Boot string
		ID   driver.ID        // of a run
		Ref  messages.TaskRef // of a task
	}
	runs, runsErr := readRecords[record](dir, runSuffix)
	tasks, tasksErr := readRecords[record](dir, taskSuffix)
	boot, err := proctab.BootID()
	for _, record := range append(runs, tasks...) {
		if record.Boot == boot {
			allocs = append(allocs, cmp.Or(record.Ref.Alloc, messages.AllocID(record.ID.Alloc)))
		}
	}
	return allocs, errors.Join(runsErr, tasksErr, err)
}

// HeldTasks returns the tasks that have been started and not released.
// It only reads the keeper's directory and /proc.
func (c *Client) HeldTasks() ([]HeldTask, error) {
	tasks, err := readRecords[Task](c.dir, taskSuffix)
	if err != nil {
		return nil, err
	}
	runs, err := c.recordedRuns()
	if err != nil {
		return nil, err
	}
	held := []HeldTask{}
	for _, t := range tasks {
		task := HeldTask{Task: t}
		for _, r := range runs[taskID(t.Ref)] {
			processes, err := r.processes()
			if allocdir.IgnoreNotExist(err) != nil {
				return nil, err
			}
			for _, p := range processes {
				if uid, err := p.UID(); err == nil {
					task.UIDs = append(task.UIDs, uid)
				}
			}
		}
		held = append(held, task)
	}
	return held, nil
}

// RunningEnvs returns the environment that each running task was started with. It only reads the keeper's directory.
func (c *Client) RunningEnvs() (map[driver.ID]Env, error) {
	tasks, err := c.recordedRuns()
	envs := map[driver.ID]Env{}
	for task, runs := range tasks {
		envs[task] = runs[0].Process.Env
	}
	return envs, err
}

// recordedRuns returns, by task, the runs of this boot that have no exit on record.
func (c *Client) recordedRuns() (map[driver.ID][]*run, error) {
	boot, err := proctab.BootID()
	if err != nil {
		return nil, err
	}
	runs, s := map[driver.ID][]*run{}, new(server)
	for _, each := range c.all() {
		records, err := readRecords[runRecord](each.dir, runSuffix)
		if err != nil {
			return nil, err
		}
		for _, record := range records {
			if task := (driver.ID{Alloc: record.ID.Alloc, Task: record.ID.Task}); record.Boot == boot && record.Exit == nil {
				runs[task] = append(runs[task], &run{runRecord: record, server: s, seen: true})
			}
		}
	}
	return runs, nil
}

// readRecords returns the records of one kind in a keeper's directory.
func readRecords[R any](dir, suffix string) (records []R, err error) {
	entries, err := os.ReadDir(filepath.Join(dir, recordsDir))
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != suffix {
			continue
		}
		if record, err := readRecord[R](filepath.Join(dir, recordsDir, entry.Name())); err == nil {
			records = append(records, record)
		} else if !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
	}
	return records, allocdir.IgnoreNotExist(err)
}
