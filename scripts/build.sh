#!/usr/bin/env bash
# Builds the program as it is released. The arguments go to go build.
set -euo pipefail
cd "$(dirname "$0")/.."

# Most of an idle agent's memory is pages of its executable. So functions lie close together,
# and packages that are off the busy paths are compiled without inlining. The last match decides.
small=()
for cold in {github.com,go.opentelemetry.io,go.yaml.in,golang.org/x/{net,text},google.golang.org,gopkg.in,archive,net,vendor,mime,go,text,log}/... \
	crypto/{tls,x509,ecdsa,rsa,hpke}/... encoding/{asn1,gob,xml,csv} html/template math/big regexp/syntax runtime/{pprof,trace} flag expvar; do
	small+=("-gcflags=$cold=-l")
done
for busy in {github.com/{fxamacker,klauspost,ulikunitz},./actors,./messages,./internal/{engine,sim,state,sys,world/{keeper,template}}}/... \
	./internal/{world,job/{interp,taskenv}}; do
	small+=("-gcflags=$busy=")
done
CGO_ENABLED=0 exec go build -trimpath "${small[@]}" -ldflags='-s -w -funcalign=8' "$@" ./cmd/runtime
