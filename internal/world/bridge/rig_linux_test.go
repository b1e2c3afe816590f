package bridge

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/test/testenv"
)

// The host and its neighbour are both namespaces that the test makes.
const (
	hostIP      = "192.0.2.1"
	neighbourIP = "192.0.2.2"
)

var protocols = []string{"tcp", "udp"}

// rig is a host with one neighbour. A place is the path of a network namespace.
type rig struct {
	*testing.T
	dir             string
	host, neighbour string
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, dir: t.TempDir(), host: threadNetns, neighbour: filepath.Join(t.TempDir(), "neighbour")}
	ns, err := openOrMakeNetns(r.neighbour, nil)
	r.must(err)
	ns.Close()
	t.Cleanup(func() { r.must(RemoveNetns(r.neighbour)) })
	r.run(r.host, "ip link add uplink type veth peer name eth0 netns "+r.neighbour)
	r.run(r.host, "ip address add "+hostIP+"/24 dev uplink", "ip link set uplink up")
	r.run(r.neighbour, "ip address add "+neighbourIP+"/24 dev eth0", "ip link set eth0 up")
	r.set(r.host, "ipv4/ip_forward", "0")
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) run(place string, commands ...string) string {
	r.Helper()
	var all strings.Builder
	for _, command := range commands {
		words := strings.Fields(command)
		cmd := exec.Command(testenv.Binary(r, words[0]), words[1:]...)
		cmd.Stdout, cmd.Stderr = &all, &all
		if err := inNetns(place, cmd.Run); err != nil {
			r.Fatalf("%s: %v\n%s", command, err, all.String())
		}
	}
	return all.String()
}

func (r *rig) set(place, setting, value string) {
	r.Helper()
	r.must(inNetns(place, func() error { return os.WriteFile("/proc/sys/net/"+setting, []byte(value), 0) }))
}

// node returns a new Bridge, as a started or restarted node would make.
func (r *rig) node(config Config) *Bridge {
	r.Helper()
	config.Dir = r.dir
	b, err := New(config)
	r.must(err)
	r.Cleanup(func() { r.sweep(b) })
	return b
}

func (r *rig) sweep(b *Bridge) {
	r.Helper()
	ids, err := b.List()
	r.must(err)
	for _, id := range ids {
		r.must(b.Teardown(id))
	}
}

// start attaches an allocation that serves its id on port 80.
func (r *rig) start(b *Bridge, id string, ports ...PortMap) attachment {
	r.Helper()
	a, err := setUp(b, id, ports)
	r.must(err)
	r.serve(a.NetnsPath, ":80", id)
	return a
}

func port(hostIP string, hostPort int) PortMap {
	return PortMap{HostIP: netip.MustParseAddr(hostIP), HostPort: hostPort, To: 80}
}

// serve answers TCP and UDP with its name and the client's address.
func (r *rig) serve(place, address, name string) {
	r.Helper()
	var stream net.Listener
	var packets net.PacketConn
	r.must(inNetns(place, func() (err error) {
		if stream, err = net.Listen("tcp4", address); err == nil {
			packets, err = net.ListenPacket("udp4", address)
		}
		return err
	}))
	r.Cleanup(func() {
		stream.Close()
		packets.Close()
	})
	answer := func(client net.Addr) []byte {
		return fmt.Append(nil, name, " saw ", netip.MustParseAddrPort(client.String()).Addr())
	}
	go func() {
		for conn, err := stream.Accept(); err == nil; conn, err = stream.Accept() {
			go func() {
				defer conn.Close()
				for _, err := conn.Read([]byte{0}); err == nil; _, err = conn.Read([]byte{0}) {
					_, _ = conn.Write(answer(conn.RemoteAddr()))
				}
			}()
		}
	}()
	go func() {
		for _, client, err := packets.ReadFrom([]byte{0}); err == nil; _, client, err = packets.ReadFrom([]byte{0}) {
			_, _ = packets.WriteTo(answer(client), client)
		}
	}()
}

const attemptTime = 200 * time.Millisecond

// exchange returns a server's answer, or nothing.
func exchange(conn net.Conn, wait time.Duration) string {
	_ = conn.SetDeadline(time.Now().Add(wait))
	_, _ = io.WriteString(conn, "?")
	answer := make([]byte, 100)
	n, _ := conn.Read(answer)
	return string(answer[:n])
}

func (r *rig) ask(place, protocol, address string) string {
	ctx, cancel := context.WithTimeout(r.Context(), attemptTime)
	defer cancel()
	conn, err := Dial(ctx, place, protocol, address)
	if err != nil {
		return ""
	}
	defer conn.Close()
	return exchange(conn, attemptTime)
}

func (r *rig) reaches(place, address, want string) {
	r.Helper()
	for _, protocol := range protocols {
		var got string
		testenv.Eventually(r, fmt.Sprintf("%q from %s %s", want, protocol, address), func() bool {
			got = r.ask(place, protocol, address)
			return got != ""
		})
		if !strings.HasPrefix(got, want) {
			r.Errorf("%s %s answered %q, want %q", protocol, address, got, want)
		}
	}
}

func (r *rig) cannotReach(place, address string) {
	r.Helper()
	for _, protocol := range protocols {
		if got := r.ask(place, protocol, address); got != "" {
			r.Errorf("%s %s answered %q, want no answer", protocol, address, got)
		}
	}
}

// footprint describes all that the package can leave on the host.
func (r *rig) footprint() string {
	r.Helper()
	links, err := net.Interfaces()
	r.must(err)
	var names []string
	for _, link := range links {
		names = append(names, link.Name)
	}
	files, err := os.ReadDir(r.dir)
	r.must(err)
	mounts, err := os.ReadFile("/proc/self/mounts")
	r.must(err)
	return fmt.Sprintln(names, files, strings.Count(string(mounts), r.dir), "mounts") + r.run(r.host, "nft --stateless list ruleset")
}

func (r *rig) unchanged(before, after string) {
	r.Helper()
	if before != after {
		r.Errorf("the host had\n%s\nand now has\n%s", before, after)
	}
}

func (r *rig) refused(err error, want string) {
	r.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		r.Errorf("got error %v, want one with %q", err, want)
	}
}

type attachment struct {
	Address   netip.Addr
	NetnsPath string
}

func setUp(b *Bridge, id string, ports []PortMap) (attachment, error) {
	address, err := b.Setup(id, ports)
	return attachment{address, b.NetnsPath(id)}, err
}
