package troupe_test

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/live"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
)

// hoarder is a version of a job whose two replicas each fill their sticky disk once.
func hoarder(version int) script {
	return script{
		id: "hoarder", group: "count = 2\nupdate { max_parallel = 0 }\nephemeral_disk { sticky = true }", task: fmt.Sprintf("env { VERSION = %d }", version),
		run: `[ -e local/mine ] || { head -c 300000 /dev/urandom > alloc/data/noise; cp alloc/data/noise alloc/data/more; mkdir -m 2750 alloc/data/dir;
			ln -s /nowhere alloc/data/dir/link; echo $NOMAD_ALLOC_INDEX > local/mine; chmod 640 local/mine; chown 1234:2345 alloc/data/noise; }; echo filled; ` + idle,
	}
}

// filled waits for the replicas of a version of hoarder, and returns their directories by index.
func (r *rig) filled(version int) (dirs [2]string) {
	r.t.Helper()
	testenv.Eventually(r.t, "both replicas", func() bool {
		for _, a := range must(r.Allocs(r.ctx, troupe.AllocFilter{Job: troupe.JobKey{ID: "hoarder"}})) {
			if a.Version == version && a.State == messages.AllocRunning {
				r.prints(a.Tasks[0].Task, "filled")
				dirs[a.Index] = filepath.Join(r.config.DataDir, "alloc", string(a.ID))
			}
		}
		return dirs[0] != "" && dirs[1] != ""
	})
	return dirs
}

// stickyFiles describes all that a backup must keep of an allocation's data.
func stickyFiles(dir string) (files []string) {
	for _, tree := range []string{"alloc/data", "t/local"} {
		_ = filepath.WalkDir(filepath.Join(dir, tree), func(path string, _ fs.DirEntry, _ error) error {
			info := must(os.Lstat(path))
			content, _ := os.ReadFile(path)
			target, _ := os.Readlink(path)
			owner := info.Sys().(*syscall.Stat_t)
			files = append(files, fmt.Sprintf("%s %s %d:%d %s %x", path[len(dir):], info.Mode(), owner.Uid, owner.Gid, target, crc32.ChecksumIEEE(content)))
			return nil
		})
	}
	return files
}

// restoredRig is newRig on a restored backup.
func restoredRig(t *testing.T, backup []byte) *rig {
	t.Helper()
	r := newRig(t, troupe.Config{})
	r.ok(r.Close(r.ctx, troupe.StopTasks))
	r.config.DataDir = filepath.Join(t.TempDir(), "restored")
	r.ok(errOf(troupe.Restore(r.ctx, r.config.DataDir, bytes.NewReader(backup))))
	r.open()
	return r
}

// stall starts a backup, and reads only its first byte. Closing the reader ends it.
func (r *rig) stall() (*bufio.Reader, io.Closer) {
	r.t.Helper()
	out, in := io.Pipe()
	go func() { in.CloseWithError(errOf(r.Backup(r.ctx, in, troupe.BackupOptions{Data: true}))) }()
	r.t.Cleanup(func() { out.Close() })
	reader := bufio.NewReader(out)
	r.ok(errOf(reader.Peek(1)))
	return reader, out
}

func TestAStalledBackupHoldsNothingUpAndFollowsTheDataThroughRollouts(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{KeepAllocs: 1})
	r.submit(hoarder(0))
	var want [2][]string
	for index, dir := range r.filled(0) {
		want[index] = stickyFiles(dir)
	}
	backup, _ := r.stall() // within the first tree
	for range 3 {
		r.stall()
	}
	fails(t, errOf(r.Backup(r.ctx, io.Discard, troupe.BackupOptions{})), troupe.ErrConflict, "4 backups are being written")

	// The store outgrows its mapping, for which a commit waits until no transaction reads it.
	for i := range 48 {
		r.ok(errOf(r.PutVariable(r.ctx, troupe.Variable{Path: fmt.Sprint("later/", i), Items: map[string]string{"v": strings.Repeat("x", 50_000)}}, nil)))
	}
	for version := 1; version <= 2; version++ {
		r.submit(hoarder(version))
		r.filled(version)
	}

	restored := restoredRig(t, must(io.ReadAll(backup)))
	for index, dir := range restored.filled(0) {
		if got := stickyFiles(dir); !slices.Equal(got, want[index]) || len(got) != 7 {
			t.Errorf("replica %d has %q, and had %q", index, got, want[index])
		}
	}
	fails(t, errOf(restored.Variable(r.ctx, "", "later/0")), troupe.ErrNotFound, "later/0")
}

