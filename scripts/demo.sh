#!/bin/sh
# Runs examples/greeter.nomad.hcl on a throw-away Consul, changes the key that its
# template reads, and shows the task reload. It needs bin/runtime (or $RUNTIME),
# and consul on PATH.
set -eu
cd "$(dirname "$0")/.."
runtime=${RUNTIME:-bin/runtime}

# Settings that are meant for another Consul, or another agent, are not for the demo.
for name in $(env | sed -nE 's/^((CONSUL|VAULT|TROUPE)_[A-Z_]*)=.*/\1/p'); do unset "$name"; done

work=$(mktemp -d)
up=
finish() {
	if [ -n "$up" ]; then kill "$up" 2>/dev/null || true; fi
	wait
	rm -rf "$work"
}
trap finish EXIT
trap 'exit 1' INT TERM HUP

say() { printf '\n$ %s\n' "$*"; }
shown() { grep -q "$1" "$work/output"; }
passing() { consul watch -http-addr "$consul" -type checks -service greeter | grep -q '"Status": "passing"'; }

# await runs a command until it succeeds, for a minute at most.
await() {
	tries=600
	until "$@"; do
		tries=$((tries - 1))
		if [ "$tries" -eq 0 ] || ! kill -0 "$up" 2>/dev/null; then
			echo "The demo failed while it waited for: $*" >&2
			exit 1
		fi
		sleep 0.1
	done
}

say runtime up --dev-consul examples/greeter.nomad.hcl
mkfifo "$work/pipe"
: >"$work/output"
tee "$work/output" <"$work/pipe" &
"$runtime" up --dev-consul --node-address 127.0.0.1 examples/greeter.nomad.hcl >"$work/pipe" &
up=$!

await shown '| serving: Hello'
consul=$(sed -n 's/.*Consul: .* listens on //p' "$work/output")
await passing
say consul catalog services "  # the check of greeter is passing"
consul catalog services -http-addr "$consul"

say consul kv put greeter/message '"Hello again"'
consul kv put -http-addr "$consul" greeter/message "Hello again"
await shown '| reloaded: Hello again'

say kill "$up" "  # as Ctrl-C would"
kill "$up"
wait "$up"
up=
wait
printf '\nThe key changed, the template rendered, and the task reloaded without a restart.\n'
