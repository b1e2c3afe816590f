package main

import (
	"context"
	"crypto/rand"
	"net"
	"net/http"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/sys/sock"
)

const (
	largeValue  = 500 << 10 // just under Consul's limit
	proxyWindow = 500 * time.Millisecond
)

// proxy reads from Consul directly, and through the socket of a bridged allocation.
func (t *trial) proxy() {
	job := bareJob("proxy", 1, t.work.task(), t.tasks.fifo.Name())
	group := job.TaskGroups[0]
	group.Networks = []*api.NetworkResource{{Mode: "bridge"}}
	group.Services = []*api.Service{{Name: serviceName, PortLabel: "8080", TaskName: "task", Connect: &api.ConsulConnect{Native: true}}}
	t.submit(job)
	ids := t.allocIDs(job)
	socket := t.path("data/alloc/" + ids[0] + "/alloc/tmp/consul_http.sock")
	proxied := newClient(t.ctx, consulAddr)
	proxied.http.Transport = &http.Transport{
		DisableCompression: true,
		DialContext:        func(ctx context.Context, _, _ string) (net.Conn, error) { return sock.Dial(ctx, socket) },
	}
	t.phase("proxy", func() {
		t.compareReads(proxied, largeValue, largeValue, directBytes, proxiedBytes)
		t.compareReads(proxied, 16, 1, directRequests, proxiedRequests)
	})
	proxied.http.CloseIdleConnections()
	t.finish(job)
}

// compareReads records how fast one connection reads a value of some size. Each read counts as worth units.
func (t *trial) compareReads(proxied client, size int, worth float64, directRate, proxiedRate measure) {
	value := make([]byte, size)
	rand.Read(value)
	t.consul.send(http.MethodPut, "/v1/kv/value", value)
	rate := func(c client, m measure) {
		reads, began := 0.0, time.Now()
		for ; time.Since(began) < proxyWindow; reads++ {
			c.send(http.MethodGet, "/v1/kv/value?raw", nil)
		}
		t.record(m, reads*worth/time.Since(began).Seconds())
	}
	rate(t.consul, directRate)
	rate(proxied, proxiedRate)
}
