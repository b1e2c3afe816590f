package host

import (
	"testing"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/driver/drivertest"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/internal/world/drivers/rawexec"
	"github.com/troupe/troupe/internal/world/keeper"
)

func TestRawExecKeepsTheDriversContract(t *testing.T) {
	r := newRig(t)
	must(t, drivertest.Check(t.Context(), drivertest.Subject{
		Driver:  r.config.Drivers["raw_exec"],
		Runs:    `{"command": "sleep", "args": ["600"]}`,
		Exits:   `{"command": "sh", "args": ["-c", "echo hello; exit 3"]}`,
		Invalid: `{"args": []}`,
		Exec:    []string{"sh", "-c", "echo hello; exit 3"},
		Reopen: func() (driver.Driver, error) {
			k := keeper.NewClient(r.dir+"/keeper", zerolog.Nop())
			t.Cleanup(k.Close)
			return rawexec.New(k, driverconfig.Consents{Flags: map[string]bool{"raw_exec.enabled": true}}), nil
		},
	}))
}
