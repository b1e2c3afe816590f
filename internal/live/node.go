// Package live is the backend of a node on a real machine. It opens the data directory,
// connects the parts of the world to each other, and starts the actors' loop on them.
package live

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/world/nomad"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/engine/backend"
	"github.com/troupe/troupe/internal/engine/eventlog"
	"github.com/troupe/troupe/internal/engine/journal"
	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/state/specs"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/internal/state/variables"
	"github.com/troupe/troupe/internal/sys/fingerprint"
	"github.com/troupe/troupe/internal/sys/logqueue"
	"github.com/troupe/troupe/internal/sys/logs"
	"github.com/troupe/troupe/internal/world"
	"github.com/troupe/troupe/internal/world/consul"
	"github.com/troupe/troupe/internal/world/drivers"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/internal/world/host"
	"github.com/troupe/troupe/internal/world/identity"
	"github.com/troupe/troupe/internal/world/keeper"
	"github.com/troupe/troupe/internal/world/template"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/internal/world/vault"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// Config is a validated troupe.Config, which documents the settings. The parts' configs
// hold only settings; Open adds their directories and their references to each other.
type Config struct {
	DataDir     string
	StartAfresh bool
	// Node has the settings for the actors. An empty Name or Address is taken from the machine.
	Node messages.Node

	Drivers    map[string]driver.Driver // the embedder's own
	Consents   driverconfig.Consents
	Docker     drivers.DockerConfig
	Consul     consul.Settings
	Vault      vault.Settings
	Cluster    nomad.Settings
	Identities identity.Settings // without an Issuer, the node signs
	Signing    Signing
	Templates  template.Config
	Host       host.Config

	JournalSize    int64
	DisableJournal bool
	WallClock      func() time.Time
	Logger         zerolog.Logger
}

// Node is a [backend.Backend] with real files and processes.
type Node struct {
	config Config
	info   messages.Node // as it was at the start; the address may have changed since
	view   *view.View

	store     *store.Store
	secrets   *secret.Store
	tokens    *tokens.Store
	specs     *specs.Store
	variables *variables.Store
	catalog   *variables.Catalog

	consul    *consul.Client
	services  *consul.World
	keeper    *keeper.Client
	drivers   map[string]driver.Driver
	host      *host.World
	templates *template.World
	cluster   *nomad.World     // nil unless the node is joined
	signer    *identity.Signer // nil if the node has another issuer
	logs      *logs.Watcher
	meters    *meters
	backups   atomic.Int32 // being written
	closers   []func()     // of the parts of the world that have been made

	loop     *world.Dispatcher
	now      func() messages.Time // the actors' clock
	events   *eventlog.Log
	journal  *journal.Writer // nil if it is disabled
	logQueue *logqueue.Queue // in front of the caller's logger
	logging  sync.WaitGroup  // until the last event has been logged
}

// Open starts a node, and returns once the jobs on disk are in its view.
func Open(ctx context.Context, config Config) (*Node, error) {
	var queue *logqueue.Queue
	config.Logger, queue = queueLog(config.Logger)
	n, err := newNode(config)
	if err != nil {
		return nil, err
	}
	n.logQueue = queue
	fresh, err := n.openStore()
	if err != nil {
		n.logQueue.Flush()
		return nil, err
	}
	if err := n.start(ctx, fresh); err != nil {
		return nil, errors.Join(err, n.Close(ctx, command.LeaveTasks))
	}
	return n, nil
}

// newNode creates the data directory and reads the facts of the machine.
func newNode(config Config) (_ *Node, err error) {
	if err := refuseNomads(config.DataDir); err != nil { // before its modes are changed
		return nil, err
	}
	if config.DataDir, err = makeDataDir(config.DataDir); err != nil {
		return nil, err
	}
	info, machine := config.Node, fingerprint.Read()
	machine.Address = cmp.Or(info.Address, machine.Address)
	info.FollowAddress, info.Address = info.Address == "", machine.Address
	info.Name, info.BootID, info.Attributes = cmp.Or(info.Name, machine.Hostname, "localhost"), machine.BootID, machine.Attributes()
	maps.Copy(info.Attributes, fingerprint.Storage(config.DataDir))
	maps.Copy(info.Attributes, config.Node.Attributes)
	info.MemoryMB = cmp.Or(info.MemoryMB, int(machine.MemoryBytes>>20))
	info.AllocDir = filepath.Join(config.DataDir, allocsDir)
	client := keeper.NewClient(filepath.Join(config.DataDir, keeper.DirName), config.Logger)
	// The view changes less often than once a microsecond, so this is above every index of an earlier node.
	return &Node{config: config, info: info, keeper: client, logs: logs.NewWatcher(), view: view.New(uint64(time.Now().UnixMicro()))}, nil
}

func (n *Node) start(ctx context.Context, fresh freshStart) (err error) {
	identity := n.store.Identity()
	n.info.ID, n.secrets = identity.NodeID, secret.New(identity.HashKey[:])
	migrated, err := tokens.MigrateVaultAttempts(n.store)
	if err != nil {
		return err
	}
	if n.tokens, err = tokens.Open(n.store, n.secrets); err != nil {
		return err
	}
	boot := peer.Boot{Seed: rand.Uint64(), Records: append(fresh.records, migrated...)}
	if n.specs, err = specs.Open(n.store, n.secrets, boot.Records); err != nil {
		return err
	}
	if n.variables, err = variables.Open(n.store); err != nil {
		return err
	}
	if err := n.openCluster(boot.Records); err != nil {
		return err
	}
	parts, err := n.makeParts()
	if err != nil {
		return backend.WithKind(backend.ErrInvalid, err)
	}
	n.makeMeters()
	if err := drivers.Inherit(ctx, n.drivers, specs.Jobs(boot.Records)); err != nil { // A full disk must not keep the node from starting.
		n.config.Logger.Warn().Err(err).Msg("cannot keep the record of the Docker volumes that stored jobs use")
	}
	if err := n.startAfresh(ctx, fresh); err != nil {
		return err
	}
	if err := n.host.CloseOpenAllocs(); err != nil {
		n.config.Logger.Warn().Err(err).Msg("cannot close every allocation to other users; a task's next start tries again")
	}
	boot.Node = *n.host.Node()

	n.events = eventlog.Open(eventlog.Config{
		Dir: filepath.Join(n.config.DataDir, eventlog.DirName), Epoch: n.view.Epoch(n.info.ID), Boot: n.info.BootID,
		Afresh: fresh.Any() || n.store.Recreated(), Log: n.config.Logger,
	}, n.view)
	n.now = world.SteadyClock(n.config.WallClock())
	config := world.Config{
		Kinds: actors.Kinds(), Boot: boot, Now: n.now, Worlds: parts,
		Commit: n.commit, Notify: n.notify, Redact: n.secrets.Redact, RedactTask: n.host.Redact, Log: n.config.Logger,
	}
	if !n.config.DisableJournal {
		n.journal = journal.Open(filepath.Join(n.config.DataDir, journal.DirName), n.config.JournalSize, n.config.Logger)
		config.Journal = n.journal
	}
	events := n.view.Follow(0, func(view.Head) bool { return true })
	n.logging.Go(func() { n.logEvents(events) })
	if n.loop, err = world.Start(config); err != nil {
		return err
	}
	go func() {
		<-n.loop.Done()
		n.view.Close()
	}()
	return nil
}

// commit lets the events be written first, so that after kill -9 no stored change lacks its events.
func (n *Node) commit(records []effect.Record) error {
	n.events.Await(n.view.LastEvent())
	return n.specs.Commit(records)
}
