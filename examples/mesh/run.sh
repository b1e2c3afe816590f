#!/bin/sh
# Carries requests from web to api over mutual TLS, blocks them with an intention,
# and lets them through again. It needs Linux, root, iproute2, Go, bin/runtime (or
# $RUNTIME), and consul on PATH.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
runtime=${RUNTIME:-$here/../../bin/runtime}

if [ "${1:-}" != --inside ]; then
	[ "$(id -u)" -eq 0 ] || { echo "Bridge networks need root." >&2; exit 1; }
	[ -x "$runtime" ] || { echo "There is no $runtime: run make build." >&2; exit 1; }
	work=$(mktemp -d)
	go -C "$here" build -buildvcs=false -o "$work/app" ./app || { rm -rf "$work"; exit 1; }
	# In a network namespace of its own, the example leaves the machine's network alone.
	exec unshare --net "$here/run.sh" --inside "$work"
fi

work=$2
up=
finish() {
	if [ -n "$up" ]; then kill "$up" 2>/dev/null || true; fi
	wait
	rm -rf "$work"
}
trap finish EXIT
trap 'exit 1' INT TERM HUP

# Settings that are meant for another Consul, or another agent, are not for the example.
for name in $(env | sed -nE 's/^((CONSUL|VAULT|TROUPE)_[A-Z_]*)=.*/\1/p'); do unset "$name"; done

# One allocation cannot reach a port that another has on the host's loopback, so
# the node needs a second address. Any link can carry it.
address=192.0.2.1
ip link set lo up
ip link add node type bridge
ip address add "$address/32" dev node
ip link set node up

say() { printf '\n$ %s\n' "$*"; }
run() { say "$@" && "$@"; }

# await waits, for a minute at most, until the latest line from web is this one.
await() {
	tries=600
	until [ "$(sed -n 's/.* web\[0\]\/call *| //p' "$work/output" | tail -n 1)" = "$1" ]; do
		tries=$((tries - 1))
		if [ "$tries" -eq 0 ] || ! kill -0 "$up" 2>/dev/null; then
			echo "The example failed while it waited for web to say: $1" >&2
			exit 1
		fi
		sleep 0.1
	done
}

say runtime up --dev-consul --node-address "$address" --var app=APP api.nomad.hcl web.nomad.hcl
mkfifo "$work/pipe"
: >"$work/output"
tee "$work/output" <"$work/pipe" &
"$runtime" up --dev-consul --node-address "$address" --var "app=$work/app" \
	"$here/api.nomad.hcl" "$here/web.nomad.hcl" >"$work/pipe" &
up=$!

# Consul sends traffic to a sidecar once its first check has passed, within 10 s.
await 'answer: hello from api.api[0]'
CONSUL_HTTP_ADDR=$(sed -n 's/.*Consul: .* listens on //p' "$work/output")
export CONSUL_HTTP_ADDR

run consul intention create -deny web api
await 'no answer'

run consul intention delete web api
await 'answer: hello from api.api[0]'

say kill "$up" "  # as Ctrl-C would"
kill "$up"
wait "$up"
up=
wait
printf '\nweb reached api over mutual TLS, except while an intention denied it.\n'
