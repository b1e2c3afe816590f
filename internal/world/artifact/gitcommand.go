package artifact

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/troupe/troupe/internal/sys/subprocess"
)

// git runs the program for one repository. Credentials go in its environment,
// which other users cannot read, and never in its arguments, which they can.
type git struct {
	env    []string
	config []string // as arguments; git hands them on to submodules, and saves none
}

var (
	// gitEnv are the agent's environment variables that git gets, besides GIT_*.
	gitEnv = []string{
		"PATH", "HOME", "XDG_CONFIG_HOME", "TMPDIR", "SSH_AUTH_SOCK",
		"SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE",
		"http_proxy", "https_proxy", "all_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY",
	}
	// gitRepoEnv point git at another repository, so they are dropped. An agent started from a git hook inherits them.
	gitRepoEnv = []string{
		"GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_PREFIX", "GIT_INDEX_FILE", "GIT_NAMESPACE",
		"GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH", "GIT_SHALLOW_FILE", "GIT_GRAFT_FILE",
	}
)

func newGit() *git {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !slices.Contains(gitEnv, name) && !strings.HasPrefix(name, "GIT_") || slices.Contains(gitRepoEnv, name)
	})
	return &git{env: append(env, "GIT_TERMINAL_PROMPT=0")}
}

// loginHelper is a credential helper. printf is built into the shell, so it has no command line.
const loginHelper = `!f() { test "$1" != get || printf 'username=%s\npassword=%s\n' "$TROUPE_GIT_USER" "$TROUPE_GIT_PASSWORD"; }; f`

// extractLogin returns the address without its credentials, and configures git to send them only to that server.
func (g *git) extractLogin(u url.URL) (string, error) {
	login := u.User
	switch u.User = nil; {
	case login == nil, u.Scheme == "git":
	case u.Scheme == "ssh": // ssh takes no password, and the name is no secret
		u.User = url.User(login.Username())
	case strings.Contains(u.Host, "="): // It would end the name of the git setting.
		return "", permanentf("%q is not the name of a server", u.Host)
	case login.Username() == "": // git ignores a helper's login if it has no user name
		password, _ := login.Password()
		g.env = append(g.env, "TROUPE_GIT_HEADER=Authorization: Basic "+base64.StdEncoding.EncodeToString([]byte(":"+password)))
		// git would send the header to any server that it is redirected to.
		server := fmt.Sprintf("http.%s://%s.", u.Scheme, u.Host)
		g.config = append(g.config, "--config-env", server+"extraHeader=TROUPE_GIT_HEADER", "-c", server+"followRedirects=false")
	default:
		password, _ := login.Password()
		if strings.ContainsAny(login.Username()+password, "\r\n\x00") {
			return "", permanentf("git cannot send a login that holds a line break or a NUL")
		}
		g.env = append(g.env, "TROUPE_GIT_USER="+login.Username(), "TROUPE_GIT_PASSWORD="+password)
		// The empty value drops the operator's helpers, which would store this login for other jobs.
		helper := fmt.Sprintf("credential.%s://%s.helper=", u.Scheme, u.Host)
		g.config = append(g.config, "-c", helper, "-c", helper+loginHelper)
	}
	return u.String(), nil
}

// useKey adds a key to the operator's ssh command. The shell expands the path, so it needs no quoting.
func (g *git) useKey(file string) {
	g.env = append(g.env, "TROUPE_GIT_KEY="+file, "GIT_SSH_COMMAND="+cmp.Or(os.Getenv("GIT_SSH_COMMAND"), "ssh")+` -i "$TROUPE_GIT_KEY"`)
}

func (g *git) run(ctx context.Context, dir string, args ...string) error {
	output := subprocess.Buffer{Last: 4 << 10} // A server can make it arbitrarily long.
	cmd := exec.CommandContext(ctx, "git", slices.Concat(g.config, args)...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, g.env, &output
	// In its own session, ssh has no terminal to prompt on, and one signal kills git's helpers too.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second // A shared ssh connection may keep the pipe.
	if err := cmd.Run(); err != nil && (cmd.ProcessState == nil || !cmd.ProcessState.Success()) {
		text := output.String()
		if len(text) == output.Last { // Keep whole lines, because half of a credential would not be redacted.
			_, text, _ = strings.Cut(text, "\n")
		}
		return fmt.Errorf("git %s: %w: %s", args[0], err, text)
	}
	return nil
}
