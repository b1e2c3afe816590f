package store

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"go.etcd.io/bbolt"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tryOpen opens a store in the two steps that a node takes.
func tryOpen(path string, mirrored ...string) (*Store, error) {
	found, err := Inspect(path)
	if err != nil {
		return nil, err
	}
	defer found.Close()
	return found.Open(mirrored...)
}

func open(t *testing.T, path string) *Store {
	t.Helper()
	s, err := tryOpen(path)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "state.db") }

// model is what a store should hold.
type model map[Bucket]map[string][]byte

// scribble applies random writes, deletions and empty values among them.
func scribble(t *testing.T, s *Store, rng *rand.Rand, commits int) model {
	m := model{Records: {}, Secrets: {}, Sources: {}, Meta: {}}
	for range commits {
		writes := make([]Write, 30)
		for i := range writes {
			w := Write{Bucket: Records + Bucket(rng.IntN(4)), Key: fmt.Sprint("key", rng.IntN(40))}
			delete(m[w.Bucket], w.Key)
			if n := rng.IntN(8) - 1; n >= 0 {
				w.Value = bytes.Repeat([]byte{byte(rng.Int())}, n*n*n*3)
				m[w.Bucket][w.Key] = w.Value
			}
			writes[i] = w
		}
		must(t, s.Apply(writes))
	}
	return m
}

func (m model) check(t *testing.T, s *Store) {
	t.Helper()
	for b, want := range m {
		got, err := s.Load(b)
		must(t, err)
		if !maps.EqualFunc(got, want, bytes.Equal) {
			t.Fatalf("the %s differ from what was written", b)
		}
	}
}

func TestWritesAndIdentitySurviveReopening(t *testing.T) {
	path := newPath(t)
	s := open(t, path)
	m, identity := scribble(t, s, rand.New(rand.NewPCG(1, 1)), 20), s.Identity()
	must(t, s.Close())
	if err := s.Apply([]Write{{Meta, "late", nil}}); err == nil {
		t.Error("a closed store took a write")
	}
	must(t, os.Chmod(path, 0o644))

	s = open(t, path)
	m.check(t, s)
	for i := range 41 {
		key := fmt.Sprint("key", i)
		got, err := s.Get(Records, key)
		if want, ok := m[Records][key]; err != nil || !bytes.Equal(got, want) || (got != nil) != ok {
			t.Errorf("Get(%s) = %v, %v; want %v", key, got, err, want)
		}
	}
	other := open(t, newPath(t)).Identity()
	if s.Identity() != identity || other.NodeID == identity.NodeID || other.HashKey == identity.HashKey {
		t.Errorf("identity was %v, is %v, and another store's is %v", identity, s.Identity(), other)
	}
	must(t, uuid.Validate(identity.NodeID))
	if info, _ := os.Stat(path); info.Mode() != 0o600 {
		t.Errorf("mode is %v", info.Mode())
	}
}

func TestTheNodeIDAndLastingRecordsOutliveTheStore(t *testing.T) {
	path := newPath(t)
	use := func(recreated bool, want model, writes ...Write) string {
		t.Helper()
		s, err := tryOpen(path, "kept", "deleted")
		must(t, err)
		if s.Recreated() != recreated {
			t.Errorf("Recreated is %v", s.Recreated())
		}
		want.check(t, s)
		must(t, errors.Join(s.Apply(writes), s.Close()))
		return s.Identity().NodeID
	}
	v := []byte("v")
	first := use(false, nil, Write{Records, "kept", v}, Write{Records, "deleted", v}, Write{Records, "other", v})
	// While there is a store, it decides.
	must(t, os.WriteFile(filepath.Join(filepath.Dir(path), identityFileName), fmt.Appendf(nil, `{"NodeID":%q}`, uuid.New()), 0o600))
	again := use(false, nil, Write{Records, "deleted", nil})
	must(t, os.Remove(path))
	if last := use(true, model{Records: {"kept": v}}); again != first || last != first {
		t.Errorf("the ids are %s, %s and %s", first, again, last)
	}
}

func TestAnInspectionHasTheRecordsThatOpenRestores(t *testing.T) {
	path, v := newPath(t), []byte("v")
	s, err := tryOpen(path, "a")
	must(t, err)
	must(t, errors.Join(s.Apply([]Write{{Records, "b", v}}), s.Close()))
	backup, err := os.ReadFile(path)
	must(t, err)
	s, err = tryOpen(path, "a")
	must(t, err)
	must(t, errors.Join(s.Apply([]Write{{Records, "a", v}}), s.Close(), os.WriteFile(path, backup, 0o600)))

	found, err := Inspect(path)
	must(t, err)
	s, err = found.Open("a")
	must(t, err)
	defer s.Close()
	if got := found.Records(); len(got) != 2 || got[0].Key != "a" || got[1].Key != "b" {
		t.Errorf("the records are %q", got)
	}
}

