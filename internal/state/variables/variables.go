// Package variables implements Nomad's variables, the rules for which tasks may read
// them, and the built-in service catalog. Together they let jobs run without Consul.
package variables

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/state/store"
)

// The limits are Nomad's.
const (
	MaxSize = 64 << 10 // of a variable's names and values together
	maxPath = 128
)

// AllNamespaces lists every namespace.
const AllNamespaces = "*"

const (
	keyPrefix = "variable/"
	indexKey  = "variable-index"
)

// ErrInvalid is wrapped by the error for a variable that fails validation.
var ErrInvalid = errors.New("invalid variable")

// ErrConflict is wrapped by the error for a check-and-set that fails.
var ErrConflict = errors.New("not the one given; read it again")

// Variable is a set of items at a path. It encodes to JSON as Nomad's does.
type Variable struct {
	Namespace   string
	Path        string
	CreateIndex uint64
	ModifyIndex uint64
	CreateTime  int64 // Unix nanoseconds
	ModifyTime  int64
	Items       map[string]string `json:",omitempty"`
}

// Store holds a node's variables. An empty namespace means "default". It is safe
// for concurrent use.
type Store struct {
	Changes
	save func([]store.Write) error
	now  func() time.Time

	writing sync.Mutex // Held across a commit, so that readers never wait for the disk.
	mu      sync.RWMutex
	all     map[string]Variable
}

// Open loads the variables from disk.
func Open(disk *store.Store) (*Store, error) {
	saved, err := disk.Load(store.Secrets)
	if err != nil {
		return nil, err
	}
	s := &Store{save: disk.Apply, now: time.Now, all: map[string]Variable{}}
	for key, value := range saved {
		if key == indexKey {
			err = codec.Unmarshal(value, &s.count)
		} else if strings.HasPrefix(key, keyPrefix) {
			var v Variable
			err = codec.Unmarshal(value, &v)
			s.all[key] = v
		}
		if err != nil {
			return nil, fmt.Errorf("the stored %s is damaged: %w", key, err)
		}
	}
	return s, nil
}

// InMemory returns a Store with no disk, for a simulated node.
func InMemory(now func() time.Time) *Store {
	return &Store{save: func([]store.Write) error { return nil }, now: now, all: map[string]Variable{}}
}

func keyOf(namespace, path string) string {
	return keyPrefix + cmp.Or(namespace, "default") + ":" + path
}

// Get returns a copy of one variable.
func (s *Store) Get(namespace, path string) (Variable, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	v, ok := s.all[keyOf(namespace, path)]
	v.Items = maps.Clone(v.Items)
	return v, ok
}

// List returns, in order and without their items, the variables whose path starts with prefix.
func (s *Store) List(namespace, prefix string) []Variable {
	s.mu.RLock()
	defer s.mu.RUnlock()
	list := []Variable{}
	for _, v := range s.all {
		if (namespace == AllNamespaces || v.Namespace == cmp.Or(namespace, "default")) && strings.HasPrefix(v.Path, prefix) {
			v.Items = nil
			list = append(list, v)
		}
	}
	slices.SortFunc(list, func(a, b Variable) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Path, b.Path))
	})
	return list
}

// Put sets a variable's items, durably. With cas it does so only if that is the
// variable's modify index, which is 0 for one that does not exist; else it returns the current
// variable and ErrConflict. Equal items change nothing.
func (s *Store) Put(namespace, path string, items map[string]string, cas *uint64) (Variable, error) {
	namespace = cmp.Or(namespace, "default")
	if err := check(namespace, path, items); err != nil {
		return Variable{}, fmt.Errorf("%w %.140q: %w", ErrInvalid, path, err)
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	v, err := s.current(namespace, path, cas)
	if err != nil || maps.Equal(v.Items, items) {
		return v, err
	}
	v.Items, v.ModifyIndex, v.ModifyTime = items, s.Index()+1, s.now().UnixNano()
	v.CreateIndex, v.CreateTime = cmp.Or(v.CreateIndex, v.ModifyIndex), cmp.Or(v.CreateTime, v.ModifyTime)
	return v, s.commit(v)
}

// Delete removes a variable, with cas as in Put. One that does not exist is no error.
func (s *Store) Delete(namespace, path string, cas *uint64) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if _, ok := s.Get(namespace, path); !ok {
		return nil
	}
	v, err := s.current(namespace, path, cas)
	if err != nil {
		return err
	}
	v.Items = nil
	return s.commit(v)
}

func (s *Store) current(namespace, path string, cas *uint64) (Variable, error) {
	v, _ := s.Get(namespace, path)
	v.Namespace, v.Path = cmp.Or(namespace, "default"), path
	if cas != nil && *cas != v.ModifyIndex {
		return v, fmt.Errorf("variable %q has modify index %d, which is %w", path, v.ModifyIndex, ErrConflict)
	}
	return v, nil
}

// commit stores a variable, or deletes it if it has no items.
func (s *Store) commit(v Variable) error {
	write := store.Write{Bucket: store.Secrets, Key: keyOf(v.Namespace, v.Path)}
	if v.Items != nil {
		write.Value = codec.Marshal(v)
	}
	// The index after this change is one more than the count of changes.
	if err := s.save([]store.Write{write, {Bucket: store.Secrets, Key: indexKey, Value: codec.Marshal(s.Index())}}); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if v.Items = maps.Clone(v.Items); v.Items == nil {
		delete(s.all, write.Key)
	} else {
		s.all[write.Key] = v
	}
	s.advance()
	return nil
}

func check(namespace, path string, items map[string]string) error {
	size := 0
	for name, value := range items {
		size += len(name) + len(value)
	}
	_, unnamed := items[""]
	parts := strings.Split(path, "/")
	switch {
	case !validName(namespace, "-_"):
		return fmt.Errorf("namespace %.140q must be 1 to %d letters, digits, - and _", namespace, maxPath)
	case !validName(path, "-_~/") || slices.Contains(parts, ""):
		return fmt.Errorf("a path is 1 to %d letters, digits, -, _ and ~, with single slashes between its parts", maxPath)
	case parts[0] == "nomad" && (len(parts) == 1 || parts[1] != "jobs" && parts[1] != "job-templates"):
		return errors.New("only nomad/jobs and nomad/job-templates may be used below nomad/")
	case len(items) == 0:
		return errors.New("it needs at least one item")
	case unnamed:
		return errors.New("an item has no name")
	case size > MaxSize:
		return fmt.Errorf("its items have %d bytes, and the limit is %d KiB", size, MaxSize>>10)
	}
	return nil
}

func validName(text, punctuation string) bool {
	return text != "" && len(text) <= maxPath && !strings.ContainsFunc(text, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune(punctuation, r)
	})
}
