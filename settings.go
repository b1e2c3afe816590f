package troupe

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	"github.com/troupe/troupe/internal/live"
	"github.com/troupe/troupe/internal/sys/linklocal"
	"github.com/troupe/troupe/internal/world/artifact"
	"github.com/troupe/troupe/internal/world/consul"
	"github.com/troupe/troupe/internal/world/drivers"
	"github.com/troupe/troupe/internal/world/host"
	"github.com/troupe/troupe/internal/world/template"
	"github.com/troupe/troupe/internal/world/vault"
	"github.com/troupe/troupe/messages"
)

// info returns the settings that the actors use. A backend adds what it knows of the machine.
func (c *Config) info() Info {
	traits, attributes := drivers.Traits(c.Drivers), map[string]string{}
	for name := range traits {
		attributes["driver."+name] = "1"
	}
	return Info{
		ID: c.NodeID, Drivers: traits, Attributes: attributes,
		Name: c.Name, Datacenter: cmp.Or(c.Datacenter, "dc1"), Region: cmp.Or(c.Region, "global"), Class: c.Class, Pool: cmp.Or(c.Pool, "default"),
		Meta: c.Meta, MemoryMB: c.MemoryMB, Overcommit: c.AllowOvercommit,
		HostNetworks: c.HostNetworks, HostVolumes: c.HostVolumes, Address: c.Address,
		MinPort: c.MinPort, MaxPort: c.MaxPort, KeepFor: c.KeepFor, KeepAllocs: c.KeepAllocs, KeepImages: c.KeepImages,
		TaskAPI: c.TaskAPI != nil || c.Cluster.joined(),
		Servers: c.Cluster.Servers, HTTPAddress: c.Cluster.HTTPAddress, VaultPoll: c.Vault.PollInterval, VaultToken: c.Vault.Address != "" && c.Vault.Token != "",
	}
}

// live sorts the settings by the part of the live world that uses them.
func (c *Config) live() live.Config {
	subnet, _ := netip.ParsePrefix(c.Bridge.Subnet) // validated, or empty for the default
	return live.Config{
		DataDir: c.DataDir, StartAfresh: c.StartAfresh, Node: c.info(),
		JournalSize: c.JournalSize, DisableJournal: c.DisableJournal, WallClock: c.WallClock, Logger: c.Logger,
		Drivers: c.Drivers, Consents: c.consents(),
		Docker: drivers.DockerConfig{Host: c.Docker.Host, AuthConfig: c.Docker.AuthConfig, NoNomadLabels: c.Docker.DisableNomadLabels},
		Consul: c.Consul.settings(), Vault: c.Vault.settings(), Cluster: c.Cluster.settings(),
		Identities: c.identitySettings(), Signing: live.Signing(c.Identity),
		Templates: template.Config{
			ConsulToken:      c.Consul.TemplateToken,
			Grants:           c.variableGrants(),
			AllowHostSource:  c.Templates.AllowHostSource,
			AllowPlugin:      slices.Contains(c.Templates.AllowFunctions, pluginFunction),
			AllowWriteToFile: slices.Contains(c.Templates.AllowFunctions, writeFunction),
		},
		Host: host.Config{
			HostEnv: c.TaskEnv, BridgeName: c.Bridge.Name, BridgeSubnet: subnet, BridgeAllAddresses: c.Bridge.AllAddresses,
			Artifacts: artifact.Config{MaxSize: c.Artifacts.MaxSize, MaxFiles: c.Artifacts.MaxFiles, Timeout: c.Artifacts.Timeout, AllowGitIdentity: c.Artifacts.AllowGitIdentity},
			LinkLocal: linklocal.Guard{Allow: c.AllowLinkLocal},
		},
	}
}

func (c ConsulConfig) settings() consul.Settings {
	settings := consul.Settings{
		ServiceAuthMethod: c.ServiceAuthMethod, TaskAuthMethod: c.TaskAuthMethod,
		Address: c.Address, GRPCAddress: c.GRPCAddress, Token: c.Token, Username: c.Username, Password: c.Password,
		Namespace: c.Namespace, Binary: c.Binary, MaxConnections: c.MaxConnections,
		TLS: consul.TLS{
			Enabled: c.UseTLS, CAFile: c.TLS.CAFile, CAPath: c.TLS.CAPath, CertFile: c.TLS.CertFile, KeyFile: c.TLS.KeyFile,
			ServerName: c.TLS.ServerName, SkipVerify: c.TLS.SkipVerify, GRPCCAFile: c.GRPCCAFile,
		},
	}
	if c.TokenFunc != nil {
		settings.TokenFunc = func(ctx context.Context, r consul.TokenRequest) (string, error) {
			return c.TokenFunc(ctx, ConsulTokenRequest{Job: r.Job, Task: r.Task, Service: r.Service, Identity: r.Login.Identity})
		}
	}
	return settings
}

func (c VaultConfig) settings() vault.Settings {
	settings := vault.Settings{Address: c.Address, Namespace: c.Namespace, Token: c.Token, Role: c.Role, LoginPath: c.JWTAuthPath, TLS: vault.TLS(c.TLS)}
	if c.TokenFunc != nil {
		settings.TokenFunc = func(ctx context.Context, task TaskRef, job JobKey, block messages.Vault) (string, error) {
			return c.TokenFunc(ctx, VaultTokenRequest{Job: job, Task: task, Policies: slices.Clone(block.Policies), Role: block.Role, Namespace: block.Namespace})
		}
	}
	return settings
}
