package devconsul_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/troupe/troupe/internal/agent/devconsul"
	"github.com/troupe/troupe/internal/test/testenv"
)

// newerConsul stands in for Consul 1.14 on a machine where port 8503 is taken. It hands the rest to the real one.
const newerConsul = `#!/bin/sh
[ "$1" = version ] && echo "Consul v1.14.0" && exit
case "$*" in *"grpc_tls = -1"*) ;; *) echo "listen tcp 127.0.0.1:8503: bind: address already in use" >&2; exit 1 ;; esac
for arg; do shift; case "$arg" in *grpc_tls*) arg="ports {}" ;; esac; set -- "$@" "$arg"; done
exec %q "$@"`

func TestANewerConsulOpensNoGRPCTLSPort(t *testing.T) {
	if !testenv.InNetns(t) {
		return
	}
	program := filepath.Join(t.TempDir(), "consul")
	testenv.Check(t, testenv.WriteProgram(program, fmt.Appendf(nil, newerConsul, testenv.Binary(t, "consul"))))
	agent, err := devconsul.Start(t.Context(), devconsul.Options{Binary: program})
	testenv.Check(t, err)
	agent.Stop()
}
