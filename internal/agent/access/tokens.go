package access

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/sys/taskio"
	"github.com/troupe/troupe/messages"
)

const (
	// The ids of the two callers that no list has. Sessions are stored under them.
	ownerID, firstID = "socket", "token"
	// firstName is the name of the token that the agent makes by itself.
	firstName = "admin"

	// secretPrefix lets a scanner find a token that has leaked.
	secretPrefix = "troupe_"
	maxTokens    = 1024
	// endGrace is how long a response may still be written once its token has ended.
	endGrace = time.Second
)

// Token is all that is known of a token, apart from its secret. Its fields are a stored format.
type Token struct {
	Caller
	CreatedAt messages.Time
	CreatedBy string        `json:",omitempty"`
	ExpiresAt messages.Time `json:",omitempty"`
}

// Expired reports whether the token's time has passed.
func (t Token) Expired() bool { return t.ExpiresAt != 0 && !time.Now().Before(t.ExpiresAt.Std()) }

type entry struct {
	Token
	// Hash needs no salt and no stretching, since a secret has 128 random bits.
	Hash []byte

	revoked  bool // and may still be in the file
	requests map[*http.Request]context.CancelCauseFunc
}

// Tokens are those of one agent. They are safe for concurrent use.
type Tokens struct {
	file, first string

	changing sync.Mutex // apart from mu, so that a slow disk holds up no request
	mu       sync.Mutex
	list     []*entry // oldest first
}

// OpenTokens reads the tokens in a file, which need not exist. first is the
// secret of the agent's own token, which has the role admin, or empty if it has none.
func OpenTokens(file, first string) (*Tokens, error) {
	t := &Tokens{file: file, first: first}
	info, err := os.Stat(file)
	if errors.Is(err, fs.ErrNotExist) {
		return t, nil
	} else if err == nil && info.Mode().Perm()&0o022 != 0 {
		return nil, fmt.Errorf("%s has mode %04o, so others may have added tokens; check them and give it mode 0600, or remove it", file, info.Mode().Perm())
	}
	text, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(text, &t.list)
	}
	for _, e := range t.list {
		if e == nil || e.ID == "" || len(e.Hash) != sha256.Size {
			err = cmp.Or(err, errors.New("a token lacks its id or its hash"))
		} else {
			err = cmp.Or(err, e.validate())
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the API's tokens in %s: %w; restore the file, or remove it and create them anew", file, err)
	}
	return t, nil
}

// Key is a secret that changes with the agent's own token.
func (t *Tokens) Key() string { return t.first }

func (c Caller) validate() error {
	switch {
	case !isName(c.Name, 64):
		return fmt.Errorf("a token's name has 1 to 64 letters, digits and signs of -_.@, and %.80q does not", c.Name)
	case c.Name == firstName || c.Name == ownerID || c.Name == firstID:
		return fmt.Errorf("the name %q stands for the agent's own token or socket; choose another", c.Name)
	case !slices.Contains(Roles(), c.Role):
		return fmt.Errorf("the role is %.40q, but must be %s", c.Role, atLeast(RoleMetrics))
	case c.Namespace != "" && !isName(c.Namespace, 128):
		return fmt.Errorf("%.140q is not the name of a namespace; for all of them, give none", c.Namespace)
	case c.Namespace != "" && c.Role == RoleAdmin:
		return errors.New("the role admin cannot be limited to a namespace; use deploy")
	case c.RawExec && c.Role != RoleDeploy:
		return errors.New("only the role deploy takes the grant of raw_exec: admin has it, and the others run nothing")
	}
	return nil
}

func isName(name string, most int) bool {
	return name != "" && len(name) <= most && name[0] != '.' && !slices.ContainsFunc([]byte(name), func(b byte) bool {
		return (b < 'a' || b > 'z') && (b < 'A' || b > 'Z') && (b < '0' || b > '9') && b != '-' && b != '_' && b != '.' && b != '@'
	})
}

func hash(secret string) []byte {
	sum := sha256.Sum256([]byte(secret))
	return sum[:]
}

