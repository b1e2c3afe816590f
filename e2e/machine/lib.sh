# What the tests in the guest share. A failed check lets a test go on, and counts across boots.
export NO_COLOR=1
data=/var/lib/troupe

fail() {
	echo "FAIL  $*"
	echo "$*" >>/t/failures
	sync /t/failures
}

finish() {
	[[ -s /t/failures ]] || exit 0
	journalctl --no-pager -o cat -n 40 -u 'troupe*'
	exit 1
}

# must COMMAND... is for a step without which the test cannot go on.
must() {
	"$@" >/tmp/output 2>&1 && return
	fail "$*: $(cat /tmp/output)"
	finish
}

# check WHAT COMMAND...
check() { if "${@:2}" >/tmp/output 2>&1; then echo "ok    $1"; else fail "$1: $(cat /tmp/output)"; fi; }

# soon COMMAND... waits for it to succeed. Emulation on a busy machine is slow.
soon() {
	local deadline=$((SECONDS + ${PATIENCE:-180}))
	until "$@" >/tmp/attempt 2>&1; do
		((SECONDS < deadline)) || { cat /tmp/attempt; return 1; }
		sleep 1
	done
}

# prints WANT COMMAND...
prints() {
	local got
	got=$("${@:2}" 2>&1)
	[[ $got == "$1" ]] || { echo "got '$got', want '$1'"; return 1; }
}

# mentions PATTERN COMMAND...
mentions() {
	local got
	got=$("${@:2}" 2>&1)
	grep -qE "$1" <<<"$got" || { echo "no '$1' in: $got"; return 1; }
}

# install_files [ARCHIVE] puts the program and the units in place, as the manual says.
install_files() {
	rm -rf /t/files && mkdir /t/files && ln /t/runtime /t/files/runtime
	tar -C /t/files -xf "/t/${1:-packaging.tar}"
	install -m 755 /t/files/runtime /usr/bin/runtime
	install -D -m 600 /t/files/agent.hcl /etc/troupe/agent.hcl
	install -m 644 /t/files/troupe* /etc/systemd/system/
	systemctl daemon-reload
}

install_troupe() {
	install_files "$@"
	must systemctl enable --now troupe
}

# job NAME runs a job whose one group is on standard input.
job() {
	printf 'job "%s" {\ntype = "%s"\ngroup "g" {\n%s\n}\n}\n' "$1" "${TYPE:-service}" "$(cat)" >"/t/$1.hcl"
	must runtime run --detach "/t/$1.hcl"
}

# sleeper NAME DRIVER SECONDS runs a task with 64 MiB, which pid_of finds by its seconds.
sleeper() {
	job "$1" <<-END
		task "main" {
			driver = "$2"
			config {
				command = "/bin/sleep"
				args    = ["$3"]
			}
			resources {
				cpu    = 512
				memory = 64
			}
		}
	END
	must soon pid_of "$3"
}

pid_of() { pgrep -f "^/bin/sleep $1\$"; }

cgroup_of() { echo "/sys/fs/cgroup$(cut -d: -f3 "/proc/$1/cgroup")"; }

# limited PID holds while a sleeper has its limits.
limited() {
	local group
	group=$(cgroup_of "$1")
	prints $'67108864\n50' cat "$group/memory.max" "$group/cpu.weight"
}

task_cgroups() { find /sys/fs/cgroup -type d -regex '.*/troupe-[0-9a-f]+'; }

# note_leftovers lists in /t/left the tasks and helpers that outlive the services at the next shutdown.
note_leftovers() {
	cat >/etc/systemd/system/leftovers.service <<-'END'
		[Unit]
		DefaultDependencies=no
		Conflicts=shutdown.target
		Before=shutdown.target basic.target
		[Service]
		Type=oneshot
		RemainAfterExit=yes
		ExecStop=/bin/sh -c 'pgrep -fa "^troupe-|local/ru[n].sh|^/bin/sleep 700" >/t/left'
	END
	rm -f /t/left
	must systemctl start leftovers
}
