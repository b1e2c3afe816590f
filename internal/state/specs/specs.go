// Package specs stores what belongs to a job spec but must stay out of the loop:
// its credentials, its dispatch payload and its source.
//
// They are written in the very transaction that writes the spec, and deleted in the
// one that deletes the last spec that mentions them. So the disk never has a spec
// without them, a submission costs no sync of its own, and no drop can race a submit.
package specs

import (
	"bytes"
	"maps"
	"slices"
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

// Store is the way by which the loop's records reach the store.
type Store struct {
	store   *store.Store
	secrets *secret.Store

	mu          sync.Mutex
	stored      map[messages.SpecID][]messages.Secret // the specs on disk, and what they mention
	credentials map[messages.Secret]*credential
	offered     map[messages.SpecID]*offer
}

// credential is sealed for as long as it has an entry.
type credential struct {
	value  string
	specs  int // on disk that mention it
	offers int
}

type offer struct {
	source []byte
	count  int
}

// Open seals the stored credentials again, and returns the loop's records, sorted by key.
func Open(db *store.Store, secrets *secret.Store) (*Store, []effect.Record, error) {
	s := &Store{
		store: db, secrets: secrets,
		stored:      map[messages.SpecID][]messages.Secret{},
		credentials: map[messages.Secret]*credential{},
		offered:     map[messages.SpecID]*offer{},
	}
	held, err := db.Load(store.Secrets)
	if err != nil {
		return nil, nil, err
	}
	for key, value := range held {
		if strings.HasPrefix(key, credentialPrefix) {
			s.credentials[secrets.Seal(string(value))] = &credential{value: string(value)}
		}
	}
	values, err := db.Load(store.Records)
	if err != nil {
		return nil, nil, err
	}
	var records []effect.Record
	for _, key := range slices.Sorted(maps.Keys(values)) {
		records = append(records, effect.Record{Key: key, Value: values[key]})
	}
	s.settle(s.changes(records))
	return s, records, nil
}

// Stage holds a source and credentials ready for the specs that a command may
// create, until settled gets the command's outcome.
func (s *Store) Stage(id messages.SpecID, source []byte, credentials map[messages.Secret]string) (settled func(effect.Fault)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.offered[id] == nil {
		s.offered[id] = &offer{source: source}
	}
	s.offered[id].count++
	for handle, value := range credentials {
		if s.credentials[handle] == nil {
			s.credentials[s.secrets.Seal(value)] = &credential{value: value}
		}
		s.credentials[handle].offers++
	}
	return func(fault effect.Fault) {
		if fault.Kind == effect.Failed {
			return // a later commit may yet write the spec
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.offered[id].count--; s.offered[id].count == 0 {
			delete(s.offered, id)
		}
		for handle := range credentials {
			s.credentials[handle].offers--
			s.tidy(handle)
		}
	}
}

// Source returns what was offered with a spec, or nil.
func (s *Store) Source(id messages.SpecID) ([]byte, error) {
	s.mu.Lock()
	offered := s.offered[id]
	s.mu.Unlock()
	source, err := s.store.Get(store.Sources, string(id))
	if source == nil && offered != nil {
		return offered.source, nil
	}
	return source, err
}

// Commit writes records with all that their specs bring and take. Calls must not overlap.
func (s *Store) Commit(records []effect.Record) error {
	writes := make([]store.Write, len(records))
	for i, r := range records {
		writes[i] = store.Write{Bucket: store.Records, Key: r.Key, Value: r.Value}
	}
	s.mu.Lock()
	change := s.changes(records)
	writes = append(writes, s.writes(change)...)
	s.mu.Unlock()

	if err := s.store.Apply(writes); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settle(change)
	return nil
}

// change is what some records do to the set of specs.
type change struct {
	added    map[messages.SpecID][]messages.Secret
	dropped  []messages.SpecID
	mentions map[messages.Secret]int // more or fewer
	values   map[messages.Secret]string
}

func (s *Store) changes(records []effect.Record) change {
	c := change{added: map[messages.SpecID][]messages.Secret{}, mentions: map[messages.Secret]int{}, values: map[messages.Secret]string{}}
	prefix := loop.SpecKey("")
	for _, r := range records {
		name, isSpec := strings.CutPrefix(r.Key, prefix)
		id := messages.SpecID(name)
		mentioned, stored := s.stored[id]
		switch {
		case !isSpec:
		case r.Value == nil && stored:
			c.dropped = append(c.dropped, id)
			for _, handle := range mentioned {
				c.mentions[handle]--
			}
		case r.Value != nil && !stored:
			c.added[id] = s.mentioned(r.Value)
			for _, handle := range c.added[id] {
				c.mentions[handle]++
				c.values[handle] = s.credentials[handle].value
			}
		}
	}
	return c
}

// mentioned finds the known handles in an encoded spec. Searching the bytes covers
// every field, and the children that inherit their parent's.
func (s *Store) mentioned(spec []byte) (handles []messages.Secret) {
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

func (s *Store) writes(c change) (writes []store.Write) {
	for id := range c.added {
		if offered := s.offered[id]; offered != nil {
			writes = append(writes, store.Write{Bucket: store.Sources, Key: string(id), Value: offered.source})
		}
	}
	for _, id := range c.dropped {
		writes = append(writes, store.Write{Bucket: store.Sources, Key: string(id)})
	}
	for handle, more := range c.mentions {
		write := store.Write{Bucket: store.Secrets, Key: credentialPrefix + string(handle)}
		switch held := s.credentials[handle]; {
		case held.specs+more == 0:
			writes = append(writes, write)
		case held.specs == 0:
			write.Value = []byte(held.value)
			writes = append(writes, write)
		}
	}
	return writes
}

func (s *Store) settle(c change) {
	maps.Copy(s.stored, c.added)
	for _, id := range c.dropped {
		delete(s.stored, id)
	}
	for handle, more := range c.mentions {
		if s.credentials[handle] == nil { // its only offer was withdrawn during the write
			s.credentials[s.secrets.Seal(c.values[handle])] = &credential{value: c.values[handle]}
		}
		s.credentials[handle].specs += more
		s.tidy(handle)
	}
}

func (s *Store) tidy(handle messages.Secret) {
	if held := s.credentials[handle]; held.specs == 0 && held.offers == 0 {
		delete(s.credentials, handle)
		s.secrets.Release(handle)
	}
}
