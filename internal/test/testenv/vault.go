package testenv

import (
	"context"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/google/uuid"
	"github.com/hashicorp/vault/api"

	"github.com/troupe/troupe/internal/sys/subprocess"
)

// VaultOptions choose what kind of Vault a test gets.
type VaultOptions struct {
	// TLS serves the API over TLS alone.
	TLS bool
}

// Vault is a real, unsealed server in development mode, with version 2 of the
// KV engine at secret/.
type Vault struct {
	*subprocess.Process
	// Addr is a URL, as in VAULT_ADDR.
	Addr string
	// Token is the root token.
	Token string
	// CAFile is empty without TLS.
	CAFile string
	// Client uses Token and CAFile.
	Client *api.Client
}

// StartVault runs a Vault server on a free loopback port.
func StartVault(t testing.TB, opts VaultOptions) *Vault {
	t.Helper()
	binary, dir, listen := Binary(t, "vault"), t.TempDir(), loopback(FreePort(t))
	v := &Vault{Addr: "http://" + listen, Token: uuid.NewString()}
	cmd := exec.Command(binary, "server", "-dev", "-dev-no-store-token", "-log-level=warn",
		"-dev-root-token-id="+v.Token, "-dev-listen-address="+listen)
	cmd.Env = []string{"HOME=" + dir}
	if opts.TLS {
		v.Addr, v.CAFile = "https://"+listen, filepath.Join(dir, "vault-ca.pem")
		cmd.Args = append(cmd.Args, "-dev-tls", "-dev-tls-cert-dir="+dir)
	}
	v.Process = serve(t, cmd, 0, v.connect)
	t.Cleanup(v.Client.CloneConfig().HttpClient.CloseIdleConnections)
	return v
}

// Stop ends the server abruptly.
func (v *Vault) Stop() { v.Kill() }

// connect makes the client, which it can only do once Vault has written its
// CA, and succeeds when the KV engine has finished setting itself up.
func (v *Vault) connect(ctx context.Context) error {
	if v.Client == nil {
		config := api.DefaultConfig()
		config.Address, config.AgentAddress, config.MaxRetries = v.Addr, "", 0
		if err := config.ConfigureTLS(&api.TLSConfig{CACert: v.CAFile}); err != nil {
			return err
		}
		client, err := api.NewClient(config)
		if err != nil {
			return err
		}
		client.SetToken(v.Token)
		v.Client = client
	}
	_, err := v.Client.Logical().WriteWithContext(ctx, "secret/config", map[string]any{"max_versions": 0})
	return err
}
