package vault

import (
	"context"
	"errors"

	"github.com/troupe/troupe/internal/world/tokens"
)

// Attributes returns the node's vault.* attributes, as Nomad names them.
func (w *World) Attributes(ctx context.Context) (map[string]string, error) {
	if w.client.Address == "" {
		return map[string]string{}, nil
	}
	r := w.client.get(ctx, tokens.Login{}, "sys/seal-status")
	if !r.OK() {
		return nil, errors.New(r.Text)
	}
	status := decode[struct {
		Version     string
		Sealed      bool
		ClusterID   string `json:"cluster_id"`
		ClusterName string `json:"cluster_name"`
	}](r.body)
	if status.Sealed { // It does not name its cluster then.
		return nil, errors.New("the Vault server is sealed")
	}
	return map[string]string{
		"vault.accessible": "true", "vault.version": status.Version, "vault.cluster_id": status.ClusterID, "vault.cluster_name": status.ClusterName,
	}, nil
}
