package process

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/world/keeper"
	"github.com/troupe/troupe/messages"
)

// Describe says how to start a task that sees its own directory as dir. The user
// is empty for the agent's own. Every error is fatal or node trouble.
func Describe(task *driver.Task, config Config, dir, user string) (keeper.Process, error) {
	p := keeper.Process{
		Command: config.Command, Args: config.Args, Env: task.Env,
		Dir: dir, Search: []string{filepath.Join(dir, "local"), dir},
		Stdout: task.Stdout, Stderr: task.Stderr,
		Netns: task.Network.Namespace, CPUSet: task.Resources.CPUSet,
	}
	resolv, unreachable, err := resolvConf(task.Network)
	if err != nil {
		return p, err
	}
	if p.ResolvConf = resolv; unreachable {
		task.Progress("the host's name servers are all on its loopback, which a bridge network cannot reach; " +
			"to look up names, set servers in a dns block of the group's network")
	}
	if config.WorkDir != "" {
		if p.Dir = config.WorkDir; !filepath.IsAbs(p.Dir) {
			return p, driver.Fatal(fmt.Errorf("work_dir %q is not an absolute path", p.Dir))
		}
	}
	// A shell trusts PWD, so it must not name any other directory.
	p.Env = slices.DeleteFunc(slices.Clone(p.Env), func(entry string) bool { return strings.HasPrefix(entry, "PWD=") })
	p.Env = append(p.Env, "PWD="+p.Dir)
	for _, entry := range p.Env {
		if name, _, _ := strings.Cut(entry, "="); strings.Contains(entry, "\x00") {
			return p, driver.Fatal(fmt.Errorf("the variable %q holds a NUL character, which no environment can", name))
		}
	}
	if p.User, err = credentials(user); err != nil {
		return p, driver.Fatal(err)
	}
	return p, makeExecutable(task, config.Command)
}

// BindCap is CAP_NET_BIND_SERVICE.
const BindCap = 10

// NeedsBindCap reports whether a task has a port of the host that takes [BindCap]. In a
// network namespace of its allocation, any user can bind any port.
func NeedsBindCap(task *driver.Task) bool {
	return task.Network.Namespace == "" && slices.ContainsFunc(task.Network.Ports, func(p driver.Port) bool { return p.HostPort < 1024 })
}

func credentials(user string) (*keeper.User, error) {
	if user == "" {
		return nil, nil
	}
	if os.Geteuid() != 0 { // It can only run tasks as itself, which OwnerOf checks.
		_, err := allocdir.OwnerOf(messages.DriverTraits{}, user)
		return nil, err
	}
	account, err := allocdir.LookupAccount(user)
	if err != nil {
		return nil, err
	}
	groups, err := account.Groups()
	return &keeper.User{UID: uint32(account.UID), GID: uint32(account.GID), Groups: groups}, err
}

// makeExecutable lets those who can read the task's own program run it, as Nomad
// does: templates and downloads arrive without that bit. It returns only node
// trouble; any other failure shows at the start.
func makeExecutable(task *driver.Task, command string) error {
	own := allocdir.TaskAt(task.Dir)
	for _, path := range []string{"local/" + command, command} {
		f, err := own.Open(path)
		if driver.IsNodeTrouble(err) {
			return err
		} else if err != nil {
			continue
		}
		info, err := f.Stat()
		if err == nil && info.Mode()&0o111 == 0 && info.Sys().(*syscall.Stat_t).Nlink == 1 {
			err = f.Chmod(info.Mode().Perm() | info.Mode()&0o444>>2)
		}
		if f.Close(); driver.IsNodeTrouble(err) {
			return err
		}
		break
	}
	return nil
}

// resolvConf returns the task's /etc/resolv.conf, or nothing if the host's will do.
// unreachable says that a task in a bridge network has only name servers on the host's loopback.
func resolvConf(network driver.Network) (text string, unreachable bool, err error) {
	if network.DNS == nil && network.Namespace == "" {
		return "", false, nil
	}
	host, err := os.ReadFile("/etc/resolv.conf")
	if driver.IsNodeTrouble(err) {
		return "", false, err
	}
	if network.Namespace != "" && onlyLoopback(string(host)) {
		// The host's stub resolver is out of reach, but the servers behind it are not.
		if upstream, err := os.ReadFile("/run/systemd/resolve/resolv.conf"); err == nil {
			host, text = upstream, string(upstream)
		} else if driver.IsNodeTrouble(err) {
			return "", false, err
		}
	}
	unreachable = network.Namespace != "" && network.Address != "" && onlyLoopback(string(host))
	if network.DNS == nil {
		return text, unreachable, nil
	}
	return override(string(host), *network.DNS), unreachable && len(network.DNS.Servers) == 0, nil
}

func onlyLoopback(resolvConf string) bool {
	for line := range strings.Lines(resolvConf) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == "nameserver" {
			if ip, err := netip.ParseAddr(fields[1]); err == nil && !ip.IsLoopback() {
				return false
			}
		}
	}
	return true
}

// override replaces the kinds of setting that dns has, and keeps the others.
func override(resolvConf string, dns driver.DNS) string {
	replaced := map[string]bool{"nameserver": len(dns.Servers) > 0, "search": len(dns.Searches) > 0, "options": len(dns.Options) > 0}
	var lines []string
	for line := range strings.Lines(resolvConf) {
		if fields := strings.Fields(line); len(fields) > 0 && !replaced[fields[0]] {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	for _, server := range dns.Servers {
		lines = append(lines, "nameserver "+server)
	}
	if replaced["search"] {
		lines = append(lines, "search "+strings.Join(dns.Searches, " "))
	}
	if replaced["options"] {
		lines = append(lines, "options "+strings.Join(dns.Options, " "))
	}
	return strings.Join(lines, "\n") + "\n"
}
