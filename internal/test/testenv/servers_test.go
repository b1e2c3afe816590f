package testenv

import (
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
)

func TestConsulComesBackEmptyOnTheSamePorts(t *testing.T) {
	for name, opts := range map[string]ConsulOptions{
		"plain":  {},
		"secure": {ACL: true, TLS: true, VerifyClients: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := StartConsul(t, opts)
			_, err := c.Client.KV().Put(&api.KVPair{Key: "k", Value: []byte("v")}, nil)
			Check(t, err)
			if opts.ACL {
				_, _, err := c.Client.ACL().TokenCreate(&api.ACLToken{}, nil)
				Check(t, err)
				if _, err := c.Client.KV().Put(&api.KVPair{Key: "k"}, &api.WriteOptions{Token: "anonymous"}); err == nil {
					t.Error("an anonymous write was allowed")
				}
			}

			c.Stop()
			if _, err := c.Client.Status().Leader(); err == nil {
				t.Error("a stopped Consul answered")
			}
			c.Start()
			if pair, _, err := c.Client.KV().Get("k", nil); pair != nil || err != nil {
				t.Errorf("after a restart: %v, %v; want no key", pair, err)
			}
			conn, err := net.Dial("tcp", c.GRPCAddr)
			Check(t, err)
			conn.Close()
		})
	}
}

func TestVaultStoresSecretsAndLeavesHomeAlone(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	for _, opts := range []VaultOptions{{}, {TLS: true}} {
		v := StartVault(t, opts)
		_, err := v.Client.KVv2("secret").Put(t.Context(), "a", map[string]any{"k": "v"})
		Check(t, err)
		if strings.HasPrefix(v.Addr, "https://") != opts.TLS {
			t.Errorf("with %+v the address is %s", opts, v.Addr)
		}
	}
	if left, _ := os.ReadDir(home); len(left) > 0 {
		t.Errorf("Vault wrote %v in the home directory", left)
	}
}

func TestInNetnsHasOnlyLoopback(t *testing.T) {
	if !InNetns(t) {
		return
	}
	links, err := net.Interfaces()
	Check(t, err)
	for _, link := range links {
		if up := link.Flags&net.FlagUp != 0; up != (link.Name == "lo") {
			t.Errorf("%s: up is %t", link.Name, up)
		}
	}
}

func TestDockerRunsAnImportedImage(t *testing.T) {
	if !InNetns(t) {
		return
	}
	d := StartDocker(t)
	d.ImportImage("hello:1", map[string]string{"/bin/hello": BuildStatic(t, "./testdata/hello")}, `ENTRYPOINT ["/bin/hello"]`)
	d.Call(http.MethodPost, "/containers/create?name=greeter", `{"Image": "hello:1"}`)
	d.Call(http.MethodPost, "/containers/greeter/start", "")
	d.Call(http.MethodPost, "/containers/greeter/wait", "")
	if out := d.Call(http.MethodGet, "/containers/greeter/logs?stdout=true", ""); !strings.Contains(string(out), "hello from a static program") {
		t.Errorf("the container printed %q", out)
	}
}
