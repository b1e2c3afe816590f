# The settings of `runtime agent`. Every key is optional, and docs/config.md lists
# them all. After a change, restart the agent; its tasks go on.

# data_dir = "/var/lib/troupe"

# To be a client of a Nomad cluster; see docs/cluster.md.
cluster {
  # servers = ["10.0.0.1", "10.0.0.2", "10.0.0.3"]
}

consul {
  # address    = "127.0.0.1:8500"
  # token_file = "/etc/troupe/consul-token"
}

vault {
  # address    = "https://127.0.0.1:8200"
  # token_file = "/etc/troupe/vault-token"
}
