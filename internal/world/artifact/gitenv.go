package artifact

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"github.com/troupe/troupe/internal/text/lazy"
)

// identityConsent is the key of the node's config that lends jobs the agent's git identity.
const identityConsent = "artifact.allow_git_identity"

var (
	proxyEnv = strings.Fields("http_proxy https_proxy all_proxy no_proxy HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY")
	// neutralEnv are the agent's environment variables that say how to reach a server, and not who asks.
	neutralEnv = slices.Concat(proxyEnv, strings.Fields(`PATH TMPDIR GIT_EXEC_PATH GIT_TRACE
		SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE GIT_SSL_CAINFO GIT_SSL_CAPATH GIT_SSL_NO_VERIFY GIT_SSL_VERSION GIT_SSL_CIPHER_LIST
		GIT_PROXY_SSL_CAINFO GIT_HTTP_PROXY_AUTHMETHOD GIT_HTTP_LOW_SPEED_LIMIT GIT_HTTP_LOW_SPEED_TIME`))
	// identityEnv, and the rest of GIT_*, lead to the agent's logins.
	identityEnv = strings.Fields("HOME XDG_CONFIG_HOME SSH_AUTH_SOCK")
	// repoEnv point git at another repository, so they are dropped. An agent started from a git hook inherits them.
	repoEnv = strings.Fields(`GIT_DIR GIT_COMMON_DIR GIT_WORK_TREE GIT_IMPLICIT_WORK_TREE GIT_PREFIX GIT_INDEX_FILE GIT_NAMESPACE
		GIT_OBJECT_DIRECTORY GIT_ALTERNATE_OBJECT_DIRECTORIES GIT_QUARANTINE_PATH GIT_SHALLOW_FILE GIT_GRAFT_FILE`)

	// hostKeySetting matches the lines of ssh's settings that say how it knows a server.
	hostKeySetting = lazy.Regexp(`(?m)^(stricthostkeychecking|(user|global)knownhostsfile|revokedhostkeys|hashknownhosts) .*\n`)
)

const (
	// neutralConfig matches the keys of git's config that are like neutralEnv, and those that turn Git LFS on.
	neutralConfig = `^(http\.(.*\.)?(proxy|proxyauthmethod|proxysslcainfo|sslcainfo|sslcapath|sslverify|sslversion|sslbackend|sslcipherlist|` +
		`pinnedpubkey|version|lowspeedlimit|lowspeedtime)|filter\.lfs\..*)$`
	// anonymousSSH has no key and no agent. ssh finds those by the user's account, whatever HOME says.
	anonymousSSH = "IdentityFile none\nIdentitiesOnly yes\nIdentityAgent none\nBatchMode yes\n"
	// serverProtocols leaves out those that read the host's files or run commands.
	serverProtocols = "GIT_ALLOW_PROTOCOL=http:https:ssh:git"
)

// agentsGit returns git as the agent's user has set it up.
func agentsGit() *git {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !slices.Contains(neutralEnv, name) && !slices.Contains(identityEnv, name) && !strings.HasPrefix(name, "GIT_") || slices.Contains(repoEnv, name)
	})
	return &git{env: append(env, "GIT_TERMINAL_PROMPT=0"), ssh: cmp.Or(os.Getenv("GIT_SSH_COMMAND"), "ssh")}
}

// newGit returns git for one repository, until ctx ends. home is an empty private directory.
func (c Config) newGit(ctx context.Context, home string) (*git, error) {
	g := agentsGit()
	settings, err := g.settings(ctx, home, neutralConfig)
	if err != nil {
		return nil, err
	}
	if g.guard = c.LinkLocal; !g.guard.Allow {
		g.gate = &gate{guard: g.guard, next: operatorsProxy(home, slices.ContainsFunc(settings, setting.isProxy))}
		if err := g.gate.open(ctx); err != nil {
			return nil, err
		}
		g.env = slices.DeleteFunc(g.env, named(proxyEnv))
		g.env = append(g.env, "http_proxy="+g.gate.address.String(), "https_proxy="+g.gate.address.String(), "all_proxy="+g.gate.address.String(), "GIT_HTTP_PROXY_AUTHMETHOD=basic")
		g.config = append(g.config, "-c", "credential.http://"+g.gate.address.Host+".helper=") // The agent's would store the gate's password.
		for i, s := range settings {
			if !s.isProxy() {
				continue
			}
			if settings[i].value = g.gate.address.String(); c.AllowGitIdentity {
				g.config = append(g.config, "--config-env", s.key+"=all_proxy")
			}
		}
	}
	if c.AllowGitIdentity {
		return g, nil
	}
	return g, g.dropIdentity(home, settings)
}

