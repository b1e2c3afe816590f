// Package specs stores the parts of a job spec that must stay out of the loop: its
// credentials, its dispatch payload and its source text.
//
// They are written in the same transaction as the spec, and deleted in the transaction
// that deletes the last spec that refers to them. So a spec is never on disk without
// them, a submission needs no extra sync, and a deletion cannot race a submission.
package specs

import (
	"bytes"
	"maps"
	"strings"
	"sync"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// credentialPrefix sets these keys apart from the tokens in the same bucket.
const credentialPrefix = "credential/"

// Store commits the loop's records, together with the sources and credentials of the specs among them.
type Store struct {
	store   *store.Store
	secrets *secret.Store

	mu          sync.Mutex
	stored      map[messages.SpecID][]messages.Secret // the specs on disk, and the credentials that each refers to
	credentials map[messages.Secret]*credential
	staged      map[messages.SpecID]*stagedSource
}

// credential stays sealed in the secret store for as long as it is in Store.credentials.
type credential struct {
	value  string
	specs  int // specs on disk that refer to it
	stages int // pending calls of Stage that hold it
}

type stagedSource struct {
	source []byte
	count  int
}

// Open seals the stored credentials again. Records must be all of the loop's records in db.
func Open(db *store.Store, secrets *secret.Store, records []effect.Record) (*Store, error) {
	s := &Store{
		store: db, secrets: secrets,
		stored:      map[messages.SpecID][]messages.Secret{},
		credentials: map[messages.Secret]*credential{},
		staged:      map[messages.SpecID]*stagedSource{},
	}
	held, err := db.Load(store.Secrets)
	if err != nil {
		return nil, err
	}
	for key, value := range held {
		if strings.HasPrefix(key, credentialPrefix) {
			s.credentials[secrets.Seal(string(value))] = &credential{value: string(value)}
		}
	}
	s.applyChange(s.changes(records))
	return s, nil
}

// Stage holds the source and credentials of a spec that a command may create, so that
// Commit can write them with the spec. Call done with the command's outcome.
func (s *Store) Stage(id messages.SpecID, source []byte, credentials map[messages.Secret]string) (done func(effect.Fault)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.staged[id] == nil {
		s.staged[id] = &stagedSource{source: source}
	}
	s.staged[id].count++
	for handle, value := range credentials {
		if s.credentials[handle] == nil {
			s.credentials[s.secrets.Seal(value)] = &credential{value: value}
		}
		s.credentials[handle].stages++
	}
	return func(fault effect.Fault) {
		if fault.Kind == effect.Failed {
			return // a later commit may still write the spec
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.staged[id].count--; s.staged[id].count == 0 {
			delete(s.staged, id)
		}
		for handle := range credentials {
			s.credentials[handle].stages--
			s.releaseIfUnused(handle)
		}
	}
}

// Source returns the source that was staged with a spec, or nil.
func (s *Store) Source(id messages.SpecID) ([]byte, error) {
	s.mu.Lock()
	staged := s.staged[id]
	s.mu.Unlock()
	source, err := s.store.Get(store.Sources, string(id))
	if source == nil && staged != nil {
		return staged.source, nil
	}
	return source, err
}

// Commit writes records. In the same transaction it writes the sources and credentials of
// new specs, and deletes those of removed specs. Calls must not overlap.
func (s *Store) Commit(records []effect.Record) error {
	s.mu.Lock()
	change := s.changes(records)
	s.mu.Unlock()

	if err := s.store.Apply(change.writes); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.applyChange(change)
	return nil
}

// change is what a commit writes, and its effect on the set of specs.
type change struct {
	writes  []store.Write
	added   map[messages.SpecID][]messages.Secret
	dropped []messages.SpecID
	refs    map[messages.Secret]int // the change in each credential's reference count
	values  map[messages.Secret]string
}

func (c *change) write(bucket store.Bucket, key string, value []byte) {
	c.writes = append(c.writes, store.Write{Bucket: bucket, Key: key, Value: value})
}

func (s *Store) changes(records []effect.Record) change {
	c := change{added: map[messages.SpecID][]messages.Secret{}, refs: map[messages.Secret]int{}, values: map[messages.Secret]string{}}
	prefix := loop.SpecKey("")
	for _, r := range records {
		c.write(store.Records, r.Key, r.Value)
		name, isSpec := strings.CutPrefix(r.Key, prefix)
		id := messages.SpecID(name)
		referenced, stored := s.stored[id]
		switch {
		case !isSpec:
		case r.Value == nil && stored:
			c.dropped = append(c.dropped, id)
			c.write(store.Sources, name, nil)
			for _, handle := range referenced {
				c.refs[handle]--
			}
		case r.Value != nil && !stored:
			c.added[id] = s.referenced(r.Value)
			if staged := s.staged[id]; staged != nil {
				c.write(store.Sources, name, staged.source)
			}
			for _, handle := range c.added[id] {
				c.refs[handle]++
				c.values[handle] = s.credentials[handle].value
			}
		}
	}
	for handle, delta := range c.refs {
		switch held := s.credentials[handle]; {
		case held.specs+delta == 0:
			c.write(store.Secrets, credentialPrefix+string(handle), nil)
		case held.specs == 0:
			c.write(store.Secrets, credentialPrefix+string(handle), []byte(held.value))
		}
	}
	return c
}

// referenced finds the known credential handles in an encoded spec. Searching the bytes
// covers every field, and also child jobs, which inherit their parent's handles.
func (s *Store) referenced(spec []byte) (handles []messages.Secret) {
	const opening, longest = "${secret.", 64
	for {
		start := bytes.Index(spec, []byte(opening))
		if start < 0 {
			return handles
		}
		length := bytes.IndexByte(spec[start:min(start+longest, len(spec))], '}') + 1
		if handle := messages.Secret(spec[start : start+length]); s.credentials[handle] != nil {
			handles = append(handles, handle)
		}
		spec = spec[start+len(opening):]
	}
}

func (s *Store) applyChange(c change) {
	maps.Copy(s.stored, c.added)
	for _, id := range c.dropped {
		delete(s.stored, id)
	}
	for handle, delta := range c.refs {
		if s.credentials[handle] == nil { // it was unstaged and released during the write
			s.credentials[s.secrets.Seal(c.values[handle])] = &credential{value: c.values[handle]}
		}
		s.credentials[handle].specs += delta
		s.releaseIfUnused(handle)
	}
}

func (s *Store) releaseIfUnused(handle messages.Secret) {
	if held := s.credentials[handle]; held.specs == 0 && held.stages == 0 {
		delete(s.credentials, handle)
		s.secrets.Release(handle)
	}
}
