// Package specs stores the parts of a job spec that must stay out of the loop: its
// credentials, its dispatch payload and its source text.
//
// They are written in the same transaction as the spec, and deleted in the transaction
// that deletes the last spec that refers to them. So a spec is never on disk without
// them, a submission needs no extra sync, and a deletion cannot race a submission.
package specs

import (
	"bytes"
	"iter"
	"maps"
	"strings"
	"sync"

	"github.com/troupe/troupe/internal/engine/codec"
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

	mu     sync.Mutex
	stored map[messages.SpecID][]messages.Secret // the specs on disk, and the credentials that each keeps sealed
	refs   map[messages.Secret]int               // how many specs on disk refer to each credential
	staged map[messages.SpecID]*stagedSource
}

type stagedSource struct {
	source []byte
	count  int
}

// Open seals the stored credentials again. Records must be all of the loop's records in db.
func Open(db *store.Store, secrets *secret.Store, records []effect.Record) (*Store, error) {
	s := &Store{
		store: db, secrets: secrets,
		stored: map[messages.SpecID][]messages.Secret{},
		refs:   map[messages.Secret]int{},
		staged: map[messages.SpecID]*stagedSource{},
	}
	held, err := db.Load(store.Secrets)
	if err != nil {
		return nil, err
	}
	for key, value := range held {
		if strings.HasPrefix(key, credentialPrefix) {
			defer secrets.Release(secrets.Seal(string(value))) // Its specs have sealed it by then.
		}
	}
	s.applyChange(s.changes(records))
	return s, nil
}

// Jobs decodes the specs among the loop's records.
func Jobs(records []effect.Record) iter.Seq[*messages.Job] {
	return func(yield func(*messages.Job) bool) {
		for _, r := range records {
			job := new(messages.Job)
			if strings.HasPrefix(r.Key, loop.SpecKey("")) && codec.Unmarshal(r.Value, job) == nil && !yield(job) {
				return
			}
		}
	}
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
	for _, value := range credentials {
		s.secrets.Seal(value)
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
			s.secrets.Release(handle)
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
		for _, handles := range change.added {
			s.release(handles)
		}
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
}

func (c *change) write(bucket store.Bucket, key string, value []byte) {
	c.writes = append(c.writes, store.Write{Bucket: bucket, Key: key, Value: value})
}

// changes seals the credentials of the new specs, which may be unstaged during the write.
func (s *Store) changes(records []effect.Record) change {
	c := change{added: map[messages.SpecID][]messages.Secret{}, refs: map[messages.Secret]int{}}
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
			c.added[id] = s.sealReferenced(r.Value)
			if staged := s.staged[id]; staged != nil {
				c.write(store.Sources, name, staged.source)
			}
			for _, handle := range c.added[id] {
				c.refs[handle]++
			}
		}
	}
	for handle, delta := range c.refs {
		switch {
		case s.refs[handle]+delta == 0:
			c.write(store.Secrets, credentialPrefix+string(handle), nil)
		case s.refs[handle] == 0:
			c.write(store.Secrets, credentialPrefix+string(handle), []byte(s.secrets.Reveal(string(handle))))
		}
	}
	return c
}

// sealReferenced seals once more each credential whose handle is in an encoded spec. Searching
// the bytes covers every field, and also child jobs, which inherit their parent's handles.
func (s *Store) sealReferenced(spec []byte) (handles []messages.Secret) {
	for part := range bytes.SplitSeq(spec, []byte("${")) {
		name, _, closed := bytes.Cut(part, []byte("}"))
		if value, known := s.secrets.Lookup(string(name)); closed && known {
			handles = append(handles, s.secrets.Seal(value))
		}
	}
	return handles
}

func (s *Store) release(handles []messages.Secret) {
	for _, handle := range handles {
		s.secrets.Release(handle)
	}
}

func (s *Store) applyChange(c change) {
	maps.Copy(s.stored, c.added)
	for _, id := range c.dropped {
		s.release(s.stored[id])
		delete(s.stored, id)
	}
	for handle, delta := range c.refs {
		if s.refs[handle] += delta; s.refs[handle] == 0 {
			delete(s.refs, handle)
		}
	}
}
