// Package store keeps a node's durable state in one bbolt file.
package store

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"go.etcd.io/bbolt"
)

// Bucket is a key space.
type Bucket uint8

// The buckets. The zero Bucket is none of them.
const (
	Records Bucket = iota + 1 // What actors persist.
	Secrets                   // Tokens and credentials.
	Sources                   // Jobs as they were submitted.
	Meta                      // Unused, but part of the file format.
)

// bucketNames are part of the file format.
var bucketNames = [...]string{Records: "records", Secrets: "secrets", Sources: "sources", Meta: "meta"}

func (b Bucket) valid() bool { return b >= Records && b <= Meta }

func (b Bucket) String() string { return bucketNames[b] }

func (b Bucket) in(tx *bbolt.Tx) *bbolt.Bucket { return tx.Bucket([]byte(b.String())) }

// Write sets one key. A nil Value deletes it; an empty one does not.
type Write struct {
	Bucket Bucket
	Key    string
	Value  []byte
}

// Identity is made with the store and never changes.
type Identity struct {
	// NodeID is a UUID. A store that replaces a lost one keeps the old id.
	NodeID string
	// HashKey is a secret for keyed hashes that must survive a restart.
	HashKey [32]byte
}

// Store is an open file. Its methods are safe for concurrent use.
type Store struct {
	db        *bbolt.DB
	lock      *os.File // of its directory
	path      string
	identity  Identity
	mirrored  []string // keys of the records that are copied to the identity file
	recreated bool

	committing sync.Mutex // Held for the length of a commit.
	mu         sync.Mutex // Guards next.
	next       *batch     // What the next commit will write, if anything.
}

// batch is the writes of all the callers that share a commit.
type batch struct {
	writes []Write
	commit sync.Once // by its first caller, for which the others wait
	err    error
}

// Identity returns the node's id and hash key.
func (s *Store) Identity() Identity { return s.identity }

// Recreated reports whether Open made the store in place of one that was lost.
func (s *Store) Recreated() bool { return s.recreated }

// Load returns a copy of everything in a bucket.
func (s *Store) Load(b Bucket) (all map[string][]byte, err error) {
	err = s.read(b, func(bucket *bbolt.Bucket) error {
		all, err = copyAll(bucket)
		return err
	})
	return all, err
}

// LoadSecrets decodes the values in the Secrets bucket whose keys have a prefix, by the rest of their keys.
func LoadSecrets[T any](s *Store, prefix string, unmarshal func([]byte, any) error) (map[string]*T, error) {
	all, err := s.Load(Secrets)
	decoded := map[string]*T{}
	for key, value := range all {
		if rest, ok := strings.CutPrefix(key, prefix); ok {
			decoded[rest] = new(T)
			if err := unmarshal(value, decoded[rest]); err != nil {
				return nil, fmt.Errorf("the stored record %s is damaged: %w", key, err)
			}
		}
	}
	return decoded, err
}

func copyAll(bucket *bbolt.Bucket) (map[string][]byte, error) {
	all := map[string][]byte{}
	return all, bucket.ForEach(func(key, value []byte) error {
		all[string(key)] = bytes.Clone(value)
		return nil
	})
}

// Get returns a copy of one value, or nil if there is none.
func (s *Store) Get(b Bucket, key string) (value []byte, err error) {
	err = s.read(b, func(bucket *bbolt.Bucket) error {
		value = bytes.Clone(bucket.Get([]byte(key)))
		return nil
	})
	return value, err
}

func (s *Store) read(b Bucket, read func(*bbolt.Bucket) error) error {
	err := catchFaults(func() error {
		return s.db.View(func(tx *bbolt.Tx) error { return read(b.in(tx)) })
	})
	return wrapError("read", s.path, err)
}

// Apply makes all of the writes, in order, or none. They are on disk when it
// returns. Callers that arrive during a commit share the next one, so an idle
// store adds no delay and a busy one syncs once for many.
func (s *Store) Apply(writes []Write) error {
	if len(writes) == 0 {
		return nil
	}
	// Checked first, so that one caller's mistake cannot fail a shared commit.
	for _, w := range writes {
		if err := w.check(); err != nil {
			return wrapError("write", s.path, err)
		}
	}

	s.mu.Lock()
	if s.next == nil {
		s.next = new(batch)
	}
	b := s.next
	b.writes = append(b.writes, writes...)
	s.mu.Unlock()

	b.commit.Do(func() { s.commit(b) })
	return b.err
}

func (s *Store) commit(b *batch) {
	s.committing.Lock()
	defer s.committing.Unlock()
	s.mu.Lock()
	s.next = nil
	s.mu.Unlock()

	b.err = wrapError("write", s.path, catchFaults(func() error {
		return s.db.Update(func(tx *bbolt.Tx) error { return apply(tx, b.writes) })
	}))
	if b.err == nil && slices.ContainsFunc(b.writes, s.isMirrored) {
		_ = s.saveIdentityFile()
	}
}

func (w Write) check() error {
	switch {
	case !w.Bucket.valid():
		return fmt.Errorf("there is no bucket %d", w.Bucket)
	case w.Key == "":
		return errors.New("a key is empty")
	case len(w.Key) > bbolt.MaxKeySize:
		return fmt.Errorf("key %.40q… has %d bytes, and the limit is %d", w.Key, len(w.Key), bbolt.MaxKeySize)
	case len(w.Value) > bbolt.MaxValueSize:
		return fmt.Errorf("the value of %q has %d bytes, and the limit is %d", w.Key, len(w.Value), bbolt.MaxValueSize)
	}
	return nil
}

// Close waits for a commit in progress and releases the file. Later calls of
// the other methods fail.
func (s *Store) Close() error {
	defer unlock(s.lock)
	return wrapError("close", s.path, s.db.Close())
}
