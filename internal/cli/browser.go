package cli

import (
	"cmp"
	"errors"
	"fmt"
	"html"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/troupe/troupe/internal/agent/config"
	"github.com/troupe/troupe/internal/sys/allocdir"
)

// openBrowser starts the user's browser, if there is one. Every user can read a command
// line, so the browser gets the path of a private file that leads on to the link.
func openBrowser(env config.Env, link string) error {
	command := browserCommand(env)
	if len(command) == 0 {
		return nil
	}
	dir := filepath.Join(cmp.Or(env.Get("XDG_CACHE_HOME"), filepath.Join(env.Get("HOME"), ".cache")), "troupe")
	if !filepath.IsAbs(dir) {
		return errors.New("neither XDG_CACHE_HOME nor HOME is an absolute path")
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file := filepath.Join(dir, "open.html")
	page := fmt.Appendf(nil, `<!doctype html><title>Troupe</title><meta http-equiv="refresh" content="0;url=%s">`, html.EscapeString(link))
	if err := allocdir.WritePrivate(file, page); err != nil {
		return err
	}
	cmd := exec.Command(command[0], append(command[1:], file)...)
	cmd.Env, cmd.SysProcAttr = env, &syscall.SysProcAttr{Setsid: true} // Ctrl-C must not end the browser.
	if err := cmd.Start(); err != nil {
		return err
	}
	go cmd.Wait() //nolint:errcheck // The link has been printed too.
	return nil
}

func browserCommand(env config.Env) []string {
	switch first, _, _ := strings.Cut(env.Get("BROWSER"), ":"); {
	case first != "":
		return strings.Fields(strings.ReplaceAll(first, "%s", ""))
	case runtime.GOOS == "darwin" && env.Get("SSH_CONNECTION") == "":
		return []string{"open"}
	case env.Get("DISPLAY")+env.Get("WAYLAND_DISPLAY") != "":
		return []string{"xdg-open"}
	default:
		return nil
	}
}
