package linklocal

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"testing"
)

// No test here opens a socket: the resolver and the dialler are fakes.
func TestAGuardedHostIsNeverDialled(t *testing.T) {
	errDialled := errors.New("dialled")
	guard := Guard{
		Dial: func(context.Context, string, string) (net.Conn, error) { return nil, errDialled },
		Lookup: func(_ context.Context, _, host string) ([]netip.Addr, error) {
			if host == "alias.test" {
				return []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("::ffff:169.254.1.1")}, nil
			}
			return nil, errors.New("no such host")
		},
	}
	allowing := guard
	allowing.Allow = true
	for hosts, want := range map[string]error{
		`169.254.169.254 169.254.0.1 fe80::1 FE80::1%eth0 ::ffff:169.254.169.254 ::ffff:a9fe:a9fe 64:ff9b::a9fe:a9fe fd00:ec2::254
		100.100.100.200 168.63.129.16 192.0.0.192 2852039166 0xA9FEA9FE 0251.0376.0251.0376 169.254.43518 169.16689662
		169.254.169.254. Metadata.Google.Internal. alias.test`: ErrRefused,
		"127.0.0.1 ::1 10.0.0.1 169.255.0.1 100.100.100.100 fd00::1 ::ffff:192.0.2.1 169.254.1.1.test unknown.test": errDialled,
	} {
		for host := range strings.FieldsSeq(hosts) {
			address := net.JoinHostPort(host, "80")
			if _, err := guard.DialContext(t.Context(), "tcp", address); !errors.Is(err, want) {
				t.Errorf("%s: got %v, want %v", host, err, want)
			}
			if _, err := allowing.DialContext(t.Context(), "tcp", address); !errors.Is(err, errDialled) {
				t.Errorf("%s with the consent: %v", host, err)
			}
		}
	}
}

func TestTheResolvedAddressIsCheckedAgain(t *testing.T) {
	for address, want := range map[string]error{"169.254.169.254:80": ErrRefused, "[fe80::1%lo]:80": ErrRefused, "192.0.2.1:80": nil} {
		if err := (Guard{}).control("tcp", address, nil); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", address, err, want)
		}
	}
}
