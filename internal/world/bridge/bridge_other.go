//go:build !linux

package bridge

import (
	"context"
	"errors"
	"net"
	"net/netip"
)

var errNotLinux = errors.New(`bridge networking needs Linux; use network mode "host" here`)

// Available returns the reason why this process cannot use a bridge.
func Available() error { return errNotLinux }

// Dial fails: only Linux has network namespaces.
func Dial(context.Context, string, string, string) (net.Conn, error) { return nil, errNotLinux }

// MakeLoopbackNetns fails: only Linux has network namespaces.
func MakeLoopbackNetns(string) error { return errors.ErrUnsupported }

// RemoveNetns has nothing to remove.
func RemoveNetns(string) error { return nil }

func (*Bridge) setup(owner, []mapping) (netip.Addr, error) { return netip.Addr{}, errNotLinux }

type watches struct{}

// Watch fails: only Linux has a bridge.
func (*Bridge) Watch(context.Context, string) error { return errNotLinux }

func (*Bridge) detach(owner) error { return errNotLinux }

func locked(func() error) error { return errNotLinux }

func (*Bridge) linkOwners() ([]owner, error) { return nil, nil }

func (*Bridge) conflict() error { return errNotLinux }
