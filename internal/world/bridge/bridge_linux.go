package bridge

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// Available returns the reason why this process cannot use a bridge, or nil.
func Available() error {
	const needed = 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_SYS_ADMIN
	var caps [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0]); err != nil {
		return fmt.Errorf("read this process's capabilities: %w", err)
	}
	if caps[0].Effective&needed != needed {
		return errors.New(`bridge networking needs root (CAP_NET_ADMIN and CAP_SYS_ADMIN); run the node as root, or use network mode "host"`)
	}
	return nil
}

func (b *Bridge) setup(o owner, ports []mapping) (netip.Addr, error) {
	links, err := b.listLinks()
	if err != nil {
		return netip.Addr{}, err
	}
	if err := b.checkUsable(links); err != nil {
		return netip.Addr{}, err
	}
	_, existed := links.attached[o]
	address, err := b.attach(o, ports, links)
	if err != nil && !existed {
		err = errors.Join(err, b.detach(o))
	}
	return address, err
}

// attach creates the namespace's file first, and detach removes it last, so that List
// finds what a crash during either has left.
func (b *Bridge) attach(o owner, ports []mapping, links *links) (netip.Addr, error) {
	ns, err := openOrMakeNetns(b.netnsPath(o), links.attached[o].Link)
	if err != nil {
		return netip.Addr{}, fmt.Errorf("make a network namespace: %w", err)
	}
	defer ns.Close()
	if err := b.ensureBridge(links); err != nil {
		return netip.Addr{}, fmt.Errorf("make the bridge: %w", err)
	}
	address, err := b.connect(o, ns, links)
	if err != nil {
		return netip.Addr{}, fmt.Errorf("connect the namespace: %w", err)
	}
	if ports, err = b.setupFirewall(o, address, ports, links); err != nil {
		return netip.Addr{}, fmt.Errorf("set firewall rules: %w", err)
	}
	b.mapped[o] = ports
	// Enable this only now that the rule that protects the host's loopback is in place.
	if slices.ContainsFunc(ports, func(m mapping) bool { return m.host.Addr().IsLoopback() || m.host.Addr().IsUnspecified() }) {
		if err := set("ipv4/conf/"+b.Name+"/route_localnet", true); err != nil {
			return netip.Addr{}, err
		}
	}
	return address, b.syncForwarding()
}

func (b *Bridge) detach(o owner) error {
	links, err := b.listLinks()
	if err != nil {
		return err
	}
	delete(b.mapped, o)
	leaving, wasAttached := links.attached[o]
	if wasAttached {
		if err := deleteLink(leaving.Link); err != nil {
			return err
		}
		delete(links.attached, o)
	}
	if len(links.attached) > 0 {
		err = b.unmapPorts(links)
	} else if err = deleteLink(links.bridge); err == nil {
		err = errors.Join(b.removeFirewall(), b.syncForwarding())
	}
	if err == nil && wasAttached {
		err = deleteFlowsOf(leaving.address)
	}
	if err != nil {
		return err
	}
	return RemoveNetns(b.netnsPath(o))
}

// isOn reads a setting below /proc/sys/net.
func isOn(setting string) bool {
	value, err := os.ReadFile("/proc/sys/net/" + setting)
	return err == nil && string(value) != "0\n"
}

// set changes a setting below /proc/sys/net, which may be read-only if it is on already.
func set(setting string, on bool) error {
	value := "0"
	if on {
		if value = "1"; isOn(setting) {
			return nil
		}
	}
	file, err := os.OpenFile("/proc/sys/net/"+setting, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}

// lockMu queues this process's callers, which would otherwise each block a thread on the file lock.
var lockMu sync.Mutex

// locked runs work, and meanwhile excludes every other node in the host's network namespace.
func locked(work func() error) error {
	var host unix.Stat_t
	if err := unix.Stat(threadNetns, &host); err != nil {
		return fmt.Errorf("identify the host's network: %w", err)
	}
	path := fmt.Sprintf("/run/troupe-bridge-%d.lock", host.Ino)
	lockMu.Lock()
	defer lockMu.Unlock()
	for {
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		var held unix.Stat_t
		if err = unix.Flock(int(file.Fd()), unix.LOCK_EX); err == nil {
			err = unix.Fstat(int(file.Fd()), &held)
		}
		// Each holder removes the file, so a lock on a removed one excludes nobody.
		if err == nil && held.Nlink > 0 {
			defer file.Close()
			defer os.Remove(path)
			return work()
		}
		file.Close()
		if err != nil && !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("lock %s: %w", path, err)
		}
	}
}
