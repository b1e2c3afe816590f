package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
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

// readEnv applies Consul's and Vault's standard variables, and then Troupe's own.
func (c *Config) readEnv(env Env) error {
	var errs []error
	read := func(name string, v value) {
		if text := env.Get(name); text != "" && v.parse != nil {
			if err := v.parse(text, "."); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", name, err))
			}
		}
	}
	consul := &c.Node.Consul
	for _, s := range c.settings() {
		name, _, _ := strings.Cut(s.standardVar, "=")
		switch name {
		case "CONSUL_HTTP_SSL_VERIFY":
			s.value = enabled(&consul.TLS.SkipVerify)
		case "CONSUL_HTTP_TOKEN_FILE": // as for the consul command, an empty file leaves the token as it is
			s.value = plain("path", func(file string) error {
				content, err := os.ReadFile(file)
				consul.Token = cmp.Or(strings.TrimSpace(string(content)), consul.Token)
				return err
			})
		}
		read(name, s.value)
	}
	for _, s := range c.settings() {
		read(s.variable(), s.value)
	}
	return errors.Join(errs...)
}
