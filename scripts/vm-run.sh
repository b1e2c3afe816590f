#!/usr/bin/env bash
# Runs a script as root in a Debian guest with systemd and cgroup v2, and prints its output.
#
#   vm-run.sh TEST.sh [FILE...]
#
# TEST.sh starts in /t, which holds each FILE. The guest is emulated and has no network. Docker is
# installed there, but not enabled. The exit code is TEST.sh's, or 124 after VM_LIMIT.
# TEST.sh runs once in every boot, with BOOT=1, 2, ... on the same disk. To get another boot it runs
#   vm-reboot     a clean reboot
#   vm-powercut   the emulator is killed: what the guest has not written to its disk is lost
#
# Needs root, Debian's apt sources, and the packages qemu-system-x86, mmdebstrap and e2fsprogs.
# Settings: VM_CACHE (folder), VM_LIMIT (seconds), VM_KEEP=1 (keep the disk and the console's log).
set -euo pipefail
[[ $# -ge 1 ]] || { sed -n '2,13s/^# \?//p' "$0" >&2; exit 2; }
cache=${VM_CACHE:-/var/cache/troupe-vm} limit=${VM_LIMIT:-1800}
packages=systemd-sysv,dbus,kmod,procps,iproute2,nftables,iptables,busybox-static,docker.io,git
suite=$(. /etc/os-release && echo "$VERSION_CODENAME")
PATH=$PATH:/usr/sbin:/sbin

# step NAME COMMAND...
step() {
	local TIMEFORMAT="vm: $1: %0R s"
	shift
	time "$@"
}

userland() {
	# shellcheck disable=SC2016
	apt-get indextargets --format '$(ORIGIN)|deb $(REPO_URI) $(RELEASE) main' | sed -n 's/^Debian|//p' | sort -u >"$work/sources.list"
	[[ -s $work/sources.list ]] || { echo "vm: apt knows no Debian source; run apt-get update" >&2; return 1; }
	mmdebstrap --quiet --variant=essential --mode=root --include="$packages" --dpkgopt=force-unsafe-io \
		--dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
		"$suite" "$work/root" "$work/sources.list"
}

# The kernel is unpacked and not installed, which spares initramfs-tools. Its initramfs only loads the disk's driver.
# NVMe is built in and would need none, but QEMU 7.2's gave I/O errors while a journal was replayed.
kernel() {
	local name release module rd=$work/initrd
	name=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ { print $2 }')
	(cd "$work" && apt-get -qq -o APT::Sandbox::User=root download "$name")
	dpkg-deb -x "$work"/linux-image-*.deb "$work/kernel"
	mkdir -p "$work/root/usr/lib/modules"
	find "$work/kernel" -path '*/lib/modules/*' -prune -exec mv -t "$work/root/usr/lib/modules" {} +
	release=$(ls "$work/root/usr/lib/modules")
	chroot "$work/root" depmod "$release"
	mkdir -p "$rd"/{dev,root}
	cp "$work/root/bin/busybox" "$rd"
	echo '#!/busybox sh' >"$rd/init"
	for module in $(chroot "$work/root" modprobe -S "$release" -a --show-depends virtio_pci virtio_blk | awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
		cp "$work/root$module" "$rd"
		echo "/busybox insmod /${module##*/}" >>"$rd/init"
	done
	echo '/busybox mount -t devtmpfs dev /dev && /busybox mount -t ext4 /dev/vda /root && exec /busybox switch_root /root /sbin/init' >>"$rd/init"
	chmod +x "$rd/init"
	(cd "$rd" && find . | ./busybox cpio -o -H newc 2>/dev/null) >"$work/initrd.img"
	mv "$work"/kernel/boot/vmlinuz-* "$work/vmlinuz"
}

disk() {
	local root=$work/root unit
	echo guest >"$root/etc/hostname"
	echo '127.0.0.1 localhost guest' >"$root/etc/hosts"
	: >"$root/etc/resolv.conf"
	rm -f "$root"/etc/apt/sources.list "$root"/etc/apt/sources.list.d/* "$root"/etc/dpkg/dpkg.cfg.d/99mmdebstrap
	mkdir "$root/t"
	cat >"$root/etc/systemd/system/vm-test.service" <<-'END'
		[Unit]
		After=multi-user.target
		[Service]
		ExecStart=/usr/local/bin/vm-test
		Environment=HOME=/root SYSTEMD_PAGER= SYSTEMD_COLORS=0
		IgnoreSIGPIPE=no
		OOMPolicy=continue
		[Install]
		WantedBy=multi-user.target
	END
	cat >"$root/usr/local/bin/vm-test" <<-'END'
		#!/bin/bash
		exec 3<>/dev/ttyS1
		stty raw -echo clocal <&3
		cd /t
		export BOOT=$(($(cat boots 2>/dev/null || echo 0) + 1))
		echo $BOOT >boots && sync
		# An address and a default route that lead nowhere.
		ip link add eth0 type dummy && ip addr add 192.0.2.10/24 dev eth0 && ip link set eth0 up && ip route add default dev eth0
		echo "@@vm up" >&3
		bash ./test.sh <&3 >&3 2>&3 3>&-
		printf '\n@@vm exit %d\n' $? >&3
	END
	printf '#!/bin/sh\nsystemctl reboot\nexec sleep infinity\n' >"$root/usr/local/bin/vm-reboot"
	printf '#!/bin/sh\nprintf "\\n@@vm cut\\n" >/dev/ttyS1\nexec sleep infinity\n' >"$root/usr/local/bin/vm-powercut"
	chmod +x "$root"/usr/local/bin/vm-*
	chroot "$root" systemctl -q enable vm-test.service
	# Every process costs under emulation. The kernel loads modules by itself, so udev is not needed.
	for unit in serial-getty@.service getty.target modprobe@.service e2scrub_reap.service systemd-udevd.service \
		systemd-udev-trigger.service systemd-udevd-{control,kernel}.socket timers.target; do
		ln -s /dev/null "$root/etc/systemd/system/$unit"
	done
	chroot "$root" systemctl -q disable docker.service docker.socket containerd.service
	mke2fs -q -t ext4 -E lazy_itable_init=0 -d "$root" "$work/base.img" 3G >/dev/null
}

payload() {
	local file
	cp --sparse=always --reflink=auto "$built/base.img" "$work/disk.img"
	{
		echo 'cd /t'
		echo "write \"$1\" test.sh"
		for file in "${@:2}"; do echo "write \"$file\" \"${file##*/}\""; done
	} | debugfs -w -f - "$work/disk.img" >/dev/null 2>&1
}

# One boot. It sets code if the script has ended.
boot() {
	local line began=$SECONDS status up=''
	rm -f "$work/out" && mkfifo "$work/out"
	qemu-system-x86_64 -accel tcg -smp 1 -m 1536 -nic none -nodefaults -display none -no-reboot \
		-kernel "$built/vmlinuz" -initrd "$built/initrd.img" -append 'console=ttyS0 quiet panic=-1 apparmor=0 mitigations=off tsc=reliable no_timer_check cryptomgr.notests' \
		-drive "file=$work/disk.img,format=raw,if=virtio,cache=unsafe" \
		-chardev "file,id=con,path=$work/console.log,append=on" -serial chardev:con \
		-chardev stdio,id=test,signal=off -serial chardev:test <&4 >"$work/out" &
	qemu=$!
	while :; do
		((SECONDS < deadline)) || { code=124; break; }
		IFS= read -r -t $((deadline - SECONDS)) line && status=0 || status=$?
		((status <= 128)) || { code=124; break; }
		((status == 0)) || break # The guest has rebooted.
		case $line in
		*'@@vm up') up=1; echo "vm: boot: $((SECONDS - began)) s" >&2 ;;
		'@@vm cut') break ;;
		'@@vm exit '*) code=${line##* }; break ;;
		?*) printf '%s\n' "$line" ;;
		esac
	done <"$work/out"
	end
	[[ $up ]] || code=${code:-125}
	[[ $code != 12[45] ]] || { echo "vm: no result; the console's last lines:"; tail -20 "$work/console.log"; } >&2
}

end() {
	[[ -z $qemu ]] || { kill -9 "$qemu" && wait "$qemu"; } 2>/dev/null || true
	qemu=''
}

for file; do [[ -f $file ]] || { echo "vm: $file is not a file" >&2; exit 2; }; done
mkdir -p "$cache"
work=$(mktemp -d "$cache/run.XXXXXX") qemu='' code=''
chmod 755 "$work"
trap 'end; if [[ ${VM_KEEP:-} ]]; then echo "vm: kept $work" >&2; else rm -rf --one-file-system "$work"; fi' EXIT
trap 'exit 130' INT TERM

built=$cache/$({ echo "$suite $packages"; declare -f userland kernel disk; } | sha256sum | cut -c1-12)
if [[ ! -d $built ]]; then
	step packages userland
	step kernel kernel
	step image disk
	mkdir "$work/built" && mv "$work"/{base.img,vmlinuz,initrd.img} "$work/built" && mv -T "$work/built" "$built"
	rm -rf --one-file-system "$work"/{root,kernel}
fi
payload "$@"
exec 4<&0
deadline=$((SECONDS + limit))
while [[ -z $code ]]; do boot; done
exit "$code"