// repacked returns a backup whose checksum is right, after a change to its entries.
func repacked(backup []byte, change func(*tar.Header, []byte) []byte, more ...tar.Header) []byte {
	var out bytes.Buffer
	zip := gzip.NewWriter(&out)
	from, to := tar.NewReader(must(gzip.NewReader(bytes.NewReader(backup)))), tar.NewWriter(zip)
	for header, err := from.Next(); err == nil; header, err = from.Next() {
		content := must(io.ReadAll(from))
		if change != nil {
			content = change(header, content)
		}
		header.Size = int64(len(content))
		must(0, to.WriteHeader(header))
		must(to.Write(content))
	}
	for _, header := range more {
		must(0, to.WriteHeader(&header))
	}
	must(0, cmp.Or(to.Close(), zip.Close()))
	return out.Bytes()
}

func TestARestoreMakesAWholeNodeOrNone(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	task := r.start(script{id: "notes", group: "ephemeral_disk { sticky = true }", run: "echo kept > local/note; echo ready; " + idle})
	r.prints(task.Task, "ready")
	r.ok(errOf(r.Submit(r.ctx, parse(`job "box" {
		type = "batch"
		parameterized {}
		task "t" {
			driver = "docker"
			config { image = "private-image" }
		}
	}`))))
	r.ok(errOf(r.PutVariable(r.ctx, troupe.Variable{Path: "gone", Items: map[string]string{"v": "a-deleted-secret"}}, nil)))
	r.ok(r.DeleteVariable(r.ctx, "", "gone", nil))
	var buffer bytes.Buffer
	r.ok(errOf(r.Backup(r.ctx, &buffer, troupe.BackupOptions{Data: true})))
	backup := buffer.Bytes()
	if bytes.Contains(must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(backup))))), []byte("a-deleted-secret")) {
		t.Error("the backup holds a variable that was deleted")
	}

	parent := t.TempDir()
	dir := filepath.Join(parent, "node")
	refused := func(t *testing.T, from io.Reader, kind error, text string) {
		t.Helper()
		fails(t, errOf(troupe.Restore(r.ctx, dir, from)), kind, text)
		if left := must(os.ReadDir(parent)); len(left) > 0 {
			t.Fatalf("the restore has left %v", left)
		}
	}

	t.Run("cut short or changed", func(t *testing.T) {
		for size := range len(backup) {
			fails(t, errOf(troupe.VerifyBackup(bytes.NewReader(backup[:size]))), troupe.ErrInvalid, "the backup cannot be used")
		}
		changed := func(at int) io.Reader {
			return io.MultiReader(bytes.NewReader(backup[:at]), bytes.NewReader([]byte{^backup[at]}), bytes.NewReader(backup[at+1:]))
		}
		for at := 20; at < len(backup)-20; at += len(backup) / 16 {
			refused(t, changed(at), troupe.ErrInvalid, "the backup cannot be used")
		}
		refused(t, changed(len(backup)-6), troupe.ErrInvalid, "does not match its checksum")
		refused(t, bytes.NewReader(backup[:len(backup)-1]), troupe.ErrInvalid, "it is cut short")
		refused(t, bytes.NewReader(slices.Concat(backup, backup)), troupe.ErrInvalid, "something follows its end")
		refused(t, io.MultiReader(bytes.NewReader(backup[:len(backup)-9]), iotest.ErrReader(syscall.EIO)), syscall.EIO, "input/output error")
	})

	t.Run("foreign, newer or with stray entries", func(t *testing.T) {
		replace := func(old, text string) []byte {
			return repacked(backup, func(_ *tar.Header, content []byte) []byte {
				return bytes.Replace(content, []byte(old), []byte(text), 1)
			})
		}
		data := "data/" + string(task.Task.Alloc) + "/"
		link := tar.Header{Name: data + "t/local/out", Typeflag: tar.TypeSymlink, Linkname: parent}
		for text, file := range map[string][]byte{
			"not a backup":           must(os.ReadFile(filepath.Join(r.config.DataDir, "state.db"))),
			"not a backup of Troupe": repacked(backup, func(h *tar.Header, content []byte) []byte { h.Name += ".old"; return content }),
			"a newer Troupe made it": replace(`"Format": 1`, `"Format": 2`),
			"upgrade Troupe":         replace(`"StateFormat": 1`, `"StateFormat": 2`),
			"unknown entry":          repacked(backup, nil, tar.Header{Name: "../stray"}),
			"unknown file":           repacked(backup, nil, tar.Header{Name: "files/../stray"}),
			"unknown allocation":     repacked(backup, nil, tar.Header{Name: "data/../t/local/stray"}),
			"leads outside":          repacked(backup, nil, tar.Header{Name: data + "../../../stray"}),
			`"t/local/out/stray"`:    repacked(backup, nil, link, tar.Header{Name: link.Name + "/stray"}),
		} {
			refused(t, bytes.NewReader(file), troupe.ErrInvalid, text)
		}
	})

	t.Run("into what is not empty", func(t *testing.T) {
		fails(t, errOf(troupe.Restore(r.ctx, r.config.DataDir, bytes.NewReader(backup))), troupe.ErrConflict, "holds a node")
		other := t.TempDir()
		r.ok(os.WriteFile(filepath.Join(other, "token"), []byte("mine"), 0o600))
		fails(t, errOf(troupe.Restore(r.ctx, other, bytes.NewReader(backup))), troupe.ErrConflict, `it has "token"`)
		if got := must(os.ReadFile(filepath.Join(other, "token"))); string(got) != "mine" {
			t.Errorf("the file holds %q", got)
		}
	})

	t.Run("after one that was killed", func(t *testing.T) {
		config := r.config
		config.DataDir = filepath.Join(t.TempDir(), "killed")
		out, in := io.Pipe()
		ended := make(chan error, 1)
		go func() {
			_, err := troupe.Restore(r.ctx, dir, out)
			out.CloseWithError(err)
			ended <- err
		}()
		if _, err := in.Write(backup[:len(backup)-1]); err != nil {
			t.Fatal(err)
		}
		testenv.Eventually(t, "the sticky data", func() bool { return len(must(filepath.Glob(dir+"/alloc/*/t/local/note"))) > 0 })
		r.ok(os.CopyFS(config.DataDir, os.DirFS(dir))) // as a kill would leave it
		fails(t, errOf(troupe.Restore(r.ctx, dir, bytes.NewReader(backup))), troupe.ErrConflict, "another node is using it")
		in.Close()
		fails(t, <-ended, troupe.ErrInvalid, "cut short")

		fails(t, errOf(troupe.Open(r.ctx, config)), troupe.ErrConflict, "run the restore again")
		r.ok(errOf(troupe.Restore(r.ctx, config.DataDir, bytes.NewReader(backup))))
		node := must(troupe.Open(r.ctx, config))
		defer func() { r.ok(node.Close(r.ctx, troupe.StopTasks)) }()
		if jobs := must(node.Jobs(r.ctx)); len(jobs) != 2 || node.Info().ID == r.Info().ID {
			t.Errorf("node %s has %d jobs", node.Info().ID, len(jobs))
		}
		if inherited := must(os.ReadFile(filepath.Join(config.DataDir, "docker/inherited.json"))); bytes.Contains(inherited, []byte("private-image")) {
			t.Errorf("a restored job may use what this machine's engine has: %s", inherited)
		}
	})

	t.Run("of a directory", func(t *testing.T) {
		backUp := func(dir string) error { return errOf(troupe.BackupDir(r.ctx, dir, io.Discard, troupe.BackupOptions{})) }
		fails(t, backUp(r.config.DataDir), troupe.ErrConflict, "another node is using it")
		other := t.TempDir()
		fails(t, backUp(other), troupe.ErrInvalid, "not the data directory of a node")
		r.ok(os.WriteFile(filepath.Join(other, "state.db"), bytes.Repeat([]byte("?"), 1<<16), 0o600))
		if err := backUp(other); err == nil || !strings.Contains(err.Error(), "it is damaged") {
			t.Errorf("a damaged store gives %v", err)
		}
	})

	t.Run("that the node cannot finish", func(t *testing.T) {
		local := must(os.OpenRoot(filepath.Join(r.config.DataDir, "alloc", string(task.Task.Alloc), "t/local")))
		defer local.Close()
		r.ok(local.MkdirAll(strings.Repeat(strings.Repeat("d", 250)+"/", 17), 0o755))
		var unfinished bytes.Buffer
		fails(t, errOf(r.Backup(r.ctx, &unfinished, troupe.BackupOptions{Data: true})), syscall.ENAMETOOLONG, "the sticky data of job notes, g[0]")
		if _, err := troupe.VerifyBackup(&unfinished); err == nil || !strings.Contains(err.Error(), "file name too long") {
			t.Errorf("its reader gets %v", err)
		}
	})
}

