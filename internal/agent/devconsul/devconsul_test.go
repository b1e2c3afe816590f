package devconsul_test

import (
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/internal/agent/devconsul"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestUsualPortsWhenFreeAndOthersWhenNot(t *testing.T) {
	if !testenv.InNetns(t) {
		return
	}
	start := func() *devconsul.Agent {
		agent, err := devconsul.Start(t.Context(), devconsul.Options{Binary: testenv.Binary(t, "consul")})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(agent.Stop)
		return agent
	}
	first, second := start(), start()
	if first.Addr != "127.0.0.1:8500" || first.GRPCAddr != "127.0.0.1:8502" || second.Addr == first.Addr || second.GRPCAddr == first.GRPCAddr {
		t.Errorf("the agents are at %+v and %+v", first, second)
	}
	for _, agent := range []*devconsul.Agent{first, second} {
		client, err := api.NewClient(&api.Config{Address: agent.Addr})
		if err == nil {
			_, _, err = client.Agent().ConnectCALeaf("web", nil)
		}
		if err != nil {
			t.Errorf("Connect does not work: %v", err)
		}
		if group, _ := syscall.Getpgid(agent.PID()); group == syscall.Getpgrp() {
			t.Error("Ctrl-C would reach the agent")
		}
		agent.Stop()
		<-agent.Exited()
		if _, err := net.Dial("tcp", agent.Addr); err == nil {
			t.Error("a stopped agent still listens")
		}
	}
}

func TestFailuresNameTheirCause(t *testing.T) {
	if !testenv.InNetns(t) {
		return
	}
	consul := testenv.Binary(t, "consul")
	t.Setenv("PATH", t.TempDir())
	for want, opts := range map[string]devconsul.Options{
		"needs the consul program": {},
		"no_such_setting":          {Binary: consul, HCL: []string{"no_such_setting = 1"}},
	} {
		if _, err := devconsul.Start(t.Context(), opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
}
