package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestConsulsVariablesFollowTheRulesOfTheConsulCommand(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	env := Env{
		"CONSUL_HTTP_ADDR=host:1", "CONSUL_HTTP_TOKEN=plain", "CONSUL_HTTP_TOKEN_FILE=" + file, "CONSUL_HTTP_AUTH=me:a:b",
		"CONSUL_HTTP_SSL=1", "CONSUL_HTTP_SSL_VERIFY=false", "CONSUL_CACERT=/ca",
	}
	err := fmt.Sprint(new(Config).readEnv(append(env, "CONSUL_HTTP_SSL=maybe")))
	if !strings.Contains(err, "CONSUL_HTTP_SSL: ") || !strings.Contains(err, "CONSUL_HTTP_TOKEN_FILE: open "+file) {
		t.Errorf("got %s, want both errors", err)
	}
	for _, c := range []struct{ content, more, token string }{
		{"from-file\n", "", "from-file"}, {"\n", "", "plain"}, {"from-file", "TROUPE_CONSUL_TOKEN=own", "own"},
	} {
		if err := os.WriteFile(file, []byte(c.content), 0o600); err != nil {
			t.Fatal(err)
		}
		var config Config
		err, got := config.readEnv(append(env, c.more)), &config.Node.Consul
		same(t, fmt.Sprintln(err, got.Address, got.Token, got.Username, got.Password, got.UseTLS, got.TLS.SkipVerify, got.TLS.CAFile),
			"<nil> host:1 "+c.token+" me a:b true true /ca\n")
	}
}
