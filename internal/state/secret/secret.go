// Package secret keeps credentials on the world's side of the effect boundary.
// Actors, the journal and the logs get keyed hashes, which say whether a value
// has changed and nothing else.
package secret

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strings"
	"sync"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/messages"
)

// minRedacted is the length below which a value is too likely to occur in
// ordinary text to be struck from it.
const minRedacted = 6

const redacted = "[redacted]"

// Keeper seals, reveals and redacts the secrets of one node. It is safe for
// concurrent use.
type Keeper struct {
	key []byte

	mu     sync.RWMutex
	sealed map[messages.Secret]*held
}

type held struct {
	value string
	uses  int
}

// New returns a Keeper whose hashes are stable for as long as key is.
func New(key []byte) *Keeper {
	return &Keeper{key: key, sealed: map[messages.Secret]*held{}}
}

// Hash returns a keyed hash of the parts, 64 bits in hex.
func (k *Keeper) Hash(parts ...string) string {
	mac := hmac.New(sha256.New, k.key)
	for _, p := range parts {
		mac.Write(binary.BigEndian.AppendUint64(nil, uint64(len(p))))
		mac.Write([]byte(p))
	}
	return hex.EncodeToString(mac.Sum(nil)[:8])
}

// Seal holds a value, for Reveal and Redact, until each Seal has had its Release.
func (k *Keeper) Seal(value string) messages.Secret {
	handle := messages.Secret("${secret." + k.Hash("sealed", value) + "}")
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.sealed[handle] == nil {
		k.sealed[handle] = &held{value: value}
	}
	k.sealed[handle].uses++
	return handle
}

// Release undoes one Seal.
func (k *Keeper) Release(handle messages.Secret) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if h := k.sealed[handle]; h != nil {
		if h.uses--; h.uses == 0 {
			delete(k.sealed, handle)
		}
	}
}

// Lookup resolves the name inside a handle, so that one interpolation pass can
// reveal credentials along with other references.
func (k *Keeper) Lookup(name string) (string, bool) {
	if !strings.HasPrefix(name, "secret.") {
		return "", false
	}
	k.mu.RLock()
	defer k.mu.RUnlock()
	if h := k.sealed[messages.Secret("${"+name+"}")]; h != nil {
		return h.value, true
	}
	return "", false
}

// Reveal replaces the handles in text by their values.
func (k *Keeper) Reveal(text string) string { return interp.Lookup(k.Lookup).Text(text) }

// Redact strikes every sealed value from text.
func (k *Keeper) Redact(text string) string {
	var found []string
	k.mu.RLock()
	for _, h := range k.sealed {
		if len(h.value) >= minRedacted && strings.Contains(text, h.value) {
			found = append(found, h.value)
		}
	}
	k.mu.RUnlock()
	// The longest goes first, so that a value inside another leaves no remnant.
	slices.SortFunc(found, func(a, b string) int { return len(b) - len(a) })
	for _, value := range found {
		text = strings.ReplaceAll(text, value, redacted)
	}
	return text
}
