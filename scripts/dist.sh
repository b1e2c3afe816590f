#!/usr/bin/env bash
# Builds archives, Debian packages and their checksums in dist/. ARCHES=amd64 builds fewer.
#
# The version is the one that the go command stamps in from git: the commit's tag, or else
# a pseudo-version. So it is the same in the file names, `runtime version` and the journal.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

die() {
	echo "dist.sh: $*" >&2
	exit 1
}

[[ $(go env GOHOSTOS) == linux ]] || die "this needs Linux, to run the program for its completions"
command -v dpkg-deb >/dev/null || die "this needs dpkg-deb; install the dpkg package"
# Every file has the commit's time, so the same commit gives the same bytes.
SOURCE_DATE_EPOCH=$(git log -1 --format=%ct) || die "this needs a git checkout, for the version"
export SOURCE_DATE_EPOCH

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/out" "$work/completions"

# build ARCH
build() {
	[[ -f $work/$1/runtime ]] ||
		GOOS=linux GOARCH=$1 scripts/build.sh -buildvcs=true -o "$work/$1/runtime"
}

# archive ARCH
archive() {
	local name=troupe_${version}_linux_$1
	mkdir "$work/$name"
	cp -r "$work/$1/runtime" "$work/completions" "${units[@]}" packaging/agent.hcl LICENSE "${manual[@]}" "$work/$name"
	tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner --mode=u+w,go-w,a+rX --mtime="@$SOURCE_DATE_EPOCH" -c "$name" |
		gzip -9n >"$work/out/$name.tar.gz"
}

# package ARCH
package() {
	local root=$work/deb-$1 size
	local doc=$root/usr/share/doc/troupe
	install -D "$work/$1/runtime" "$root/usr/bin/runtime"
	install -Dm644 -t "$root/usr/lib/systemd/system" "${units[@]}"
	install -Dm644 "$work/completions/runtime.bash" "$root/usr/share/bash-completion/completions/runtime"
	install -Dm644 "$work/completions/runtime.zsh" "$root/usr/share/zsh/vendor-completions/_runtime"
	install -Dm644 "$work/completions/runtime.fish" "$root/usr/share/fish/vendor_completions.d/runtime.fish"
	install -Dm644 packaging/agent.hcl "$root/etc/troupe/agent.hcl"
	install -Dm644 LICENSE "$doc/copyright"
	cp -r "${manual[@]}" "$doc"
	chmod -R u+w,go-w,a+rX "$doc"
	chmod 600 "$root/etc/troupe/agent.hcl" # It may come to hold tokens.

	size=$(du -sk --apparent-size "$root" | cut -f1)
	install -D -t "$root/DEBIAN" packaging/debian/{postinst,prerm,postrm}
	echo /etc/troupe/agent.hcl >"$root/DEBIAN/conffiles"
	(cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum) >"$root/DEBIAN/md5sums"
	sed "s/@VERSION@/$debian_version/; s/@ARCH@/$1/; s/@SIZE@/$size/" packaging/debian/control >"$root/DEBIAN/control"
	dpkg-deb --root-owner-group -Zgzip --build "$root" "$work/out/troupe_${version}_$1.deb" >/dev/null
}

units=(packaging/troupe*.{service,slice})
manual=(README.md docs examples)
host=$(go env GOHOSTARCH)
build "$host"
version=$("$work/$host/runtime" version)
[[ $version == "Troupe v"* ]] || die "the go command found no version in git: the program says $version"
version=${version#Troupe v}
# To Debian, ~ marks what comes before a release, and - a revision of the packaging.
debian_version=$(sed 's/-/~/; s/-/./g' <<<"$version")
for shell in bash zsh fish; do
	"$work/$host/runtime" completion "$shell" >"$work/completions/runtime.$shell"
done

for arch in ${ARCHES:-amd64 arm64}; do
	build "$arch"
	archive "$arch"
	package "$arch"
done
(cd "$work/out" && sha256sum troupe_* >SHA256SUMS)
rm -rf dist
mv "$work/out" dist
ls dist/*
