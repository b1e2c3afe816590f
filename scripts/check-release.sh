#!/usr/bin/env bash
# Uses what `make dist` has built, and the last commit, as a stranger would: outside the
# checkout. It installs nothing on this machine.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
module=github.com/troupe/troupe
arch=$(go env GOHOSTARCH)

work=$(mktemp -d)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
cd "$work"

step() { printf '\n== %s (at %d s)\n' "$1" "$SECONDS"; }

die() {
	echo "check-release.sh: $*" >&2
	exit 1
}

# expect PATTERN COMMAND...
expect() {
	local output
	output=$("${@:2}" 2>&1) || die "${*:2} failed: $output"
	grep -Em1 -- "$1" <<<"$output" || die "${*:2} printed nothing like '$1': $output"
}

cat >job.hcl <<'JOB'
job "check" {
  type = "batch"
  task "show" {
    driver = "raw_exec"
    config {
      command = "cat"
      args    = ["local/answer"]
    }
    template {
      data        = "the answer is {{ multiply 6 7 }}\n"
      destination = "local/answer"
    }
  }
}
JOB

# runs_a_job PROGRAM needs both of the helper processes.
runs_a_job() { expect 'the answer is 42' timeout 60 "$1" up --node-address 127.0.0.1 job.hcl; }

step "Checksums"
(cd "$checkout/dist" && sha256sum --check --strict SHA256SUMS) || die "run make dist first"

step "Archives"
for archive in "$checkout"/dist/*.tar.gz; do
	name=$(basename "$archive" .tar.gz)
	tar -xzf "$archive"
	expect "GOARCH=${name##*_}\$" go version -m "$name/runtime"
	expect 'CGO_ENABLED=0' go version -m "$name/runtime"
done
unpacked=$(echo troupe_*_linux_"$arch")
version=$(cut -d_ -f2 <<<"$unpacked")
expect "^Troupe v${version/+/\\+}\$" "$unpacked/runtime" version
runs_a_job "$unpacked/runtime"

step "Debian package"
package=$checkout/dist/troupe_${version}_$arch.deb
expect "^$arch\$" dpkg-deb --field "$package" Architecture
contents=$(dpkg-deb --contents "$package")
! grep -Ev '^[-d]rw[-x][-r]-[-x][-r]-[-x] root/root ' <<<"$contents" || die "those files are not root's alone to write"
dpkg-deb --raw-extract "$package" root
(cd root && md5sum --check --quiet DEBIAN/md5sums)
cmp root/usr/bin/runtime "$unpacked/runtime"
expect '^ExecStart=/usr/bin/runtime agent' cat root/usr/lib/systemd/system/troupe.service
expect '^ExecStop=/usr/bin/runtime suspend' cat root/usr/lib/systemd/system/troupe-tasks.service
expect '^complete -c runtime' cat root/usr/share/fish/vendor_completions.d/runtime.fish
expect '^#compdef runtime' cat root/usr/share/zsh/vendor-completions/_runtime
expect ' runtime$' bash -c '. root/usr/share/bash-completion/completions/runtime && complete -p runtime'
for script in postinst prerm postrm; do sh -n "root/DEBIAN/$script"; done
expect 'the answer is 42' timeout 60 root/usr/bin/runtime up --config root/etc/troupe/agent.hcl --node-address 127.0.0.1 job.hcl

step "go install"
# The module's URL leads to a clone. A module cache of its own keeps that clone out of the
# user's, which serves the dependencies.
git clone --quiet --bare "$checkout" troupe.git
commit=$(git -C troupe.git rev-parse HEAD)
git config --file gitconfig "url.file://$work/troupe.git.insteadOf" "https://$module"
GOPROXY=file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)
GOFLAGS="$(go env GOFLAGS) -trimpath" # With this, the build cache serves too.
export GOPROXY GOFLAGS GIT_CONFIG_GLOBAL=$work/gitconfig GIT_ALLOW_PROTOCOL=file GOPRIVATE=$module
export GOMODCACHE=$work/modules GOBIN=$work/bin GOWORK=off CGO_ENABLED=0
quietly() { "$@" 2>"$work/log" || die "$* failed: $(grep -v '^go: downloading' "$work/log")"; }
quietly go install "$module/cmd/runtime@$commit"
expect '^Troupe v' bin/runtime version
runs_a_job bin/runtime

step "Embedding"
mkdir embedder
git -C troupe.git show HEAD:examples/embed/main.go >embedder/main.go
cd embedder
quietly go mod init example.com/embedder
quietly go get "$module@$commit"
quietly go build -mod=mod -o embedder .
expect '^hello from hello$' timeout 60 ./embedder

step "Done"