// Create makes a token for the caller of ctx, and returns its secret once the hash is on disk. With a life of 0,
// it does not expire. It replaces one of that name which has ended. Errors have a status; see [taskio.Status].
func (t *Tokens) Create(ctx context.Context, caller Caller, life time.Duration) (_ Token, secret string, err error) {
	const longest = 100 * 365 * 24 * time.Hour
	if err := caller.validate(); err != nil {
		return Token{}, "", taskio.Errorf(http.StatusBadRequest, "%v", err)
	} else if life < 0 || life > longest {
		return Token{}, "", taskio.Errorf(http.StatusBadRequest, "a token's life is at most 100 years and not negative, and this one's is %s", life)
	}
	t.changing.Lock()
	defer t.changing.Unlock()
	if err := context.Cause(ctx); err != nil { // A token that has been revoked meanwhile leaves no heir.
		return Token{}, "", err
	}
	list := t.without(func(e *entry) bool { return e.Name == caller.Name && e.Expired() })
	if slices.ContainsFunc(list, func(e *entry) bool { return e.Name == caller.Name }) {
		return Token{}, "", taskio.Errorf(http.StatusConflict, "there is a token %q already; revoke it, or choose another name", caller.Name)
	} else if len(list) >= maxTokens {
		return Token{}, "", taskio.Errorf(http.StatusConflict, "the agent has its limit of %d tokens; revoke some", maxTokens)
	}
	caller.ID, secret = rand.Text(), secretPrefix+rand.Text()
	token := Token{Caller: caller, CreatedAt: messages.Time(time.Now().UnixNano()), CreatedBy: From(ctx).Name}
	if life > 0 {
		token.ExpiresAt = token.CreatedAt.Add(life)
	}
	if err := t.save(append(list, &entry{Token: token, Hash: hash(secret)})); err != nil {
		return Token{}, "", fmt.Errorf("cannot save the token: %w", err)
	}
	return token, secret, nil
}

// Revoke ends a token and its requests. If that cannot be saved, it still holds for as long as this agent runs.
func (t *Tokens) Revoke(name string) (Token, error) {
	t.changing.Lock()
	defer t.changing.Unlock()
	t.mu.Lock()
	found := t.find(func(e *entry) bool { return e.Name == name })
	if found != nil {
		found.revoked = true
		for _, end := range found.requests {
			end(found.check())
		}
	}
	t.mu.Unlock()
	switch {
	case name == firstName:
		return Token{}, taskio.Errorf(http.StatusBadRequest, `%q is the agent's own token; to replace it, delete the file "token" in the data directory and restart the agent`, name)
	case found == nil:
		return Token{}, taskio.Errorf(http.StatusNotFound, "there is no token %.80q", name)
	}
	if err := t.save(t.without(nil)); err != nil {
		return Token{}, fmt.Errorf("token %q is revoked only until the agent restarts, so revoke it again once this is mended: %w", name, err)
	}
	return found.Token, nil
}

// List returns the tokens that [Tokens.Create] has made, oldest first. It has those that have expired too.
func (t *Tokens) List() []Token {
	tokens := []Token{}
	for _, e := range t.without(nil) {
		tokens = append(tokens, e.Token)
	}
	return tokens
}

// without copies the list, apart from the revoked entries and those that drop, if it is not nil, chooses.
func (t *Tokens) without(drop func(*entry) bool) []*entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(t.list), func(e *entry) bool { return e.revoked || drop != nil && drop(e) })
}

// save puts a list in force once it is on disk.
func (t *Tokens) save(list []*entry) error {
	text, err := json.MarshalIndent(list, "", "  ")
	if err == nil {
		err = allocdir.WritePrivate(t.file, text)
	}
	if err == nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.list = list
	}
	return err
}

// find and check are called with the lock held.
func (t *Tokens) find(match func(*entry) bool) *entry {
	if i := slices.IndexFunc(t.list, match); i >= 0 {
		return t.list[i]
	}
	return nil
}

func (e *entry) check() error {
	switch {
	case e == nil:
		return denied(`the token is not known; it may have been revoked. Use one from "runtime token create", or the one in the file "token" in the agent's data directory`)
	case e.revoked:
		return denied(fmt.Sprintf("the token %q has been revoked", e.Name))
	case e.Expired():
		return e.expiry()
	}
	return nil
}

func (e *entry) expiry() error {
	return denied(fmt.Sprintf("the token %q expired at %s", e.Name, e.ExpiresAt.Std().UTC().Format(time.RFC3339)))
}
