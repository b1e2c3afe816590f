package identity

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/google/uuid"
	"github.com/rs/zerolog"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/internal/world/tokens"
)

const (
	keyringRecord = "keyring" // in the store's secrets
	keyBits       = 2048
	maxKeys       = 100
	// keyGrace keeps a replaced key for a token that is not stored yet, and for a verifier whose clock is behind.
	keyGrace = time.Minute
)

// The kinds of a keyring's refusals.
var (
	ErrNoKey    = errors.New("there is no such key")
	ErrKeyInUse = errors.New("the key is in use")
)

// KeyState says what a published key is used for.
type KeyState string

// The states, in the order in which a key has them.
const (
	KeyPrepublished KeyState = "prepublished"
	KeyActive       KeyState = "active"
	KeyInactive     KeyState = "inactive"
)

// Key describes a published key.
type Key struct {
	ID                    string
	State                 KeyState
	CreateTime, SignsFrom time.Time
}

// storedKey is part of the store's format. Times are Unix nanoseconds.
type storedKey struct {
	ID string
	// Both are PKCS #1. Private is erased once the key has been replaced.
	Public, Private        []byte
	Created, From, Retired int64
	// LongestTTL bounds how long the tokens that expire can outlast the key's use, so that signing seldom needs a write.
	LongestTTL time.Duration
}

// Keyring holds the keys with which a node signs identities. It has no goroutine: what is due follows from
// the time of each call. It reads the store on first use, and is safe for concurrent use.
type Keyring struct {
	Store *store.Store
	// Tokens has those that tasks hold.
	Tokens *tokens.Store
	// RotateAfter is how long one key signs.
	RotateAfter time.Duration
	Now         func() time.Time
	Log         zerolog.Logger

	mu       sync.Mutex
	loaded   bool
	keys     []storedKey // by From
	parsed   *rsa.PrivateKey
	parsedID string
}

// ring is the keys that are published at one time.
type ring struct {
	keys   []storedKey
	active int // the index of the one that signs, if there is any
	now    time.Time
}

func (r ring) index(id string) int {
	return slices.IndexFunc(r.keys, func(k storedKey) bool { return k.ID == id })
}

func (r ring) describe(i int) Key {
	key := Key{r.keys[i].ID, KeyActive, time.Unix(0, r.keys[i].Created), time.Unix(0, r.keys[i].From)}
	if i < r.active {
		key.State = KeyInactive
	} else if i > r.active {
		key.State = KeyPrepublished
	}
	return key
}

// withRing calls use under the lock, with a copy of the published keys.
func withRing[T any](k *Keyring, use func(ring) (T, error)) (result T, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.loaded {
		record, err := k.Store.Get(store.Secrets, keyringRecord)
		if err == nil && record != nil {
			err = codec.Unmarshal(record, &k.keys)
		}
		if err != nil {
			return result, fmt.Errorf("cannot read the signing keys: %w", err)
		}
		k.loaded = true
	}
	r := k.current(k.keys)
	if len(r.keys) < len(k.keys) || r.active > 0 && k.keys[r.active-1].Private != nil {
		k.keys = slices.Clone(r.keys)
		_ = k.save(r.keys) // The next agent would come to the same keys.
	}
	return use(r)
}

// current retires the keys whose successor has begun, and leaves out those that no token needs any more.
func (k *Keyring) current(keys []storedKey) ring {
	r := ring{now: k.Now()}
	for i, key := range keys {
		if key.Private != nil && i+1 < len(keys) && keys[i+1].From <= r.now.UnixNano() {
			key.Private, key.Retired = nil, keys[i+1].From
		}
		if key.Private == nil {
			if r.now.After(time.Unix(0, key.Retired).Add(key.LongestTTL+keyGrace)) && !k.held(key.ID) {
				continue
			}
			r.active++
		}
		r.keys = append(r.keys, key)
	}
	return r
}

func (k *Keyring) held(id string) bool {
	return len(k.Tokens.Identities.Find(func(t tokens.Identity) bool { return keyID(t.Token) == id })) > 0
}

// keyID returns the key that a token claims to be signed with, or "".
func keyID(token string) string {
	encoded, _, _ := strings.Cut(token, ".")
	text, _ := base64.RawURLEncoding.DecodeString(encoded)
	var header struct{ Kid string }
	_ = json.Unmarshal(text, &header)
	return header.Kid
}

func (k *Keyring) save(keys []storedKey) error {
	err := k.Store.Apply([]store.Write{{Bucket: store.Secrets, Key: keyringRecord, Value: codec.Marshal(keys)}})
	if err == nil {
		k.keys = slices.Clone(keys)
	}
	return err
}

