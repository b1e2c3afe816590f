package login

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/sys/allocdir"
)

// grant is a link or a session. Its fields are a stored format.
type grant struct {
	Hash   []byte
	Who    string // the id of an access.Caller
	Issued time.Time
}

// grants is a bounded set of secrets that expire. It holds only their hashes.
type grants struct {
	key  string // of the hashes
	life time.Duration
	max  int
	file string // empty if they are not saved

	loading sync.Once
	saving  sync.Mutex // apart from mu, so that a slow disk holds up no page
	mu      sync.Mutex
	list    []grant // oldest first
}

func (g *grants) hash(secret, scope string) []byte {
	mac := hmac.New(sha256.New, []byte(g.key))
	mac.Write([]byte(scope + "\x00" + secret))
	return mac.Sum(nil)
}

// lock leaves only current grants in the list.
func (g *grants) lock() {
	g.mu.Lock()
	g.loading.Do(func() {
		if text, err := os.ReadFile(g.file); err != nil || json.Unmarshal(text, &g.list) != nil {
			g.list = nil // That costs only another login.
		}
	})
	// Abs bounds the life of one that was issued before the clock was set back.
	g.list = slices.DeleteFunc(g.list, func(old grant) bool { return time.Since(old.Issued).Abs() >= g.life })
}

// issue returns a new secret. If there is no room, the oldest of whoever has most ends, so no token can log the others out.
func (g *grants) issue(who, scope string) string {
	g.lock()
	defer g.mu.Unlock()
	secret := rand.Text()
	// Round drops the monotonic clock, which stands still while the machine sleeps.
	g.list = append(g.list, grant{Hash: g.hash(secret, scope), Who: who, Issued: time.Now().Round(0)})
	if len(g.list) > g.max {
		counts, most := map[string]int{}, 0
		for _, other := range g.list {
			counts[other.Who]++
			most = max(most, counts[other.Who])
		}
		i := slices.IndexFunc(g.list, func(other grant) bool { return counts[other.Who] == most })
		g.list = slices.Delete(g.list, i, i+1)
	}
	return secret
}

// find returns whom a secret was issued to, or nothing if it is not current.
func (g *grants) find(secret, scope string) string { return g.look(secret, scope, false) }

// take is find that also ends the grant.
func (g *grants) take(secret, scope string) string { return g.look(secret, scope, true) }

func (g *grants) look(secret, scope string, end bool) string {
	hash := g.hash(secret, scope)
	g.lock()
	defer g.mu.Unlock()
	i := slices.IndexFunc(g.list, func(other grant) bool { return hmac.Equal(other.Hash, hash) })
	if i < 0 {
		return ""
	}
	who := g.list[i].Who
	if end {
		g.list = slices.Delete(g.list, i, i+1)
	}
	return who
}

func (g *grants) save() error {
	g.saving.Lock()
	defer g.saving.Unlock()
	g.lock()
	text, err := json.Marshal(g.list)
	g.mu.Unlock()
	if err != nil {
		return err
	}
	return allocdir.WritePrivate(g.file, text)
}

// unsave removes the file, which works on a full disk too.
func (g *grants) unsave() error {
	if err := os.Remove(g.file); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
