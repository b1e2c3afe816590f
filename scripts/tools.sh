#!/usr/bin/env bash
# Makes programs available in .tools/bin: scripts/tools.sh [NAME...]
#
# A program that is already on PATH is left at that. The others come from
# conda-forge if micromamba or conda is installed, and otherwise from their
# maker's release, checked against its published checksum.
set -euo pipefail

tools="$(cd "$(dirname "$0")/.." && pwd)/.tools"
export PATH="$tools/bin:$PATH"

die() {
	echo "tools.sh: $*" >&2
	exit 1
}

have() { command -v "$1" >/dev/null; }

# from_conda PROGRAM VERSION DIR
from_conda() {
	local conda
	conda=$(command -v micromamba || command -v conda) || return 1
	"$conda" create --yes --quiet --prefix "$3" --override-channels --channel conda-forge "$1=$2" >&2
}

# from_release PROGRAM VERSION DIR
from_release() {
	local program=$1 version=$2 dir=$3 member=$1 os arch base archive sums want got
	os=$(uname -s | tr '[:upper:]' '[:lower:]')
	arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
	case $program in
	golangci-lint)
		base=https://github.com/golangci/golangci-lint/releases/download/v$version
		archive=$program-$version-$os-$arch.tar.gz
		sums=$program-$version-checksums.txt
		member=${archive%.tar.gz}/$program
		;;
	traefik)
		base=https://github.com/traefik/traefik/releases/download/v$version
		archive=${program}_v${version}_${os}_$arch.tar.gz
		sums=${program}_v${version}_checksums.txt
		;;
	*)
		# Consul 1.7 has no build for Apple silicon, which runs the Intel one.
		[[ $program/$os == consul/darwin ]] && arch=amd64
		base=https://releases.hashicorp.com/$program/$version
		archive=${program}_${version}_${os}_$arch.zip
		sums=${program}_${version}_SHA256SUMS
		;;
	esac

	mkdir -p "$dir/bin"
	curl -fsSL -o "$dir/$archive" "$base/$archive" || return 1
	want=$(curl -fsSL "$base/$sums" | awk -v file="$archive" '$2 == file { print $1 }') || return 1
	if have sha256sum; then got=$(sha256sum "$dir/$archive"); else got=$(shasum -a 256 "$dir/$archive"); fi
	[[ -n $want && ${got%% *} == "$want" ]] || die "$archive does not match its checksum in $base/$sums"
	case $archive in
	*.zip) unzip -q "$dir/$archive" "$member" -d "$dir/bin" ;;
	*) tar -xzOf "$dir/$archive" "$member" >"$dir/bin/$program" && chmod +x "$dir/bin/$program" ;;
	esac || return 1
	rm "$dir/$archive"
}

# provide NAME PROGRAM VERSION
provide() {
	local name=$1 program=$2 version=$3 source
	local dir=$tools/$program-$version
	have "$name" && return
	mkdir -p "$tools/bin"
	# A name with a version in it may be on PATH without.
	if have "$program" && [[ $(CHECKPOINT_DISABLE=1 "$program" version) =~ v"$version"([[:space:]]|$) ]]; then
		ln -sf "$(command -v "$program")" "$tools/bin/$name"
		return
	fi
	echo "Fetching $program $version into .tools" >&2
	for source in from_conda from_release; do
		rm -rf "$dir"
		if "$source" "$program" "$version" "$dir"; then
			ln -sf "../$program-$version/bin/$program" "$tools/bin/$name"
			return
		fi
	done
	rm -rf "$dir"
	die "could not fetch $program $version; install it yourself, and put it on PATH as $name"
}

(($#)) || set -- consul vault nomad-1.6.3 nomad-1.11.3 traefik
for name; do
	case $name in
	consul) provide "$name" consul 1.7.3 ;;
	vault) provide "$name" vault 2.0.1 ;;
	nomad-1.6.3 | nomad-1.11.3) provide "$name" nomad "${name#nomad-}" ;;
	traefik) provide "$name" traefik 3.7.1 ;;
	golangci-lint) provide "$name" golangci-lint 2.12.2 ;;
	*) die "unknown program $name; choose from consul, vault, nomad-1.6.3, nomad-1.11.3, traefik and golangci-lint" ;;
	esac
done