// add stores a new key in place of any that is only prepublished. It signs from a time, and at the earliest now.
func (k *Keyring) add(r ring, from time.Time) (ring, error) {
	kept := r.keys[:min(r.active+1, len(r.keys))]
	if len(kept) >= maxKeys {
		return r, fmt.Errorf("%w: tokens still need each of the %d published keys; wait, or remove one by force", ErrKeyInUse, len(kept))
	}
	private, err := rsa.GenerateKey(rand.Reader, keyBits)
	if err != nil {
		return r, err
	}
	now := k.Now().UnixNano()
	key := storedKey{
		ID: uuid.NewString(), Created: now, From: now,
		Public: x509.MarshalPKCS1PublicKey(&private.PublicKey), Private: x509.MarshalPKCS1PrivateKey(private),
	}
	if len(kept) > 0 && from.After(r.now) {
		key.From = from.UnixNano()
	}
	next := k.current(append(slices.Clone(kept), key))
	if err := k.save(next.keys); err != nil {
		return r, fmt.Errorf("cannot store a new signing key: %w", err)
	}
	k.Log.Info().Str("key", key.ID).Time("from", time.Unix(0, key.From)).Msg("made a key to sign workload identities")
	return next, nil
}

// prepare makes the first key. Halfway through a key's use it publishes the next, for verifiers that cache the keys.
func (k *Keyring) prepare(r ring) (ring, error) {
	if len(r.keys) == 0 {
		return k.add(r, r.now)
	}
	since := time.Unix(0, r.keys[r.active].From)
	if r.active < len(r.keys)-1 || r.now.Sub(since) < k.RotateAfter/2 {
		return r, nil
	}
	r, err := k.add(r, since.Add(k.RotateAfter))
	if err != nil {
		k.Log.Warn().Err(err).Msg("cannot rotate the signing key, so the old one goes on signing")
	}
	return r, nil
}

// signingKey returns the key for a token that lasts for ttl, once the store has all that is needed to verify that.
func (k *Keyring) signingKey(ttl time.Duration) (jose.JSONWebKey, error) {
	return withRing(k, func(r ring) (_ jose.JSONWebKey, err error) {
		if r, err = k.prepare(r); err != nil {
			return jose.JSONWebKey{}, err
		}
		key := &r.keys[r.active]
		if ttl > key.LongestTTL {
			key.LongestTTL = ttl
			err = k.save(r.keys)
		}
		if err == nil && k.parsedID != key.ID {
			k.parsedID = ""
			if k.parsed, err = x509.ParsePKCS1PrivateKey(key.Private); err == nil {
				k.parsedID = key.ID
			}
		}
		return jose.JSONWebKey{Key: k.parsed, KeyID: key.ID}, err
	})
}

// publicKey returns a published key, or ErrNoKey.
func (k *Keyring) publicKey(id string) (*rsa.PublicKey, error) {
	return withRing(k, func(r ring) (*rsa.PublicKey, error) {
		if i := r.index(id); i >= 0 {
			return x509.ParsePKCS1PublicKey(r.keys[i].Public)
		}
		return nil, ErrNoKey
	})
}

// JWKS returns the published keys as a JSON Web Key Set. It makes the first key, so that no verifier caches an empty set.
func (k *Keyring) JWKS() ([]byte, error) {
	return withRing(k, func(r ring) (_ []byte, err error) {
		if len(r.keys) == 0 {
			if r, err = k.add(r, r.now); err != nil {
				return nil, err
			}
		}
		var set jose.JSONWebKeySet
		for _, key := range r.keys {
			public, err := x509.ParsePKCS1PublicKey(key.Public)
			if err != nil {
				return nil, err
			}
			set.Keys = append(set.Keys, jose.JSONWebKey{Key: public, KeyID: key.ID, Algorithm: string(algorithm), Use: "sig"})
		}
		return json.Marshal(set)
	})
}

// List describes the published keys, oldest first.
func (k *Keyring) List() ([]Key, error) {
	return withRing(k, func(r ring) (keys []Key, _ error) {
		for i := range r.keys {
			keys = append(keys, r.describe(i))
		}
		return keys, nil
	})
}

// Rotate publishes a new key now. It signs from a time, or at once if that has passed or there is no other.
func (k *Keyring) Rotate(from time.Time) (Key, error) {
	return withRing(k, func(r ring) (Key, error) {
		r, err := k.add(r, from)
		if err != nil {
			return Key{}, err
		}
		return r.describe(len(r.keys) - 1), nil
	})
}

// Remove stops publishing a key. One that has signed needs force, and the active one cannot go.
func (k *Keyring) Remove(id string, force bool) error {
	_, err := withRing(k, func(r ring) (none struct{}, _ error) {
		switch i := r.index(id); {
		case i < 0:
			return none, fmt.Errorf("%w: %.40q", ErrNoKey, id)
		case i == r.active:
			return none, fmt.Errorf("%w: it is the one that signs; rotate first", ErrKeyInUse)
		case i < r.active && !force:
			return none, fmt.Errorf("%w: tokens that it has signed may still be valid; it goes by itself after them, or now by force", ErrKeyInUse)
		default:
			return none, k.save(slices.Delete(r.keys, i, i+1))
		}
	})
	return err
}
