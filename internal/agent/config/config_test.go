package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/rs/zerolog"
	"github.com/spf13/pflag"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/test/doctest"
	"github.com/troupe/troupe/internal/test/testenv"
)

// load reads file from standard input.
func load(t *testing.T, file string, env Env, args ...string) (Config, error) {
	t.Helper()
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	AddFlags(flags)
	if err := flags.Parse(append([]string{"--config", "-"}, args...)); err != nil {
		t.Fatal(err)
	}
	return Load(flags, env, strings.NewReader(file))
}

func mustLoad(t *testing.T, file string, env Env, args ...string) Config {
	t.Helper()
	config, err := load(t, file, env, args...)
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFlagsBeatTheEnvironmentWhichBeatsTheFile(t *testing.T) {
	const file = "consul {\naddress = \"file:1\"\nssl = true\ntoken = \"file\"\n}\nvault { address = \"http://file\" }\ndev_consul = true"
	standard := Env{"CONSUL_HTTP_ADDR=usual:1", "CONSUL_HTTP_SSL=false", "CONSUL_HTTP_TOKEN=", "VAULT_ADDR=http://usual"}
	own := slices.Concat(Env{"TROUPE_CONSUL_ADDRESS=own:1", "TROUPE_VAULT_ADDRESS=http://own"}, standard)
	summary := func(c Config) string {
		return fmt.Sprint(c.Node.Consul.Address, " ", c.Node.Consul.UseTLS, " ", c.Node.Consul.Token, " ", c.Node.Vault.Address, " ", c.DevConsul)
	}
	same(t, summary(mustLoad(t, file, nil)), "file:1 true file http://file true")
	same(t, summary(mustLoad(t, file, standard)), "usual:1 false file http://usual true")
	same(t, summary(mustLoad(t, file, own)), "own:1 false file http://own true")
	same(t, summary(mustLoad(t, file, own, "--consul-addr=flag:1", "--consul-ssl", "--consul-token=flag", "--vault-addr=http://flag")), "flag:1 true flag http://flag false")
}

func TestAFileGivesItsValuesWithPathsFromItsOwnFolder(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "token", "\ufeffsecret\r\n")
	path := write(t, dir, "agent conf", strings.ReplaceAll("\ufeff"+`data_dir = "däta"
meta = { "a.b" = "$${c}", n = 1.50 }
task_env { LANG = "C" }
consul {
  token_file = "token"
  auth       = "me:a:b"
  binary     = "consul"
}
raw_exec { enabled = false }
journal { max_size = "1.5 MiB" }
gc { keep_for = "90m" }
log { level = "WARN" }
docker { allow_caps = ["a", "b"] }
host_volume "v" { path = "v" }
host_network "n" { address = "::1" }
variable_grant {
  job   = "*"
  paths = ["shared/*"]
}`, "\n", "\r\n"))
	c := mustLoad(t, "", Env{"TZ=UTC", "VAULT_TOKEN=hidden"}, "--config", path)
	n := c.Node
	same(t, n.DataDir, dir+"/däta")
	same(t, n.Meta, map[string]string{"a.b": "${c}", "n": "1.50"})
	same(t, n.TaskEnv, []string{"TZ=UTC", "LANG=C"})
	same(t, n.Consul, troupe.ConsulConfig{Token: "secret", Username: "me", Password: "a:b", Binary: "consul"})
	same(t, fmt.Sprint(n.DisableRawExec, n.JournalSize, n.KeepFor, c.LogLevel), fmt.Sprint(true, 3<<19, 90*time.Minute, zerolog.WarnLevel))
	same(t, n.Docker.AllowCaps, []string{"a", "b"})
	same(t, n.HostVolumes, map[string]troupe.HostVolume{"v": {Path: dir + "/v"}})
	same(t, n.HostNetworks, map[string]string{"n": "::1"})
	same(t, n.VariableGrants, []troupe.VariableGrant{{Job: "*", Paths: []string{"shared/*"}}})
}