func named(names []string) func(entry string) bool {
	return func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(names, name)
	}
}

// dropIdentity gives git a home that holds these settings and nothing else.
func (g *git) dropIdentity(home string, settings []setting) error {
	g.ssh, g.sshConfig = `ssh -F "$HOME/sshconfig"`, filepath.Join(home, "sshconfig")
	g.env = append(slices.DeleteFunc(g.env, func(entry string) bool { return !named(neutralEnv)(entry) }),
		"HOME="+home, "GIT_CONFIG_NOSYSTEM=1", "GIT_TERMINAL_PROMPT=0", "GIT_SSH_COMMAND="+g.ssh, serverProtocols,
		"KRB5CCNAME=MEMORY:none", // Kerberos would find the user's tickets.
	)
	var config strings.Builder
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace
	for _, s := range settings {
		section, name, _ := strings.Cut(s.key, ".")
		if i := strings.LastIndex(name, "."); i >= 0 {
			section, name = section+` "`+quote(name[:i])+`"`, name[i+1:]
		}
		if path, inHome := strings.CutPrefix(s.value, "~/"); inHome {
			s.value = filepath.Join(os.Getenv("HOME"), path)
		}
		fmt.Fprintf(&config, "[%s]\n%s = \"%s\"\n", section, name, quote(s.value))
	}
	return cmp.Or(os.WriteFile(filepath.Join(home, ".gitconfig"), []byte(config.String()), 0o600), os.WriteFile(g.sshConfig, []byte(anonymousSSH), 0o600))
}

// copyHostKeySettings has an ssh without the agent's identity check a server as the agent's own does.
func (g *git) copyHostKeySettings(ctx context.Context, host string) error {
	agent := agentsGit()
	ask := exec.CommandContext(ctx, "sh", "-c", agent.ssh+` -G "$0"`, host)
	ask.Env = agent.env
	settings, _ := ask.Output() // Without an answer ssh keeps its defaults, which refuse an unknown server.
	config, err := os.ReadFile(g.sshConfig)
	if err != nil {
		return err
	}
	return os.WriteFile(g.sshConfig, fmt.Append(config, "Host ", host, "\n", strings.Join(hostKeySetting().FindAllString(string(settings), -1), "")), 0o600)
}

// operatorsProxy chooses a proxy as the agent's own git would: by its config, if that names any, or else by its environment.
func operatorsProxy(dir string, configured bool) func(context.Context, *url.URL) (*url.URL, error) {
	env := func(name string) string { return cmp.Or(os.Getenv(name), os.Getenv(strings.ToUpper(name))) }
	return func(ctx context.Context, target *url.URL) (*url.URL, error) {
		address := cmp.Or(os.Getenv("http_proxy"), env("all_proxy"))
		if target.Scheme == "https" {
			address = cmp.Or(env("https_proxy"), address)
		}
		if configured {
			if value, err := agentsGit().output(ctx, dir, "config", "--get-urlmatch", "http.proxy", target.Scheme+"://"+target.Host+target.Path); err == nil {
				address = strings.TrimSpace(value)
			}
		}
		next, err := (&httpproxy.Config{HTTPProxy: address, HTTPSProxy: address, NoProxy: env("no_proxy")}).ProxyFunc()(target)
		if next != nil && next.Port() == "" {
			next.Host = net.JoinHostPort(next.Hostname(), cmp.Or(map[string]string{"https": "443"}[next.Scheme], "1080"))
		}
		return next, err
	}
}
