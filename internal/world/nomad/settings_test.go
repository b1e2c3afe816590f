package nomad_test

import (
	"testing"

	"github.com/troupe/troupe/internal/world/nomad"
)

func TestReservedPortsAreWhatServersCanRead(t *testing.T) {
	for ports, valid := range map[string]bool{
		"": true, "22": true, "22, 8000-8100": true, "80-80": true,
		"8100-8000": false, "8000 - 8100": false, "22,": false, "0": false, "1-65536": false, "1-2-3": false,
	} {
		if err := (nomad.Settings{Reserved: nomad.Reserved{Ports: ports}}).Check(); (err == nil) != valid {
			t.Errorf("%q: the error is %v", ports, err)
		}
	}
}
