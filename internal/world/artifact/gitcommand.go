package artifact

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/troupe/troupe/internal/sys/linklocal"
	"github.com/troupe/troupe/internal/sys/subprocess"
	"github.com/troupe/troupe/internal/text/lazy"
)

// git runs the program for one repository. Credentials go in its environment,
// which other users cannot read, and never in its arguments, which they can.
type git struct {
	env    []string
	config []string // as arguments; git hands them on to submodules, and saves none

	ssh       string // the command
	sshConfig string // the file of an ssh that lacks the agent's identity, or ""
	guard     linklocal.Guard
	gate      *gate // nil if the guard is off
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

// useKey adds a key to the ssh command. The shell expands the path, so it needs no quoting.
func (g *git) useKey(file string) {
	g.env = append(g.env, "TROUPE_GIT_KEY="+file, "GIT_SSH_COMMAND="+g.ssh+` -i "$TROUPE_GIT_KEY"`)
}

func (g *git) run(ctx context.Context, dir string, args ...string) error {
	_, err := g.output(ctx, dir, args...)
	return err
}

// setting is an entry of git's config.
type setting struct{ key, value string }

func (s setting) isProxy() bool { return strings.HasSuffix(s.key, ".proxy") }

// settings lists those whose keys match a pattern, as git sees them in dir.
func (g *git) settings(ctx context.Context, dir, pattern string) (settings []setting, err error) {
	listing, err := g.output(ctx, dir, "config", "--null", "--get-regexp", pattern)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 { // There are none.
		return nil, nil
	}
	for _, entry := range splitAtNUL(listing) {
		key, value, ok := strings.Cut(entry, "\n")
		if !ok {
			value = "true"
		}
		settings = append(settings, setting{key, value})
	}
	return settings, err
}

func splitAtNUL(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == 0 })
}

// maxGitOutput bounds a listing, whose length a repository decides.
const maxGitOutput = 1 << 20

func (g *git) output(ctx context.Context, dir string, args ...string) (string, error) {
	listing, output := subprocess.Buffer{First: maxGitOutput}, subprocess.Buffer{Last: 4 << 10} // A server can make it arbitrarily long.
	cmd := exec.CommandContext(ctx, "git", slices.Concat(g.config, args)...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, g.env, &listing, &output
	if dir != "" { // The data directory may lie inside a repository.
		cmd.Env = append(slices.Clip(g.env), "GIT_CEILING_DIRECTORIES="+filepath.Dir(dir))
	}
	// In its own session, ssh has no terminal to prompt on, and one signal kills git's helpers too.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second // A shared ssh connection may keep the pipe.
	if err := cmd.Run(); err != nil && (cmd.ProcessState == nil || !cmd.ProcessState.Success()) {
		text := output.String()
		if len(text) == output.Last { // Keep whole lines, because half of a credential would not be redacted.
			_, text, _ = strings.Cut(text, "\n")
		}
		return "", g.explain(fmt.Errorf("git %s: %w: %s", args[0], err, text))
	}
	if len(listing.String()) >= maxGitOutput {
		return "", permanentf("git %s prints more than %d bytes", args[0], maxGitOutput)
	}
	return listing.String(), nil
}

var wantsLogin = lazy.Regexp(`could not read (Username|Password)|Permission denied \(`)

// explain adds to git's error what git cannot know.
func (g *git) explain(err error) error {
	if g.gate != nil {
		if cause := g.gate.failure.Swap(nil); cause != nil {
			return fmt.Errorf("%w (%w)", err, *cause)
		}
	}
	if g.sshConfig != "" && wantsLogin().MatchString(err.Error()) {
		return fmt.Errorf("%w; give the artifact a login or an sshkey, or lend it the agent's with %s in the agent's config", err, identityConsent)
	}
	return err
}
