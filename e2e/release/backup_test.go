package release

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/jobspec"
)

func TestEveryStoredBackupMakesANode(t *testing.T) {
	testdata := filepath.Join(testenv.Root(t), "e2e/release/testdata")
	current := filepath.Join(testdata, fmt.Sprintf("format%s-store%s.backup", formatOf(t, "state/backup"), formatOf(t, "state/store")))
	if *record {
		recordBackup(t, current)
	}
	backups, err := filepath.Glob(filepath.Join(testdata, "*.backup"))
	must(t, err)
	if !slices.Contains(backups, current) {
		t.Errorf("there is no %s; add it with `go test ./e2e/release -run StoredBackup -record`", filepath.Base(current))
	}
	for _, path := range backups {
		t.Run(filepath.Base(path), func(t *testing.T) {
			file, err := os.Open(path)
			must(t, err)
			defer file.Close()
			dir := t.TempDir()
			_, err = troupe.Restore(t.Context(), dir, file)
			must(t, err)
			awaitDiary(t, openAlone(t, dir), "Zoë\nZoë\n")
			if token, err := os.ReadFile(filepath.Join(dir, "token")); string(token) != "example" {
				t.Errorf("the API's token is %q, %v", token, err)
			}
		})
	}
}

// diary adds a variable to its sticky data at each start, and prints all of that.
const diary = `job "diary" {
  group "g" {
    ephemeral_disk { sticky = true }
    task "t" {
      driver = "raw_exec"
      config {
        command = "sh"
        args    = ["-c", "cat secrets/name >> alloc/data/names; cat alloc/data/names; exec sleep 600"]
      }
      template {
        data        = "{{ with nomadVar \"nomad/jobs\" }}{{ .name }}{{ end }}\n"
        destination = "secrets/name"
      }
    }
  }
}`

func openAlone(t *testing.T, dir string) *troupe.Node {
	config := troupe.Config{DataDir: dir, Address: "127.0.0.1"}
	config.Consul.Address, config.Docker.Host = fmt.Sprint("127.0.0.1:", testenv.FreePort(t)), "unix://"+filepath.Join(dir, "no-engine")
	node, err := troupe.Open(t.Context(), config)
	must(t, err)
	t.Cleanup(func() { must(t, node.Close(context.Background(), troupe.StopTasks)) })
	return node
}

func awaitDiary(t *testing.T, node *troupe.Node, want string) {
	testenv.Eventually(t, fmt.Sprintf("the output %q", want), func() bool {
		allocs, err := node.Allocs(t.Context(), troupe.AllocFilter{})
		must(t, err)
		return slices.ContainsFunc(allocs, func(a troupe.Alloc) bool {
			log, err := node.Logs(t.Context(), troupe.TaskRef{Alloc: a.ID, Name: "t"}, troupe.LogOptions{})
			if err != nil {
				return false
			}
			defer log.Close()
			got, _ := io.ReadAll(log)
			return string(got) == want
		})
	})
}

func recordBackup(t *testing.T, path string) {
	dir := t.TempDir()
	node := openAlone(t, dir)
	file, err := jobspec.Parse("diary.hcl", []byte(diary), jobspec.Options{})
	must(t, err)
	_, err = node.PutVariable(t.Context(), troupe.Variable{Path: "nomad/jobs", Items: map[string]string{"name": "Zoë"}}, nil)
	must(t, err)
	_, err = node.Submit(t.Context(), file)
	must(t, err)
	awaitDiary(t, node, "Zoë\n")
	must(t, os.WriteFile(filepath.Join(dir, "token"), []byte("example"), 0o600))
	var backup bytes.Buffer
	_, err = node.Backup(t.Context(), &backup, troupe.BackupOptions{Data: true})
	must(t, err)
	must(t, os.WriteFile(path, backup.Bytes(), 0o644))
}