func TestAJoinedNodeHasNothingToBackUp(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{Cluster: troupe.ClusterConfig{Servers: []string{fmt.Sprint("127.0.0.1:", testenv.FreePort(t))}}})
	fails(t, errOf(r.Backup(r.ctx, io.Discard, troupe.BackupOptions{})), troupe.ErrConflict, "are on the servers")
	r.ok(r.Close(r.ctx, troupe.LeaveTasks))
	fails(t, errOf(troupe.BackupDir(r.ctx, r.config.DataDir, io.Discard, troupe.BackupOptions{})), troupe.ErrConflict, "are on the servers")
}

// The end-to-end test of a move does the same for what an agent really has.
func TestBackupsKnowEveryNameThatTheManualGivesADataDirectory(t *testing.T) {
	_, section, _ := strings.Cut(string(must(os.ReadFile("docs/operating.md"))), "\n## The data directory\n")
	section, _, _ = strings.Cut(section, "\n#")
	rows := regexp.MustCompile("(?m)^\\| `([^`/]+)").FindAllStringSubmatch(section, -1)
	for _, row := range rows {
		if !live.KnownToBackup(row[1]) {
			t.Errorf("say in live.KnownToBackup whether a backup holds %s", row[1])
		}
	}
	if len(rows) < 10 || live.KnownToBackup("stray") {
		t.Errorf("the check is void, with the rows %q", rows)
	}
}