func TestMistakesNameTheirPlaceAndTheirCure(t *testing.T) {
	for file, want := range map[string]string{
		"\ndata_dri = 1\ndoker {}":                       "<stdin>:2: unknown key \"data_dri\"; did you mean \"data_dir\"?\n<stdin>:3: unknown key \"doker\"; did you mean \"docker\"?",
		"allow_root = true":                              `:1: unknown key "allow_root"; it belongs in the block exec`,
		"server {}":                                      "docs/config.md lists the keys",
		`consul = { address = "x" }`:                     "consul is a block; write consul { ... }",
		"data_dir {}":                                    "data_dir is not a block",
		"gc { keep_for = 5 }":                            `gc.keep_for: "5" is not a duration`,
		"gc { keep_allocs = -1 }":                        `"-1" is not a whole number from 1`,
		"gc { keep_allocs = 1e999999999 }":               "is not a whole number",
		`journal { max_size = "9 cows" }`:                "is not a size",
		`log { level = "warm" }`:                         `did you mean "warn"?`,
		`exec { allow_root = "yes" }`:                    "neither true nor false",
		`exec { allow_caps = "all" }`:                    "exec.allow_caps is a list",
		"name = web":                                     "name must be a string in double quotes",
		`name = "${HOME}"`:                               "takes only plain values",
		`data_dir = "~/troupe"`:                          "only a shell expands the ~",
		"address = \"eth0\"":                             "not an IP address",
		"bridge { subnet = \"10.0.0.1\" }":               "not an IPv4 subnet",
		"gc { keep_allocs = 1 }\ngc { keep_allocs = 2 }": ":2: gc.keep_allocs is set on line 1 too",
		`host_volume "v" {}`:                             "the host_volume block needs its path",
		`host_volume { path = "/" }`:                     "takes one name",
		`host_volume "v" { pth = "/" }`:                  `did you mean "path"?`,
		`vault { token_file = "/absent" }`:               "vault.token_file: /absent",
		`{"data_dir": "x"}`:                              "looks like JSON",
		"consul {\n":                                     ":1: Unclosed configuration block",
		"a = " + strings.Repeat("[", 100_000):            "nested more than 16 deep",
		"a = " + strings.Repeat("!", 100_000):            "takes only plain values",
		"name = \"caf\xe9\"":                             "<stdin>:1: ",
	} {
		if _, err := load(t, file, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.50q: got %v, want %q", file, err, want)
		}
	}
	_, err := load(t, "", Env{"TROUPE_GC_KEEP_FOR=x"}, "--log-format=xml", "--dev-consul", "--consul-addr=a:1")
	for _, want := range []string{"TROUPE_GC_KEEP_FOR: ", "--log-format: ", "cannot go with --consul-addr"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAnAddressBeyondLoopbackNeedsTLSOrConsent(t *testing.T) {
	for args, allowed := range map[string]bool{
		"127.0.0.1:1": true, "[::1]:1": true, "localhost:1": true,
		":1": false, "0.0.0.0:1": false, "[::]:1": false, "192.0.2.1:1": false, "localhost.example:1": false,
		":1 --http-insecure": true, ":1 --http-cert c --http-key k": true, ":1 --http-cert c": false,
		"4646": false, "http://127.0.0.1:1": false,
	} {
		if _, err := load(t, "", nil, strings.Fields("--http "+args)...); (err == nil) != allowed {
			t.Errorf("--http %s: %v", args, err)
		}
	}
}

func TestTheDefaultDataDirectoryDependsOnTheUser(t *testing.T) {
	dir := func(uid int, env ...string) string {
		dir, _ := DefaultDataDir(uid, env)
		return dir
	}
	same(t, []string{dir(0, "HOME=/h"), dir(1, "HOME=/h"), dir(1, "HOME=/h", "XDG_STATE_HOME=/s"), dir(1)}, []string{"/var/lib/troupe", "/h/.local/state/troupe", "/s/troupe", ""})
}

// sample returns a value for a setting that is not its default.
func sample(s setting, file string) string {
	switch {
	case s.value.kind == "path":
		return file
	case s.defaultDoc == "`true`":
		return "false"
	}
	if text, ok := map[string]string{"address": "::1", "bridge.subnet": "10.0.0.0/8", "log.level": "warn", "log.format": "json"}[s.key]; ok {
		return text
	}
	return map[string]string{"string": "a:1", "bool": "true", "number": "7", "duration": "7s", "size": "7", "list": "a"}[s.value.kind]
}

func TestEveryFieldOfTheNodesConfigHasAKey(t *testing.T) {
	c, file := new(Config), write(t, t.TempDir(), "file", "token")
	for _, s := range c.settings() {
		if s.value.parse == nil {
			put(s.value.table, "a", "b")
		} else if err := s.value.parse(sample(s, file), "."); err != nil {
			t.Errorf("%s: %v", s.key, err)
		}
	}
	for _, e := range c.repeatedBlocks() {
		_, add := e.begin("name")
		add()
	}
	var unset []string
	var walk func(name string, v reflect.Value)
	walk = func(name string, v reflect.Value) {
		if v.Kind() == reflect.Struct && name != ".Logger" {
			for field, value := range v.Fields() {
				walk(name+"."+field.Name, value)
			}
		} else if v.IsZero() && v.Kind() != reflect.Func {
			unset = append(unset, name)
		}
	}
	walk("", reflect.ValueOf(c.Node))
	same(t, unset, []string{".Cluster.HTTPAddress", ".Cluster.HTTPTLS", ".TaskAPI", ".DisableRawExec", ".Drivers", ".TaskEnv", ".Logger"}) // for programs, set by Load or the agent, or by the other value of a key
}

func TestEachUsualVariableDoesWhatItsKeyDoes(t *testing.T) {
	file := write(t, t.TempDir(), "file", "token")
	for _, s := range new(Config).settings() {
		if s.standardVar == "" {
			continue
		}
		entry, want := s.standardVar, new(Config)
		if !strings.Contains(entry, "=") {
			entry += "=" + sample(s, file)
		}
		bound, _ := find(want.settings(), s.key)
		_ = bound.value.parse(sample(s, file), ".")
		got := mustLoad(t, "", Env{entry}).Node
		same(t, got.Consul, want.Node.Consul)
		same(t, got.Vault, want.Node.Vault)
	}
}

func TestTheKeysThatTheNodeNamesExist(t *testing.T) {
	c := new(Config)
	for _, name := range []string{"config.go", "consent.go"} {
		source, err := os.ReadFile(filepath.Join(testenv.Root(t), name))
		if err != nil {
			t.Fatal(err)
		}
		keys := regexp.MustCompile(`\s[\["]([a-z_]+\.[a-z_]+)[\]" ]`).FindAllSubmatch(source, -1)
		if len(keys) < 5 {
			t.Errorf("%s names only %q", name, keys)
		}
		for _, key := range keys {
			if _, ok := find(c.settings(), string(key[1])); !ok {
				t.Errorf("%s names the key %s, which the config file lacks", name, key[1])
			}
		}
	}
}

func TestTheManualListsEveryKeyAndItsExamplesLoad(t *testing.T) {
	_, example, _ := strings.Cut(doctest.Check(t, "config.md", reference()), "```hcl\n")
	example, _, _ = strings.Cut(example, "```")
	same(t, mustLoad(t, example, nil).Node.DataDir, "/srv/troupe")
	mustLoad(t, "", nil, "--config", filepath.Join(testenv.Root(t), "packaging", "agent.hcl"))
}

func TestTheConfigThatReplacesANomadClientLoads(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", "cluster.md"))
	testenv.Check(t, err)
	example, _, _ := strings.Cut(strings.Split(string(page), "```hcl\n")[2], "```")
	cluster := mustLoad(t, example, nil).Node.Cluster
	if len(cluster.Servers) != 3 || !cluster.EnableRawExec || cluster.ReservedMemoryMB != 512 {
		t.Errorf("the example gives %+v", cluster)
	}
}
