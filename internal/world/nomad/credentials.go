package nomad

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/messages"
)

// nodeToken proves that a request is the node's. It must never stand in for a task's token: on
// some versions it can read every variable, and on others one such read crashes the leader.
type nodeToken string

// NodeRequest is embedded in the argument of each call that the node makes in its own name.
type NodeRequest struct {
	Region    string
	AuthToken nodeToken
	Namespace string `codec:",omitempty"`
}

// Query is embedded in the argument of a read. With a MinQueryIndex, it blocks until the server is past that.
type Query struct {
	MinQueryIndex uint64
	MaxQueryTime  time.Duration
	AllowStale    bool
}

func (w *World) asNode() NodeRequest {
	held := w.credentials.get()
	return NodeRequest{Region: w.config.Node.Region, AuthToken: cmp.Or(held.Identity, held.Secret)}
}

// credentials are kept beside the store, so that the node stays the same one if that is lost.
type credentials struct {
	path    string
	secrets *secret.Store

	mu     sync.Mutex
	held   heldCredentials
	sealed messages.Secret // the identity
}

// heldCredentials is the format of the file.
type heldCredentials struct {
	Secret nodeToken
	// Identity is what the servers have signed for the node, from Nomad 1.11 on.
	Identity nodeToken `json:",omitempty"`
}

func openCredentials(path string, secrets *secret.Store) (*credentials, error) {
	c := &credentials{path: path, secrets: secrets}
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		c.held.Secret = nodeToken(uuid.NewString())
		err = c.save()
	} else if err == nil && (json.Unmarshal(text, &c.held) != nil || c.held.Secret == "") {
		err = fmt.Errorf("%s is damaged; restore it, or use another data directory to join as a new node", path)
	}
	if err != nil {
		return nil, fmt.Errorf("the node's credentials: %w", err)
	}
	if secrets.Seal(string(c.held.Secret)); c.held.Identity != "" {
		c.sealed = secrets.Seal(string(c.held.Identity))
	}
	return c, nil
}

func (c *credentials) save() error {
	text, _ := json.Marshal(c.held) // Strings always have an encoding.
	return allocdir.WritePrivate(c.path, text)
}

func (c *credentials) get() heldCredentials {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.held
}

// setIdentity uses the identity from now on, even if it cannot be saved.
func (c *credentials) setIdentity(identity nodeToken) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if identity == c.held.Identity {
		return nil
	}
	c.secrets.Release(c.sealed)
	if c.held.Identity, c.sealed = identity, ""; identity != "" {
		c.sealed = c.secrets.Seal(string(identity))
	}
	return c.save()
}
