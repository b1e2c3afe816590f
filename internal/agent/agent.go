// Package agent holds what the daemon and a foreground run share: a
// node, its API and, if it is asked for, a throw-away Consul.
package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/access"
	"github.com/troupe/troupe/internal/agent/config"
	"github.com/troupe/troupe/internal/agent/devconsul"
	"github.com/troupe/troupe/internal/agent/ui/login"
	"github.com/troupe/troupe/internal/version"
)

// The agent's own files in the data directory.
const (
	SocketName   = "agent.sock"
	TokenName    = "token"
	TokensName   = "tokens.json"
	sessionsName = "sessions.json"
)

// Agent is an open node that serves its API.
type Agent struct {
	Node *troupe.Node
	// DevConsul is nil unless the config asks for one.
	DevConsul *devconsul.Agent
	// URL is where the API answers on TCP, or empty.
	URL string

	log         zerolog.Logger
	joined      bool
	tokens      *access.Tokens
	gate        *login.Gate
	tcp         net.Listener    // nil unless the config asks for one
	requests    context.Context // of the API; its end also ends streams and blocking queries
	endRequests context.CancelFunc
	serving     sync.WaitGroup
}

// Start opens the node on the config's data directory, and returns once the API answers.
func Start(ctx context.Context, config config.Config, log zerolog.Logger) (_ *Agent, err error) {
	a := &Agent{log: log, joined: len(config.Node.Cluster.Servers) > 0}
	a.requests, a.endRequests = context.WithCancel(context.Background())
	defer func() {
		if err != nil {
			err = errors.Join(err, a.Close(ctx, troupe.LeaveTasks))
		}
	}()
	if config.DevConsul {
		if a.DevConsul, err = devconsul.Start(ctx, devconsul.Options{Binary: config.Node.Consul.Binary}); err != nil {
			return nil, fmt.Errorf("--dev-consul: %w", err)
		}
		// The address and credentials of another Consul are not for this one.
		given := config.Node.Consul
		config.Node.Consul = troupe.ConsulConfig{
			Address: a.DevConsul.Addr, GRPCAddress: a.DevConsul.GRPCAddr, Binary: given.Binary, MaxConnections: given.MaxConnections,
		}
		config.Node.TaskEnv = slices.DeleteFunc(slices.Clone(config.Node.TaskEnv), func(entry string) bool { return strings.HasPrefix(entry, "CONSUL_") })
		config.Node.TaskEnv = append(config.Node.TaskEnv, "CONSUL_HTTP_ADDR="+a.DevConsul.Addr)
	}
	if a.joined && config.HTTP.Address != "" { // The node tells the servers its port.
		if a.tcp, a.URL, err = listenTCP(config); err != nil {
			return nil, err
		}
		config.Node.Cluster.HTTPAddress, config.Node.Cluster.HTTPTLS = a.tcp.Addr().String(), config.HTTP.CertFile != ""
	}
	config.Node.Logger = log
	opened := make(chan struct{})
	if !a.joined {
		config.Node.TaskAPI = a.taskAPI(opened, config.Node.Identity.Issuer)
	}
	if a.Node, err = troupe.Open(ctx, config.Node); err != nil {
		return nil, err
	}
	close(opened)
	// The node's lock on the directory now covers the socket and the token too.
	if err = a.listen(config); err != nil {
		return nil, err
	}
	return a, nil
}

// Close ends the API, the node and the Consul that it started, in that order.
func (a *Agent) Close(ctx context.Context, mode troupe.CloseMode) (err error) {
	a.endRequests()
	if a.serving.Wait(); a.tcp != nil {
		a.tcp.Close() // It may never have been served.
	}
	if a.Node != nil {
		err = a.Node.Close(ctx, mode)
	}
	if a.DevConsul != nil {
		a.DevConsul.Stop()
	}
	return err
}

// Run is the daemon. It serves until ctx ends, and then leaves the tasks running, unless
// systemd is shutting the machine down. notifySocket is systemd's NOTIFY_SOCKET, or empty.
func Run(ctx context.Context, config config.Config, notifySocket string, log zerolog.Logger) error {
	// The collector's bookkeeping grows with each of its first cycles, so a small start gets only the one below.
	pace := debug.SetGCPercent(400)
	// With a heap this small, the collector would run every 2 MiB and stall each start.
	// It counts the ballast as live, but nothing touches those bytes, so they take no memory.
	ballast := make([]byte, 4<<20)
	defer runtime.KeepAlive(&ballast[0])

	a, err := Start(ctx, config, log)
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	ready := log.Info().Str("version", version.String()).Str("data_dir", config.Node.DataDir).Str("address", a.Node.Info().Address)
	if a.URL != "" {
		ready.Str("http", a.URL)
	}
	if a.DevConsul != nil {
		ready.Str("dev_consul", a.DevConsul.Addr)
	}
	ready.Msg("the agent is ready")
	notify(notifySocket, "READY=1", log)
	a.Node.Warm()
	// An idle agent allocates too little to collect, and would keep the garbage of its start for minutes.
	debug.FreeOSMemory()
	debug.SetGCPercent(pace)
	// A goroutine that waits for the disk keeps its processor for a while. With spare ones, a
	// small machine's cores stay busy during a burst of renders or starts.
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), 8))

	select {
	case <-ctx.Done():
	case <-a.Node.Done():
	}
	notify(notifySocket, "STOPPING=1", log)
	ctx = context.WithoutCancel(ctx)
	if notifySocket != "" && shuttingDown(ctx) {
		return a.suspend(ctx, notifySocket)
	}
	log.Info().Msg("the agent is stopping; its tasks go on")
	closing, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	return a.Close(closing, troupe.LeaveTasks)
}
