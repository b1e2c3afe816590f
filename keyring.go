package troupe

import (
	"context"
	"errors"
	"time"

	"github.com/troupe/troupe/internal/engine/backend"
	"github.com/troupe/troupe/internal/world/identity"
)

// SigningKey describes a published key of a node that signs workload identities. A node that
// is joined, simulated or has a [Config.IdentityFunc] has none, and gives [errors.ErrUnsupported].
type SigningKey struct {
	// ID is the kid of its tokens.
	ID string
	// State is "prepublished" until SignsFrom, then "active", and "inactive" once another key signs. An
	// inactive key goes when no task holds a token of it, and all of its tokens that expire have done so.
	State                 string
	CreateTime, SignsFrom time.Time
}

func newSigningKey(k identity.Key) SigningKey {
	return SigningKey{k.ID, string(k.State), k.CreateTime, k.SignsFrom}
}

func (n *Node) signer(ctx context.Context) (*identity.Signer, error) {
	switch err := n.usable(ctx); {
	case err != nil:
		return nil, err
	case n.live == nil:
		return nil, errSimulated
	case n.live.Signer() == nil:
		return nil, errorf(errors.ErrUnsupported, "this node signs no identities; the keys are those of its Nomad servers, or of the program that issues them")
	}
	return n.live.Signer(), nil
}

// JWKS returns the public keys of the node's workload identities as a JSON Web Key Set, for a
// program to serve to Vault and other verifiers. It makes the first key if there is none.
func (n *Node) JWKS(ctx context.Context) ([]byte, error) {
	signer, err := n.signer(ctx)
	if err != nil {
		return nil, err
	}
	return signer.JWKS()
}

// SigningKeys lists the published keys, oldest first.
func (n *Node) SigningKeys(ctx context.Context) ([]SigningKey, error) {
	signer, err := n.signer(ctx)
	if err != nil {
		return nil, err
	}
	keys, err := signer.List()
	return convert(keys, newSigningKey), err
}

// RotateSigningKey publishes a new key, in place of any that is only prepublished. It signs from
// a time, or at once if that is zero or has passed. Tasks keep the tokens that they have.
func (n *Node) RotateSigningKey(ctx context.Context, from time.Time) (SigningKey, error) {
	signer, err := n.signer(ctx)
	if err != nil {
		return SigningKey{}, err
	}
	if from.After(time.Now().AddDate(1, 0, 0)) {
		return SigningKey{}, errorf(ErrInvalid, "a key can be published at most a year before it signs")
	}
	key, err := signer.Rotate(from)
	return newSigningKey(key), keyError(err)
}

// RemoveSigningKey stops publishing a key. The active one gives [ErrConflict], and so does an inactive one without
// force. Its tokens are then no longer valid, and a task gets new ones when they are due or when it restarts.
func (n *Node) RemoveSigningKey(ctx context.Context, id string, force bool) error {
	signer, err := n.signer(ctx)
	if err != nil {
		return err
	}
	return keyError(signer.Remove(id, force))
}

func keyError(err error) error {
	switch {
	case errors.Is(err, identity.ErrNoKey):
		return backend.WithKind(ErrNotFound, err)
	case errors.Is(err, identity.ErrKeyInUse):
		return backend.WithKind(ErrConflict, err)
	}
	return err
}
