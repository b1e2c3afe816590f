package host

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/sock"
	"github.com/troupe/troupe/internal/world/bridge"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

var errPortsTaken = errors.New("in use by another allocation or program")

// claims holds ports for allocations. A claim leaves the port itself free for the
// task; other nodes see it through reserve.
type claims struct {
	mu   sync.Mutex
	held map[int]*claim // by port
}

type claim struct {
	users       []portUser
	udpHeld     map[string]bool // the addresses on which another program had the UDP port
	reservation *os.File        // nil, which is safe to close, if an adopted port was reserved by someone else
}

type portUser struct {
	alloc messages.AllocID
	ip    string
}

// overlaps reports whether two addresses cannot both be bound.
func overlaps(a, b string) bool {
	everywhere := func(ip string) bool { return ip == "" || ip == "0.0.0.0" || ip == "::" }
	return a == b || everywhere(a) || everywhere(b)
}

func (c *claims) claim(e effect.ClaimPorts) (taken []int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.dropUnused()
	for _, port := range e.Ports {
		err := c.checkFree(e, port)
		switch {
		case err == nil || e.Adopt:
		case errors.Is(err, syscall.EADDRINUSE):
			taken = append(taken, port.Port)
		case errors.Is(err, syscall.EADDRNOTAVAIL):
			return nil, fmt.Errorf("port %q: this machine has no address %s; check the node's address and host networks", port.Label, port.IP)
		default:
			return nil, fmt.Errorf("port %q: %w", port.Label, err)
		}
	}
	if len(taken) > 0 {
		slices.Sort(taken)
		taken = slices.Compact(taken)
		return taken, fmt.Errorf("port %s: %w", joinInts(taken), errPortsTaken)
	}
	c.removeUser(e.Alloc)
	for _, port := range e.Ports {
		c.held[port.Port].users = append(c.held[port.Port].users, portUser{e.Alloc, port.IP})
	}
	return nil, nil
}

// checkFree reserves a port, and checks that the allocation can use it.
func (c *claims) checkFree(e effect.ClaimPorts, port messages.HostPort) (err error) {
	alloc, held := e.Alloc, c.held[port.Port]
	if held == nil {
		held = &claim{udpHeld: map[string]bool{}}
		c.held[port.Port] = held
		if held.reservation, err = reserve(port.Port); err != nil {
			return err
		}
	}
	if e.Adopt || slices.Contains(held.users, portUser{alloc, port.IP}) {
		return nil
	}
	if slices.ContainsFunc(held.users, func(u portUser) bool { return u.alloc != alloc && overlaps(u.ip, port.IP) }) {
		return syscall.EADDRINUSE
	}
	// The task may be allowed to bind a port that the agent may not.
	if err := held.probe(port, slices.Contains(e.Fixed, port.Port)); !errors.Is(err, syscall.EACCES) {
		return err
	}
	return nil
}

// probe binds the port for a moment. A job does not say which protocol it uses, so a port that Troupe
// picks must be free for both. One that the job names need only be free for TCP.
func (c *claim) probe(port messages.HostPort, fixed bool) error {
	if port.IP != "" && net.ParseIP(port.IP) == nil {
		return driver.Fatal(fmt.Errorf("%q is not an IP address", port.IP))
	}
	address := net.JoinHostPort(port.IP, strconv.Itoa(port.Port))
	if err := sock.Probe("tcp", address); err != nil {
		return err
	}
	if c.udpHeld[port.IP] = sock.InUse("udp", address); c.udpHeld[port.IP] && !fixed {
		return syscall.EADDRINUSE
	}
	return nil
}

// warnings tells of the ports that an allocation has for TCP alone.
func (c *claims) warnings(alloc messages.AllocID) (texts []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for port, held := range c.held {
		if slices.ContainsFunc(held.users, func(u portUser) bool { return u.alloc == alloc && held.udpHeld[u.ip] }) {
			texts = append(texts, fmt.Sprintf("another program held UDP port %d when the allocation began, so only TCP on that port is the task's", port))
		}
	}
	slices.Sort(texts)
	return texts
}

// portMaps says which ports a bridge maps.
func portMaps(e effect.PrepareAlloc) (ports []bridge.PortMap) {
	for _, port := range e.Ports {
		ip, _ := netip.ParseAddr(port.IP) // Empty means all of the host's addresses.
		ports = append(ports, bridge.PortMap{HostIP: ip, HostPort: port.Port, To: port.To, Widen: !slices.Contains(e.Pinned, port)})
	}
	return ports
}

// reservedAddresses are those of the host networks, which a bridge leaves to the ports that name them.
func reservedAddresses(node messages.Node) (addresses []netip.Addr) {
	for _, text := range node.HostNetworks {
		if ip, _ := netip.ParseAddr(text); ip.Is4() && !ip.IsUnspecified() {
			addresses = append(addresses, ip)
		}
	}
	return addresses
}

func (c *claims) removeUser(alloc messages.AllocID) {
	for _, held := range c.held {
		held.users = slices.DeleteFunc(held.users, func(u portUser) bool { return u.alloc == alloc })
	}
}

// dropUnused gives up the ports that nobody uses.
func (c *claims) dropUnused() {
	for port, held := range c.held {
		if len(held.users) == 0 {
			held.reservation.Close()
			delete(c.held, port)
		}
	}
}

func (c *claims) release(alloc messages.AllocID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.removeUser(alloc)
	c.dropUnused()
}

func (c *claims) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, held := range c.held {
		held.reservation.Close()
	}
	clear(c.held)
}

func joinInts(numbers []int) string {
	text := strconv.Itoa(numbers[0])
	for _, n := range numbers[1:] {
		text += ", " + strconv.Itoa(n)
	}
	return text
}

// checkAddress binds the address, which works only if the machine has it.
func checkAddress(ctx context.Context, address string) error {
	socket, err := new(net.ListenConfig).ListenPacket(ctx, "udp", net.JoinHostPort(address, "0"))
	if errors.Is(err, syscall.EADDRNOTAVAIL) {
		return fmt.Errorf("address %s: %w", address, driver.ErrNotFound)
	} else if err != nil {
		return err
	}
	return socket.Close()
}
