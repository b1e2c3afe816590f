//go:build !linux

package keeper

import (
	"errors"
	"net"

	"github.com/troupe/troupe/driver"
)

// RunIfHelper returns at once, because only Linux has a keeper.
func RunIfHelper() {}

func launch(string) (net.Conn, error) {
	return nil, driver.Fatal(errors.New("running tasks needs Linux"))
}