func TestWaitingCallersShareOneCommit(t *testing.T) {
	s := open(t, newPath(t))
	lastCommit := func() (id int) {
		must(t, s.db.View(func(tx *bbolt.Tx) error { id = tx.ID(); return nil }))
		return id
	}
	before := lastCommit()

	const callers = 50
	s.committing.Lock() // As if a commit were under way.
	var wg sync.WaitGroup
	for i := range callers {
		wg.Go(func() {
			if err := s.Apply([]Write{{Records, fmt.Sprint(i), []byte("v")}}); err != nil {
				t.Error(err)
			}
		})
	}
	for _, bad := range []Write{{Records, "", nil}, {0, "k", nil}, {Records, strings.Repeat("k", 1<<16), nil}} {
		if err := s.Apply([]Write{{Records, "beside a bad write", []byte("v")}, bad}); err == nil {
			t.Errorf("%.20v was accepted", bad)
		}
	}
	for waiting := 0; waiting < callers; time.Sleep(time.Millisecond) {
		s.mu.Lock()
		if s.next != nil {
			waiting = len(s.next.writes)
		}
		s.mu.Unlock()
	}
	s.committing.Unlock()
	wg.Wait()

	all, err := s.Load(Records)
	must(t, err)
	if commits := lastCommit() - before; commits != 1 || len(all) != callers {
		t.Errorf("%d commits wrote %d keys, want 1 and %d", commits, len(all), callers)
	}
}

func TestOnlyOneOpenerWins(t *testing.T) {
	path := newPath(t)
	stores, errs := make([]*Store, 4), make([]error, 4)
	var wg sync.WaitGroup
	for i := range stores {
		wg.Go(func() { stores[i], errs[i] = tryOpen(path) })
	}
	wg.Wait()
	winners := 0
	for i, err := range errs {
		if err == nil {
			winners++
			must(t, stores[i].Close())
		} else if !errors.Is(err, ErrLocked) {
			t.Error(err)
		}
	}
	if winners > 1 {
		t.Errorf("%d openers won", winners)
	}
	open(t, path)
	if _, err := tryOpen(path); !errors.Is(err, ErrLocked) || !strings.Contains(err.Error(), path) {
		t.Errorf("a second Open: %v", err)
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	path := newPath(t)
	s := open(t, path)
	must(t, s.db.Update(func(tx *bbolt.Tx) error { return putNumber(tx.Bucket(headerBucket), versionKey, formatVersion+1) }))
	must(t, s.Close())
	if _, err := tryOpen(path); !errors.Is(err, ErrNewerFormat) || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("got %v", err)
	}
}

// Damage to a page in use must be refused. Damage elsewhere must change nothing.
func TestDamageIsRefusedAndLeftAlone(t *testing.T) {
	path, rng := newPath(t), rand.New(rand.NewPCG(2, 2))
	s := open(t, path)
	m := scribble(t, s, rng, 10)
	// bbolt takes a bad meta page for a torn commit, and goes back to the one before.
	must(t, s.Apply([]Write{{Meta, "absent", nil}}))
	var used int
	must(t, s.db.View(func(tx *bbolt.Tx) error { used = int(tx.Size()); return nil }))
	must(t, s.Close())
	good, err := os.ReadFile(path)
	must(t, err)

	refused := 0
	try := func(what string, content []byte) {
		t.Helper()
		must(t, os.WriteFile(path, content, 0o600))
		s, err := tryOpen(path)
		if err == nil {
			defer s.Close()
			m.check(t, s)
			must(t, s.Apply([]Write{{Records, "more", []byte("v")}}))
			return
		}
		refused++
		if !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrNewerFormat) {
			t.Fatalf("%s: %v", what, err)
		}
		if after, _ := os.ReadFile(path); !bytes.Equal(after, content) {
			t.Fatalf("%s: the file was changed", what)
		}
	}

	page := os.Getpagesize()
	try("text", bytes.Repeat([]byte("not a database\n"), 5000))
	for size := 0; size < used; size += page / 2 {
		try(fmt.Sprint("cut to ", size), good[:size])
	}
	for start := 0; start < used; start += page {
		zeroed := bytes.Clone(good)
		clear(zeroed[start : start+page])
		try(fmt.Sprint("zeroes at ", start), zeroed)
		flip := func(at, bit int) {
			flipped := bytes.Clone(good)
			flipped[at] ^= 1 << bit
			try(fmt.Sprint("a flipped bit at ", at), flipped)
		}
		// The structure is at the start of a page, and the data after it.
		for _, within := range []int{16, 16, 16, 64, 64, 64, 256, page} {
			flip(start+rng.IntN(within), rng.IntN(8))
		}
		const pageID, elementCount = 0, 10 // Fields of a page's header.
		for bit := range 8 {
			flip(start+pageID, bit)
			flip(start+elementCount, bit)
		}
	}
	if refused < 100 {
		t.Errorf("only %d files were refused", refused)
	}
}
