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
func (t *trial) proxy() error {
	job := bareJob("proxy", 1, t.work.task(), t.tasks.fifo.Name())
	group := job.TaskGroups[0]
	group.Networks = []*api.NetworkResource{{Mode: "bridge"}}
	group.Services = []*api.Service{{Name: serviceName, PortLabel: "8080", TaskName: "task", Connect: &api.ConsulConnect{Native: true}}}
	if _, err := t.submit(job); err != nil {
		return err
	}
	ids, err := t.allocIDs(job)
	if err != nil {
		return err
	}
	socket := t.path("data/alloc/" + ids[0] + "/alloc/tmp/consul_http.sock")
	proxied := newClient(consulAddr)
	proxied.http.Transport = &http.Transport{
		DisableCompression: true,
		DialContext:        func(ctx context.Context, _, _ string) (net.Conn, error) { return sock.Dial(ctx, socket) },
	}
	err = t.phase("proxy", func() error {
		if err := t.compareReads(proxied, largeValue, largeValue, directBytes, proxiedBytes); err != nil {
			return err
		}
		return t.compareReads(proxied, 16, 1, directRequests, proxiedRequests)
	})
	if err != nil {
		return err
	}
	proxied.http.CloseIdleConnections()
	_, err = t.finish(job)
	return err
}

// compareReads records how fast one connection reads a value of some size. Each read counts as worth units.
func (t *trial) compareReads(proxied client, size int, worth float64, directRate, proxiedRate measure) error {
	value := make([]byte, size)
	rand.Read(value)
	if err := t.consul.send(t.ctx, http.MethodPut, "/v1/kv/value", value); err != nil {
		return err
	}
	rate := func(c client, m measure) error {
		reads, began := 0.0, time.Now()
		for ; time.Since(began) < proxyWindow; reads++ {
			if err := c.send(t.ctx, http.MethodGet, "/v1/kv/value?raw", nil); err != nil {
				return err
			}
		}
		t.record(m, reads*worth/time.Since(began).Seconds())
		return nil
	}
	if err := rate(t.consul, directRate); err != nil {
		return err
	}
	return rate(proxied, proxiedRate)
}
