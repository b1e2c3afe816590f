# The settings of `runtime agent`. Every key is optional, and docs/config.md lists
# them all. After a change, restart the agent; its tasks go on.

# data_dir = "/var/lib/troupe"

consul {
  # address    = "127.0.0.1:8500"
  # token_file = "/etc/troupe/consul-token"
}

vault {
  # address    = "https://127.0.0.1:8200"
  # token_file = "/etc/troupe/vault-token"
}
