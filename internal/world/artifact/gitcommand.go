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
)

// git runs the program for one repository. Credentials go in its environment,
// which other users cannot read, and never in its arguments, which they can.
type git struct {
	env    []string
	config []string // as arguments; git hands them on to submodules, and saves none
}

var (
	// gitNeeds is what git gets of the agent's environment, beside GIT_*.
	gitNeeds = []string{
		"PATH", "HOME", "XDG_CONFIG_HOME", "TMPDIR", "SSH_AUTH_SOCK",
		"SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE",
		"http_proxy", "https_proxy", "all_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY",
	}
	// gitPlaces point git at another repository. An agent that a git hook has started has them by accident.
	gitPlaces = []string{
		"GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_PREFIX", "GIT_INDEX_FILE", "GIT_NAMESPACE",
		"GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH", "GIT_SHALLOW_FILE", "GIT_GRAFT_FILE",
	}
)

func newGit() *git {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !slices.Contains(gitNeeds, name) && !strings.HasPrefix(name, "GIT_") || slices.Contains(gitPlaces, name)
	})
	return &git{env: append(env, "GIT_TERMINAL_PROMPT=0")}
}

// loginHelper is a credential helper. printf is built into the shell, so it has no command line.
const loginHelper = `!f() { test "$1" != get || printf 'username=%s\npassword=%s\n' "$TROUPE_GIT_USER" "$TROUPE_GIT_PASSWORD"; }; f`

// takeLogin returns the address without its credentials, and has git offer them to that server alone.
func (g *git) takeLogin(u url.URL) (string, error) {
	login := u.User
	switch u.User = nil; {
	case login == nil, u.Scheme == "git":
	case u.Scheme == "ssh": // ssh takes no password, and the name is no secret
		u.User = url.User(login.Username())
	case strings.Contains(u.Host, "="): // It would end the setting's name.
		return "", refuse("%q is not the name of a server", u.Host)
	case login.Username() == "": // git takes no login without a name from a helper
		password, _ := login.Password()
		g.env = append(g.env, "TROUPE_GIT_HEADER=Authorization: Basic "+base64.StdEncoding.EncodeToString([]byte(":"+password)))
		// It would send a header on to wherever the server points.
		server := fmt.Sprintf("http.%s://%s.", u.Scheme, u.Host)
		g.config = append(g.config, "--config-env", server+"extraHeader=TROUPE_GIT_HEADER", "-c", server+"followRedirects=false")
	default:
		password, _ := login.Password()
		if strings.ContainsAny(login.Username()+password, "\r\n\x00") {
			return "", refuse("git cannot send a login that holds a line break or a NUL")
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
	var output lastWords
	cmd := exec.CommandContext(ctx, "git", slices.Concat(g.config, args)...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, g.env, &output
	// In a session of its own, ssh has no terminal to ask on, and one signal ends git's helpers too.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second // A shared ssh connection may keep the pipe.
	if err := cmd.Run(); err != nil && (cmd.ProcessState == nil || !cmd.ProcessState.Success()) {
		return fmt.Errorf("git %s: %w: %s", args[0], err, output.text)
	}
	return nil
}

// lastWords keeps the last lines of git's complaints, to which a server can add without end.
type lastWords struct{ text string }

func (w *lastWords) Write(p []byte) (int, error) {
	const limit = 4 << 10
	if w.text += string(p); len(w.text) > limit {
		// A credential that is cut in two would not be struck out.
		_, w.text, _ = strings.Cut(w.text[len(w.text)-limit:], "\n")
	}
	return len(p), nil
}
