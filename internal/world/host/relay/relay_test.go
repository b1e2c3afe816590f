package relay

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/internal/sys/sock"
	"github.com/troupe/troupe/internal/test/testenv"
)

// rig is a relay from a unix socket to a TCP server. The test plays both ends.
type rig struct {
	*Relay
	t      *testing.T
	front  net.Listener
	server net.Listener
	logged bytes.Buffer // To be read after Close.
}

func newRig(t *testing.T, maxConns int) *rig {
	r := &rig{t: t}
	var err error
	r.server, err = net.Listen("tcp", fmt.Sprint("127.0.0.1:", testenv.FreePort(t))) // which stays unused once it is closed
	r.must(err)
	r.front, err = sock.Listen(filepath.Join(t.TempDir(), "s"))
	r.must(err)
	r.Relay = Serve(r.front, func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", r.server.Addr().String())
	}, cmp.Or(maxConns, 256), zerolog.New(zerolog.SyncWriter(&r.logged)))
	t.Cleanup(func() {
		r.Close(0)
		r.server.Close()
	})
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) adopt(conn net.Conn, err error) net.Conn {
	r.t.Helper()
	r.must(err)
	r.must(conn.SetDeadline(time.Now().Add(time.Minute)))
	r.t.Cleanup(func() { conn.Close() })
	return conn
}

func (r *rig) dial() *net.UnixConn {
	return r.adopt(sock.Dial(r.t.Context(), r.front.Addr().String())).(*net.UnixConn)
}

func (r *rig) pair() (client *net.UnixConn, server *net.TCPConn) {
	return r.dial(), r.adopt(r.server.Accept()).(*net.TCPConn)
}

type halfCloser interface {
	net.Conn
	CloseWrite() error
}

// send checks that data and then the end of the stream get from one end to the other.
func (r *rig) send(from, to halfCloser, data []byte) {
	r.t.Helper()
	go func() {
		_, _ = from.Write(data) // A failure shows at the other end.
		_ = from.CloseWrite()
	}()
	got, err := io.ReadAll(to)
	r.must(err)
	if !bytes.Equal(got, data) {
		r.t.Fatalf("%d bytes arrived, which differ from the %d sent", len(got), len(data))
	}
}

func TestBytesAndHalfClosesPassBothWays(t *testing.T) {
	r := newRig(t, 0)
	data := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)

	client, server := r.pair()
	r.send(client, server, data)
	r.send(server, client, data[1:])
	client, server = r.pair()
	r.send(server, client, data)
	r.send(client, server, data[1:])
	if forced := r.Close(time.Minute); forced != 0 {
		t.Errorf("%d connections stayed open", forced)
	}
}

func TestOrdinaryDisconnectsAreQuietAndReleaseBothSides(t *testing.T) {
	r := newRig(t, 0)

	client, server := r.pair() // The client leaves in the middle of an answer.
	client.Close()
	for {
		if _, err := server.Write(make([]byte, 1<<16)); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal("the upstream connection was kept")
		} else if err != nil {
			break
		}
	}

	client, server = r.pair() // The server resets.
	_, err := client.Write([]byte("?"))
	r.must(err)
	_, err = server.Read(make([]byte, 1))
	r.must(err)
	r.must(server.SetLinger(0))
	server.Close()
	_, err = io.ReadAll(client)
	r.must(err)
	client.Close()

	if forced := r.Close(time.Minute); forced != 0 || r.logged.Len() > 0 {
		t.Errorf("%d connections stayed open, and the log has %q", forced, r.logged.String())
	}
}

// Consul holds a blocking query open until its wait ends, whatever the client does.
func TestAClientThatHasGoneIsNotWaitedFor(t *testing.T) {
	r := newRig(t, 0)
	client, server := r.pair()
	_, err := client.Write([]byte("last words"))
	r.must(err)
	client.Close()
	if got, err := io.ReadAll(server); err != nil || string(got) != "last words" {
		t.Errorf("the server got %q, %v", got, err)
	}
	if forced := r.Close(10 * time.Second); forced != 0 || r.logged.Len() > 0 {
		t.Errorf("%d connections stayed open, and the log has %q", forced, r.logged.String())
	}
}

func TestAFailedDialClosesTheClientAndWarns(t *testing.T) {
	r := newRig(t, 1)
	r.server.Close()
	for range 2 { // The second needs the slot of the first.
		_, err := io.ReadAll(r.dial())
		r.must(err)
	}
	r.Close(time.Minute)
	if got := strings.Count(r.logged.String(), "connection refused"); got != 2 {
		t.Errorf("the log has %q", r.logged.String())
	}
}

func TestClientsBeyondTheLimitWait(t *testing.T) {
	r := newRig(t, 1)
	first, firstServer := r.pair()
	second := r.dial()
	listener := r.server.(*net.TCPListener)
	r.must(listener.SetDeadline(time.Now().Add(100 * time.Millisecond)))
	if _, err := listener.Accept(); err == nil {
		t.Fatal("a second connection was relayed")
	}
	r.must(listener.SetDeadline(time.Now().Add(time.Minute)))
	first.Close()
	firstServer.Close()
	r.send(second, r.adopt(listener.Accept()).(*net.TCPConn), []byte("my turn"))
}

func TestCloseLetsConnectionsFinish(t *testing.T) {
	r := newRig(t, 0)
	client, server := r.pair()
	forced := make(chan int)
	go func() { forced <- r.Close(time.Hour) }()
	if err := r.Wait(t.Context()); err != nil {
		t.Errorf("Close was reported as a failure: %v", err)
	}
	if _, err := sock.Dial(t.Context(), r.front.Addr().String()); err == nil {
		t.Error("a closing relay took a connection")
	}
	r.send(client, server, []byte("last question"))
	r.send(server, client, []byte("last answer"))
	if n := <-forced; n != 0 {
		t.Errorf("forced %d", n)
	}
}

func TestCloseEndsWhatOutlastsTheGrace(t *testing.T) {
	r := newRig(t, 0)
	client, server := r.pair()
	r.pair()
	if forced := r.Close(time.Millisecond); forced != 2 || r.logged.Len() > 0 {
		t.Errorf("forced %d, want 2; the log has %q", forced, r.logged.String())
	}
	for _, end := range []net.Conn{client, server} {
		_, err := io.ReadAll(end)
		r.must(err)
	}
}

func TestCloseAbandonsAStuckDial(t *testing.T) {
	r := newRig(t, 0)
	front, err := net.Listen("tcp", "127.0.0.1:0")
	r.must(err)
	stuck := Serve(front, func(ctx context.Context) (net.Conn, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}, 1, zerolog.Nop())
	r.adopt(net.Dial("tcp", front.Addr().String()))
	testenv.Eventually(t, "the dial", func() bool { return len(stuck.slots) == 1 })
	if forced := stuck.Close(0); forced != 1 {
		t.Errorf("forced %d, want 1", forced)
	}
}

func TestAFailedListenerIsReportedAndConnectionsGoOn(t *testing.T) {
	r := newRig(t, 0)
	client, server := r.pair()
	r.front.Close()
	if err := r.Wait(t.Context()); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Wait gave %v", err)
	}
	r.send(client, server, []byte("still here"))
}
