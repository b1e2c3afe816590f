# The limits of an exec task hold, whatever systemd is told, and a kill for memory is reported.
. ./lib.sh
install_troupe
sleeper held exec 7001
sleeper plain raw_exec 7002
held=$(pid_of 7001) plain=$(pid_of 7002)
check "a task has its limits" limited "$held"

# disturb WEIGHT makes systemd write the controllers of every slice that could matter.
disturb() {
	local slice
	for slice in troupe.slice system.slice; do
		must systemctl set-property "$slice" CPUWeight="$1" MemoryMax=1G
		must systemctl daemon-reload
		must systemctl set-property "$slice" CPUWeight=
	done
	must systemctl daemon-reload
}

disturb 50
check "they outlast set-property and daemon-reload" limited "$held"
check "the limit of the unit's slice covers the task" \
	mentions "^/sys/fs/cgroup/$(systemctl show --value -p Slice troupe)/" cgroup_of "$held"
must systemctl restart troupe
must systemctl daemon-reexec
check "they outlast a restart of the agent and of systemd" limited "$held"
must systemctl stop troupe
disturb 60
check "they outlast all that while the agent is stopped" limited "$held"
must systemctl start troupe
check "the exec task has kept its process" prints "$held" pid_of 7001
check "the raw_exec task has kept its process" prints "$plain" pid_of 7002

eat=(dd if=/dev/zero of=/dev/null bs=200M count=1)
check "the kernel still enforces the limit" prints 137 bash -c "runtime exec held -- ${eat[*]} &>/dev/null; echo \$?"
check "that is an event while the task runs" soon mentions 'killed for lack of memory.*limit is 64 MiB' runtime events held
TYPE=batch job greedy <<-END
	restart {
		attempts = 0
		mode     = "fail"
	}
	reschedule { attempts = 0 }
	task "main" {
		driver = "exec"
		config {
			command = "/bin/sh"
			args    = ["-c", "exec ${eat[*]}"]
		}
		resources { memory = 32 }
	}
END
check "a kill for memory is reported" soon mentions 'passing its memory limit' runtime events greedy
check "it costs no other task its process" prints "$held" pid_of 7001

for name in held plain greedy; do must runtime stop --purge "$name"; done
check "no cgroup is left" soon prints '' task_cgroups

# An embedding program, or an agent that was started by hand, has no unit in the slice.
must systemctl disable --now troupe
systemctl stop 'troupe*.service'
rm /etc/systemd/system/troupe*.{service,slice} 2>/dev/null
must systemctl daemon-reload
runtime agent 2>/t/agent.log &
must soon runtime status
sleeper loose exec 7003
disturb 70
check "limits hold without the units too" limited "$(pid_of 7003)"

# The last phase of a shutdown sends SIGTERM to every process, and waits for all to end.
kill $! && wait $!
kill "$(pgrep -x troupe-keeper)" "$(pgrep -x troupe-init)" "$(pid_of 7003)"
check "no helper would hold such a shutdown up" soon prints '' pgrep '^troupe-'
finish
