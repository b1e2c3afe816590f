// Package secret keeps credentials on the world's side of the effect boundary.
// Actors, the journal and the logs get keyed hashes, which say whether a value
// has changed and nothing else.
package secret

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"hash"
	"slices"
	"strings"
	"sync"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/messages"
)

// minRedacted is the length below which a value is too likely to occur in
// ordinary text to be redacted from it.
const minRedacted = 6

const redacted = "[redacted]"

// Store seals, reveals and redacts the secrets of one node. It is safe for
// concurrent use.
type Store struct {
	macs sync.Pool // of keyed hashes, which cost more to make than to use

	mu     sync.RWMutex
	sealed map[messages.Secret]*sealedValue
}

type sealedValue struct {
	value string
	uses  int
}

// New returns a Store whose hashes are stable for as long as key is.
func New(key []byte) *Store {
	return &Store{macs: sync.Pool{New: func() any { return hmac.New(sha256.New, key) }}, sealed: map[messages.Secret]*sealedValue{}}
}

// Hash returns a keyed hash of the parts, 64 bits in hex.
func (s *Store) Hash(parts ...string) string {
	mac := s.macs.Get().(hash.Hash)
	defer s.macs.Put(mac)
	mac.Reset()
	for _, p := range parts {
		mac.Write(binary.BigEndian.AppendUint64(nil, uint64(len(p))))
		mac.Write([]byte(p))
	}
	return hex.EncodeToString(mac.Sum(nil)[:8])
}

// Handle returns the handle that Seal gives a value.
func (s *Store) Handle(value string) messages.Secret {
	return messages.Secret("${secret." + s.Hash("sealed", value) + "}")
}

// Seal holds a value, for Reveal and Redact, until each Seal has had its Release.
func (s *Store) Seal(value string) messages.Secret {
	handle := s.Handle(value)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sealed[handle] == nil {
		s.sealed[handle] = &sealedValue{value: value}
	}
	s.sealed[handle].uses++
	return handle
}

// Release undoes one Seal.
func (s *Store) Release(handle messages.Secret) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.sealed[handle]; h != nil {
		if h.uses--; h.uses == 0 {
			delete(s.sealed, handle)
		}
	}
}

// Lookup resolves the name inside a handle, so that one interpolation pass can
// reveal credentials along with other references.
func (s *Store) Lookup(name string) (string, bool) {
	if !strings.HasPrefix(name, "secret.") {
		return "", false
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	if h := s.sealed[messages.Secret("${"+name+"}")]; h != nil {
		return h.value, true
	}
	return "", false
}

// Reveal replaces the handles in text by their values.
func (s *Store) Reveal(text string) string { return interp.Lookup(s.Lookup).Text(text) }

// Redact removes every sealed value from text.
func (s *Store) Redact(text string) string {
	var found []string
	s.mu.RLock()
	for _, h := range s.sealed {
		if len(h.value) >= minRedacted && strings.Contains(text, h.value) {
			found = append(found, h.value)
		}
	}
	s.mu.RUnlock()
	// The longest goes first, so that a value inside another leaves no part behind.
	slices.SortFunc(found, func(a, b string) int { return len(b) - len(a) })
	for _, value := range found {
		text = strings.ReplaceAll(text, value, redacted)
	}
	return text
}
