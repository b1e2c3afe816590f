#!/usr/bin/env bash
# Runs the tests of e2e/machine, each in a guest of its own with systemd and cgroup v2.
#
#   test-machine.sh [NAME...]
#
# RUNTIME and PACKAGING name another program and other units than this checkout's.
set -euo pipefail
cd "$(dirname "$0")/.."

# The upgrade starts from this commit, the last release.
release=ee4a179

die() {
	echo "test-machine.sh: $*" >&2
	exit 1
}

[[ $EUID == 0 ]] || die "this needs root, to make the guest's disk"
[[ $(dpkg --print-architecture 2>/dev/null) == amd64 ]] || die "this needs Debian on amd64, as the guest is made of the same packages"
missing=()
for package in qemu-system-x86 mmdebstrap e2fsprogs; do
	[[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
done
if ((${#missing[@]})) || ! apt-cache show linux-image-cloud-amd64 &>/dev/null; then
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CGO_ENABLED=0
if [[ ${RUNTIME:-} ]]; then
	cp "$RUNTIME" "$work/runtime"
else
	go build -trimpath -ldflags='-s -w' -o "$work/runtime" ./cmd/runtime
fi
tar -C "${PACKAGING:-packaging}" -cf "$work/packaging.tar" .

# pack_release keeps the released program and its units in .tools.
pack_release() {
	[[ ! -f .tools/release-$release/release.tar ]] || return 0
	git cat-file -e "$release^{commit}" || die "the upgrade test needs commit $release; fetch the whole history"
	mkdir -p "$work/release" ".tools/release-$release"
	git archive "$release" | tar -C "$work/release" -x
	(cd "$work/release" && go build -trimpath -ldflags='-s -w' -o packaging/runtime ./cmd/runtime)
	tar -C "$work/release/packaging" -cf "$work/release.tar" .
	mv "$work/release.tar" ".tools/release-$release"
}

(($#)) || mapfile -t names < <(basename -s _test.sh e2e/machine/*_test.sh)
failed=()
for name in "${names[@]}" "$@"; do
	echo "== $name (at $SECONDS s)"
	files=(e2e/machine/lib.sh "$work/runtime" "$work/packaging.tar")
	if [[ $name == upgrade ]]; then
		pack_release
		files+=(".tools/release-$release/release.tar")
	fi
	scripts/vm-run.sh "e2e/machine/${name}_test.sh" "${files[@]}" </dev/null || failed+=("$name")
done
((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
echo "== passed (at $SECONDS s)"
