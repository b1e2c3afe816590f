// Package config gathers the agent's settings. Flags override the environment,
// which overrides the config file. One table gives each setting its key, its
// variable, its flag and its entry in the manual.
package config

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/rs/zerolog"
	"github.com/spf13/pflag"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/world/host"
)

// SystemDataDir is root's default data directory.
const SystemDataDir = "/var/lib/troupe"

// Config is all that an operator can set.
type Config struct {
	// Node has no Logger, and has a DataDir only if one was given.
	Node      troupe.Config
	HTTP      HTTP
	DevConsul bool
	LogLevel  zerolog.Level
	LogJSON   bool
	// Clustered says that a key of the cluster block is set, if only to an empty list.
	Clustered bool

	taskEnv map[string]string
}

// HTTP is the API's TCP listener, which is off without an Address.
type HTTP struct {
	Address           string
	CertFile, KeyFile string
	Insecure          bool
}

// Load gathers the settings. Its error lists every problem, one on each line.
// flags has been given to AddFlags, and parsed. stdin is the config file named "-".
func Load(flags *pflag.FlagSet, env Env, stdin io.Reader) (Config, error) {
	c := &Config{LogLevel: zerolog.InfoLevel}
	path := env.Get("TROUPE_CONFIG")
	if flags.Changed(configFlag) {
		path = flags.Lookup(configFlag).Value.String()
	}
	var fileErr error
	if path != "" {
		fileErr = c.readFile(path, stdin)
	}
	fileToken := c.Node.Cluster.IntroToken
	if err := errors.Join(fileErr, c.readEnv(env), c.readFlags(flags)); err != nil {
		return Config{}, err
	}
	// Neither raw_exec.enabled nor a variable that is there for Nomad's own tools asks for a cluster.
	implied := troupe.ClusterConfig{EnableRawExec: c.Node.Cluster.EnableRawExec}
	if fileToken == "" && c.Node.Cluster.IntroToken == strings.TrimSpace(env.Get(introTokenVar)) {
		implied.IntroToken = c.Node.Cluster.IntroToken
	}
	c.Clustered = !reflect.DeepEqual(c.Node.Cluster, implied)
	c.Node.TaskEnv = host.FilterEnv(env)
	for _, name := range slices.Sorted(maps.Keys(c.taskEnv)) {
		c.Node.TaskEnv = append(c.Node.TaskEnv, name+"="+c.taskEnv[name])
	}
	// Where the API needs a certificate and has none, a joined node's own will do.
	if h, cluster := &c.HTTP, c.Node.Cluster; len(cluster.Servers) > 0 && h.CertFile == "" && h.KeyFile == "" && h.check() != nil {
		h.CertFile, h.KeyFile = cluster.CertFile, cluster.KeyFile
	}
	return *c, c.HTTP.check()
}

// CheckServers keeps an agent that is meant for a cluster from starting as a lone node.
func (c *Config) CheckServers() error {
	if c.Clustered && len(c.Node.Cluster.Servers) == 0 {
		return errors.New("there are cluster settings, but --servers (cluster.servers) names no server; " +
			"name at least one to join, or remove --servers, the cluster block's keys and any TROUPE_CLUSTER_ variables to run alone")
	}
	return nil
}

// DefaultDataDir returns the data directory of the user with this id.
func DefaultDataDir(uid int, env Env) (string, error) {
	switch state, home := env.Get("XDG_STATE_HOME"), env.Get("HOME"); {
	case uid == 0:
		return SystemDataDir, nil
	case filepath.IsAbs(state):
		return filepath.Join(state, "troupe"), nil
	case filepath.IsAbs(home):
		return filepath.Join(home, ".local", "state", "troupe"), nil
	}
	return "", errors.New("there is no default data directory, since HOME is not set; name one with --data-dir")
}

// check keeps the token off the network unless the operator has said otherwise.
func (h HTTP) check() error {
	if (h.CertFile == "") != (h.KeyFile == "") {
		return errors.New("TLS for the API needs both http.cert_file (--http-cert) and http.key_file (--http-key)")
	}
	if h.Address == "" {
		return nil
	}
	host, port, err := net.SplitHostPort(h.Address)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return fmt.Errorf("the API's address %q is not HOST:PORT, such as 127.0.0.1:4646", h.Address)
	}
	if ip, _ := netip.ParseAddr(host); host == "localhost" || ip.IsLoopback() || h.CertFile != "" || h.Insecure {
		return nil
	}
	return fmt.Errorf("the API's address %q is beyond loopback, where its token would travel in the clear; "+
		"turn TLS on with --http-cert and --http-key, or accept that with --http-insecure", h.Address)
}
