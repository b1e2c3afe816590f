package host

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"github.com/troupe/troupe/driver"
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
	reservation *os.File // nil, which is safe to close, if an adopted port was reserved by someone else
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
		err := c.checkFree(e.Alloc, port, e.Adopt)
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

// checkFree reserves a port, and checks that alloc can use it.
func (c *claims) checkFree(alloc messages.AllocID, port messages.HostPort, adopt bool) (err error) {
	held := c.held[port.Port]
	if held == nil {
		held = &claim{}
		c.held[port.Port] = held
		if held.reservation, err = reserve(port.Port); err != nil {
			return err
		}
	}
	if adopt || slices.Contains(held.users, portUser{alloc, port.IP}) {
		return nil
	}
	if slices.ContainsFunc(held.users, func(u portUser) bool { return u.alloc != alloc && overlaps(u.ip, port.IP) }) {
		return syscall.EADDRINUSE
	}
	// The task may be allowed to bind a port that the agent may not.
	if err := probe(port); !errors.Is(err, syscall.EACCES) {
		return err
	}
	return nil
}

// probe binds the port for a moment. It blocks forks meanwhile, because a child
// would keep the socket open until it has executed its program.
func probe(port messages.HostPort) error {
	if port.IP != "" && net.ParseIP(port.IP) == nil {
		return driver.Fatal(fmt.Errorf("%q is not an IP address", port.IP))
	}
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	var config net.ListenConfig
	address := net.JoinHostPort(port.IP, strconv.Itoa(port.Port))
	tcp, err := config.Listen(context.Background(), "tcp", address)
	if err != nil {
		return err
	}
	tcp.Close()
	udp, err := config.ListenPacket(context.Background(), "udp", address)
	if err != nil {
		return err
	}
	return udp.Close()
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
