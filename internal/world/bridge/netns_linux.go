package bridge

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/sys/allocdir"
)

const threadNetns = "/proc/thread-self/ns/net"

// Dial connects over TCP or UDP from inside the namespace at netnsPath, so a
// loopback address is the allocation's own. A host name is resolved outside.
func Dial(ctx context.Context, netnsPath, network, address string) (conn net.Conn, err error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	// Resolve first, because the dialer would do so on other goroutines, which are outside the namespace.
	var ips []netip.Addr
	if ips, err = net.DefaultResolver.LookupNetIP(ctx, "ip", host); err != nil {
		return nil, err
	}
	err = inNetns(netnsPath, func() error {
		var failures []error
		for _, ip := range ips {
			var err error
			if conn, err = new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(ip.Unmap().String(), port)); err == nil {
				return nil
			}
			failures = append(failures, err)
		}
		return errors.Join(failures...)
	})
	return conn, err
}

// inNetns runs work in a namespace. The sockets that it opens stay there.
func inNetns(netnsPath string, work func() error) error {
	ns, err := os.Open(netnsPath)
	if err != nil {
		return fmt.Errorf("enter the allocation's network: %w", err)
	}
	defer ns.Close()
	return onLockedThread(func() error {
		if err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter the network namespace %s: %w", netnsPath, err)
		}
		return work()
	})
}

// onLockedThread runs work on a thread whose network namespace it may change. The thread is
// restored afterwards rather than ended, because its end would send the parent-death
// signal to any child that it once forked.
func onLockedThread(work func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		home, err := os.Open(threadNetns)
		if err != nil {
			runtime.UnlockOSThread()
			result <- err
			return
		}
		defer home.Close()
		err = work()
		// A thread that cannot be restored stays locked, and so ends with this goroutine.
		if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
		result <- err
	}()
	return <-result
}

// openOrMakeNetns makes path a namespace if it is not one, as after a reboot.
// The allocation's link on the host may be nil.
func openOrMakeNetns(path string, link netlink.Link) (*os.File, error) {
	var fs unix.Statfs_t
	if unix.Statfs(path, &fs) == nil && fs.Type == unix.NSFS_MAGIC {
		return os.Open(path)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return nil, err
	}
	if remount(path, link) {
		return os.Open(path)
	}
	err := onLockedThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		allowLowPortsAndPing()
		return unix.Mount(threadNetns, path, "", unix.MS_BIND, "")
	})
	if err != nil {
		return nil, err
	}
	return os.Open(path)
}

// remount looks among running processes for the namespace at the far end of
// link. A node that a service manager restarts in a new mount namespace has
// lost its mounts, while its tasks still use their networks.
func remount(path string, link netlink.Link) bool {
	if link == nil {
		return false
	}
	candidates, _ := filepath.Glob("/proc/[0-9]*/ns/net")
	for _, candidate := range candidates {
		ns, err := os.Open(candidate)
		if err != nil {
			continue
		}
		found := peerIsIn(link, ns) && unix.Mount(fmt.Sprint("/proc/self/fd/", ns.Fd()), path, "", unix.MS_BIND, "") == nil
		ns.Close()
		if found {
			return true
		}
	}
	return false
}

// peerIsIn reports whether the peer of link is in ns.
func peerIsIn(link netlink.Link, ns *os.File) bool {
	id, err := netlink.GetNetNsIdByFd(int(ns.Fd()))
	return err == nil && id >= 0 && id == link.Attrs().NetNsID
}

// MakeLoopbackNetns makes path a network namespace that has only loopback, unless it is one.
func MakeLoopbackNetns(path string) error {
	ns, err := openOrMakeNetns(path, nil)
	if err != nil {
		return fmt.Errorf("make a network namespace: %w", err)
	}
	ns.Close()
	return inNetns(path, func() error { return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}) })
}

// RemoveNetns unmounts and deletes the namespace at path, if there is one.
func RemoveNetns(path string) error {
	// If it stays mounted, Remove reports the error.
	_ = unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	return allocdir.IgnoreNotExist(os.Remove(path))
}
