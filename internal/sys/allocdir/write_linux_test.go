package allocdir

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/test/testenv"
)

func kilobytes(n int, of byte) []byte { return bytes.Repeat([]byte{of}, n<<10) }

func wantSecretsSize(t *testing.T, task Task, want uint64) {
	t.Helper()
	var stat unix.Statfs_t
	must(t, unix.Statfs(task.Path()+"/secrets", &stat))
	if size := stat.Blocks * uint64(stat.Bsize); size != want<<10 {
		t.Fatalf("secrets/ holds %d KiB, want %d", size>>10, want)
	}
	if flags := int64(unix.ST_NOEXEC | unix.ST_NOSUID | unix.ST_NODEV); stat.Flags&flags != flags {
		t.Fatalf("secrets/ has the mount flags %#x", stat.Flags)
	}
}

func TestFilesThatFillSecretsAreReplacedAtOnce(t *testing.T) {
	testenv.Require(t, self.UID == 0, "root")
	_, web := prepared(t)
	var writers sync.WaitGroup
	for path, size := range map[string]int{"secrets/a": 600, "secrets/deep/b": 424} {
		must(t, web.WriteFile(path, kilobytes(size, 0), 0o600, self))
		writers.Go(func() {
			for version := range byte(20) {
				if err := web.WriteFile(path, kilobytes(size, version), 0o600, self); err != nil {
					t.Error(err)
				}
			}
		})
		writers.Go(func() {
			for range 50 {
				if got, err := os.ReadFile(filepath.Join(web.Path(), path)); err != nil || len(got) == 0 || !bytes.Equal(got, kilobytes(size, got[0])) {
					t.Errorf("a reader of %s got %d bytes that are not one version (%v)", path, len(got), err)
				}
			}
		})
	}
	writers.Wait()
	web.CleanUpWrite("secrets/a") // A reader may have held an old version at the last write.
	wantSecretsSize(t, web, 1024)
}

func TestAReplacementThatDoesNotFitSecretsLeavesTheOldFile(t *testing.T) {
	testenv.Require(t, self.UID == 0, "root")
	_, web := prepared(t)
	must(t, web.WriteFile("secrets/a", kilobytes(600, 1), 0o600, self))
	must(t, web.WriteFile("secrets/b", kilobytes(300, 1), 0o600, self))
	for size, want := range map[int]error{800: syscall.ENOSPC, 1100: ErrTooLarge} {
		if err := web.WriteFile("secrets/a", kilobytes(size, 2), 0o600, self); !errors.Is(err, want) {
			t.Errorf("%d KiB: got %v, want %v", size, err, want)
		}
	}
	if got, _ := web.ReadFile("secrets/a", 1<<20); !bytes.Equal(got, kilobytes(600, 1)) {
		t.Error("the old file is lost")
	}
	must(t, web.WriteFile("secrets/a", kilobytes(700, 2), 0o600, self))
	wantSecretsSize(t, web, 1024)
}

func TestATaskThatKeepsAnOldSecretOpenGainsOnlyItsRoom(t *testing.T) {
	testenv.Require(t, self.UID == 0, "root")
	_, web := prepared(t)
	must(t, web.WriteFile("secrets/a", kilobytes(600, 1), 0o600, self))
	old, err := web.Open("secrets/a")
	must(t, err)
	defer old.Close()
	for _, size := range []int{600, 1000, 700} {
		must(t, web.WriteFile("secrets/a", kilobytes(size, 2), 0o600, self))
		wantSecretsSize(t, web, uint64(600+size))
	}
	old.Close()
	must(t, web.WriteSecret("token", []byte("x")))
	wantSecretsSize(t, web, 1024)

	for err == nil { // One that keeps every version must not get memory without end.
		old, _ := web.Open("secrets/a")
		defer old.Close()
		err = web.WriteFile("secrets/a", kilobytes(700, 3), 0o600, self)
	}
	wantSecretsSize(t, web, 4*700+4)
}

func TestWhatACrashLeavesOfAWriteIsRemoved(t *testing.T) {
	testenv.Require(t, self.UID == 0, "root")
	_, web := prepared(t)
	for _, mend := range []func(path string){web.CleanUpWrite, func(path string) { must(t, web.WriteFile(path, kilobytes(600, 2), 0o600, self)) }} {
		for _, dir := range []string{"local", "secrets"} {
			must(t, web.WriteFile(dir+"/a", kilobytes(600, 1), 0o600, self))
			at, err := web.walk(dir+"/a", walk{})
			must(t, err)
			if mount := web.secretsMount(at); mount != nil {
				must(t, mount.makeRoom(at, 600<<10))
				mount.close()
			}
			must(t, errors.Join(at.dir.WriteFile(web.tempName("a"), kilobytes(500, 9), 0o600), at.dir.Close()))

			mend(dir + "/a")
			if left, _ := os.ReadDir(filepath.Join(web.Path(), dir)); len(left) != 1 {
				t.Errorf("%s has %v", dir, left)
			}
			wantSecretsSize(t, web, 1024)
		}
	}
}
