package sock

import (
	"context"
	"errors"
	"net"
	"strings"
	"syscall"
)

// Probe binds a TCP or UDP address for a moment. It blocks forks meanwhile, because a child
// would keep the socket open until it has executed its program.
func Probe(network, address string) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	var config net.ListenConfig
	if strings.HasPrefix(network, "udp") {
		socket, err := config.ListenPacket(context.Background(), network, address)
		if err != nil {
			return err
		}
		return socket.Close()
	}
	listener, err := config.Listen(context.Background(), network, address)
	if err != nil {
		return err
	}
	return listener.Close()
}

// InUse reports whether a program has bound a TCP or UDP address.
func InUse(network, address string) bool {
	return errors.Is(Probe(network, address), syscall.EADDRINUSE)
}
