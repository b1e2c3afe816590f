package troupe_test

import (
	"context"
	"strconv"
	"strings"
	"testing"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestAFingerprintHasWhatAnswersNow(t *testing.T) {
	if !testenv.InNetns(t) {
		return
	}
	docker, consul, vault := testenv.StartDocker(t), testenv.StartConsul(t, testenv.ConsulOptions{}), testenv.StartVault(t, testenv.VaultOptions{})
	config := troupe.Config{
		Docker: troupe.DockerConfig{Host: docker.Host}, Consul: troupe.ConsulConfig{Address: consul.Addr}, Vault: troupe.VaultConfig{Address: vault.Addr},
	}
	r := newRig(t, config)
	sources := []string{"consul", "vault", "driver.docker"}
	found := must(r.Fingerprint(r.ctx))
	testenv.Eventually(t, "all to answer in time", func() bool {
		found = must(r.Fingerprint(r.ctx))
		return found.Unhealthy["consul"]+found.Unhealthy["vault"]+found.Unhealthy["driver.docker"] == ""
	})
	for _, source := range sources {
		if version := found.Attributes[source+".version"]; !strings.Contains(version, ".") || r.Info().Attributes[source+".version"] != version {
			t.Errorf("%s has the version %q", source, version)
		}
	}
	if want := must(vault.Client.Sys().Health()).Version; found.Interface != "lo" || found.Attributes["vault.version"] != want {
		t.Errorf("%+v", found)
	}

	docker.Stop()
	consul.Stop()
	vault.Stop()
	found = must(r.Fingerprint(r.ctx))
	for _, source := range sources {
		if found.Unhealthy[source] == "" || found.Attributes[source+".version"] != "" || r.Info().Attributes[source+".version"] == "" {
			t.Errorf("%s has stopped, and the node says %+v", source, found)
		}
	}
}

func TestAFingerprintSaysWhatIsDownOrDisabled(t *testing.T) {
	onBoth(t, troupe.Config{DisableRawExec: true}, func(t *testing.T, r either) {
		if r.sim != nil { // The live one has none.
			r.sim.ConsulDown()
		}
		found := must(r.Fingerprint(r.ctx))
		for source, attribute := range map[string]string{"consul": "consul.version", "driver.raw_exec": "driver.raw_exec", "vault": "vault.version"} {
			if (found.Unhealthy[source] == "") != (source == "vault") || found.Attributes[attribute] != "" {
				t.Errorf("%s has %q, and the trouble %q", source, found.Attributes[attribute], found.Unhealthy[source])
			}
		}
		for _, name := range []string{"unique.storage.bytestotal", "unique.storage.bytesfree", "cpu.numcores", "cpu.totalcompute"} {
			if number, _ := strconv.Atoi(found.Attributes[name]); number <= 0 {
				t.Errorf("%s is %q", name, found.Attributes[name])
			}
		}
		if found.Interface == "" {
			t.Error("it has no interface")
		}
		ended, cancel := context.WithCancel(r.ctx)
		cancel()
		fails(t, errOf(r.Fingerprint(ended)), context.Canceled, "")
	})
}
