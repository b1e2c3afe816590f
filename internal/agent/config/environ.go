package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/world/consul"
)

// Env is an environment, as os.Environ returns it.
type Env []string

// Get returns a variable's last value. An empty one counts as not set.
func (e Env) Get(name string) string {
	for _, entry := range slices.Backward(e) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// readEnv applies Vault's usual variables, and then Troupe's own.
func (c *Config) readEnv(env Env) error {
	var errs []error
	for _, s := range c.settings() {
		names := []string{s.variable()}
		if strings.HasPrefix(s.usual, "VAULT_") {
			names = []string{s.usual, s.variable()}
		}
		for _, name := range names {
			if text := env.Get(name); text != "" && s.value.parse != nil {
				if err := s.value.parse(text, "."); err != nil {
					errs = append(errs, fmt.Errorf("%s: %w", name, err))
				}
			}
		}
	}
	return errors.Join(errs...)
}

// readUsual applies Consul's usual variables, by the rules of the consul command.
func (c *Config) readUsual(env Env) error {
	from, err := consul.FromEnviron(env)
	to := &c.Node.Consul
	for field, value := range map[*string]string{
		&to.Address: from.Address, &to.GRPCAddress: from.GRPCAddress, &to.Token: from.Token, &to.Namespace: from.Namespace,
		&to.TLS.CAFile: from.TLS.CAFile, &to.TLS.CAPath: from.TLS.CAPath, &to.GRPCCAFile: from.TLS.GRPCCAFile,
		&to.TLS.CertFile: from.TLS.CertFile, &to.TLS.KeyFile: from.TLS.KeyFile, &to.TLS.ServerName: from.TLS.ServerName,
	} {
		*field = cmp.Or(value, *field)
	}
	if env.Get("CONSUL_HTTP_AUTH") != "" {
		to.Username, to.Password = from.Username, from.Password
	}
	if env.Get("CONSUL_HTTP_SSL") != "" {
		to.UseTLS = from.TLS.Enabled
	}
	if env.Get("CONSUL_HTTP_SSL_VERIFY") != "" {
		to.TLS.SkipVerify = from.TLS.SkipVerify
	}
	return err
}
