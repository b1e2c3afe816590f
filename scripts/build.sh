#!/usr/bin/env bash
# Builds the program as it is released. The arguments go to go build.
set -euo pipefail
cd "$(dirname "$0")/.."

# Most of an idle agent's memory is pages of its executable. So functions lie close together,
# and libraries that are off the busy paths are compiled without inlining.
small=()
for library in github.com/{hashicorp,prometheus,vishvananda,zclconf} google.golang.org gopkg.in; do
	small+=("-gcflags=$library/...=-l")
done
CGO_ENABLED=0 exec go build -trimpath "${small[@]}" -ldflags='-s -w -funcalign=8' "$@" ./cmd/runtime
