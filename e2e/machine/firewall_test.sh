# Mapped ports come back by themselves when the firewall loses its rules, and the host never becomes a router.
. ./lib.sh
# Another machine, at the far end of a cable.
ip netns add other
ip link add wire type veth peer name eth0 netns other
ip address add 198.51.100.1/24 dev wire && ip link set wire up
ip -n other address add 198.51.100.2/24 dev eth0 && ip -n other link set eth0 up
ip -n other route add default via 198.51.100.1
# A third, on another network, which the second must not reach.
ip netns add third
ip link add wire2 type veth peer name eth0 netns third
ip address add 203.0.113.1/24 dev wire2 && ip link set wire2 up
ip -n third address add 203.0.113.2/24 dev eth0 && ip -n third link set eth0 up
ip -n third route add default via 203.0.113.1

separate() { busybox ping -c1 -W5 203.0.113.2 >/dev/null && ! ip netns exec other busybox ping -c1 -W2 203.0.113.2 >/dev/null; }
answers() { prints hello ip netns exec other timeout 5 busybox wget -qO- http://192.0.2.10:8080/; }

if ((BOOT == 2)); then
	check "after a reboot in which the address comes late" soon answers
	finish
fi

install_troupe
job web <<-'END'
	network {
		mode = "bridge"
		port "http" {
			static = 8080
			to     = 80
		}
	}
	task "main" {
		driver = "raw_exec"
		config {
			command = "/bin/sh"
			args    = ["-c", "echo hello >local/index.html; exec busybox httpd -f -h local"]
		}
	}
END
must soon answers
check "the host does not route between its networks" separate
server=$(pgrep -f '^busybox httpd')

must nft flush ruleset
check "after nft flush ruleset" soon answers
must systemctl start nftables
must soon answers
must systemctl reload nftables
check "after a reload of the firewall" soon answers
must iptables -P FORWARD DROP
check "after iptables begins to drop" soon answers
must iptables -F
check "after iptables -F" soon answers
must systemctl stop troupe
must nft flush ruleset
check "nor after a flush while the agent is stopped" separate
must systemctl start troupe
check "after a flush while the agent was stopped" soon answers
must nft flush ruleset
check "after a flush under the next agent" soon answers
check "the task has kept its process" prints "$server" pgrep -f '^busybox httpd'
vm-reboot
