package agent

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"github.com/troupe/troupe/internal/agent/access"
)

const (
	// maxConnections is the most on the TCP address. They get a quarter of the descriptors at most.
	maxConnections = 1024
	// maxStrangers is the most of them that have not shown a token yet.
	maxStrangers = 128
	// tokenShare divides the connections into what one token can keep, unless it is an admin's. Its others stay strangers.
	tokenShare = 4
)

// limitListener bounds the connections of a TCP listener. It makes room by closing one that has
// not shown a token, so that no number of those keeps out a client that has one.
type limitListener struct {
	*net.TCPListener
	max, maxStrangers int

	mu        sync.Mutex
	open      int
	strangers []*limitedConn // oldest first
	held      map[string]int // by the id of a token that has only its share
}

type limitedConn struct {
	*net.TCPConn
	listener *limitListener
	client   netip.Prefix
	holder   string // as in held, or empty
	release  sync.Once
}

func limit(listener *net.TCPListener) *limitListener {
	l := &limitListener{TCPListener: listener, max: maxConnections, maxStrangers: maxStrangers, held: map[string]int{}}
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) == nil {
		l.max = int(min(maxConnections, files.Cur/4))
	}
	return l
}

func (l *limitListener) Accept() (net.Conn, error) {
	for {
		tcp, err := l.AcceptTCP()
		if err != nil {
			return nil, err
		}
		conn := &limitedConn{TCPConn: tcp, listener: l, client: clientOf(tcp)}
		evicted := l.add(conn)
		if evicted != nil {
			evicted.Close()
		}
		if evicted != conn {
			return conn, nil
		}
	}
}

// clientOf takes an IPv6 network for one client, since a machine may use any of its addresses.
func clientOf(conn *net.TCPConn) netip.Prefix {
	remote, _ := conn.RemoteAddr().(*net.TCPAddr)
	ip := remote.AddrPort().Addr().Unmap().WithZone("")
	return netip.PrefixFrom(ip, min(ip.BitLen(), 64)).Masked()
}

// add counts a connection. Over a limit, it returns the oldest stranger of the client that has most.
func (l *limitListener) add(conn *limitedConn) (evicted *limitedConn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open, l.strangers = l.open+1, append(l.strangers, conn)
	if l.open <= l.max && len(l.strangers) <= l.maxStrangers {
		return nil
	}
	counts := map[netip.Prefix]int{}
	for _, c := range l.strangers {
		counts[c.client]++
	}
	return slices.MaxFunc(l.strangers, func(a, b *limitedConn) int { return counts[a.client] - counts[b.client] })
}

// trust keeps the connection from being evicted. With a holder, it does so only within that one's share.
func (c *limitedConn) trust(holder string) {
	l := c.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.Index(l.strangers, c)
	if i < 0 || holder != "" && l.held[holder] >= l.max/tokenShare {
		return
	}
	if l.strangers, c.holder = slices.Delete(l.strangers, i, i+1), holder; holder != "" {
		l.held[holder]++
	}
}

func (c *limitedConn) Close() error {
	c.release.Do(func() {
		c.trust("")
		l := c.listener
		l.mu.Lock()
		defer l.mu.Unlock()
		l.open--
		if l.held[c.holder]--; l.held[c.holder] <= 0 {
			delete(l.held, c.holder)
		}
	})
	return c.TCPConn.Close()
}

type connKey struct{}

// withConn lets a request's handler find its connection.
func withConn(ctx context.Context, conn net.Conn) context.Context {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return context.WithValue(ctx, connKey{}, conn)
}

// trusting trusts the connection of each request whose caller is known.
func trusting(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if access.From(r.Context()).May(access.Health) {
			trust(r)
		}
		next.ServeHTTP(w, r)
	})
}

func trust(r *http.Request) {
	var holder string
	if caller := access.From(r.Context()); !caller.May(access.Admin) {
		holder = caller.ID
	}
	if conn, ok := r.Context().Value(connKey{}).(*limitedConn); ok {
		conn.trust(holder)
	}
}
