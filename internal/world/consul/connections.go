package consul

import (
	"net"
	"sync"
	"sync/atomic"
)

// connections counts how often the pool has lost all its connections. That is the only sign of a
// Consul agent that restarts between two requests, since its API has no start time.
type connections struct {
	open       atomic.Int64
	reconnects atomic.Int64 // connections that were made while none was open
}

func (c *connections) track(conn net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	if c.open.Add(1) == 1 {
		c.reconnects.Add(1)
	}
	return trackedConn{conn, sync.OnceFunc(func() { c.open.Add(-1) })}, nil
}

type trackedConn struct {
	net.Conn
	closed func()
}

func (c trackedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}
