# The tasks of the last release go on through an upgrade, keep their limits, and end cleanly.
. ./lib.sh

if ((BOOT == 1)); then
	install_troupe release.tar
	sleeper stays exec 7001
	sleeper goes exec 7002
	sleeper plain raw_exec 7003
	processes() { pgrep -f '^/bin/sleep 700[123]$|^troupe-keeper'; }
	before=$(processes) goes=$(cgroup_of "$(pid_of 7002)")

	install_files
	must sh /t/files/debian/postinst configure 1
	check "the new agent runs" cmp /t/runtime "/proc/$(systemctl show --value -p MainPID troupe)/exe"
	check "the tasks and their keeper go on" prints "$before" processes
	check "a task keeps its limits" limited "$(pid_of 7001)"
	must systemctl set-property troupe.slice MemoryMax=1G
	must systemctl daemon-reload
	check "they outlast set-property and daemon-reload" limited "$(pid_of 7001)"
	must systemctl stop troupe
	must systemctl daemon-reload
	must systemctl start troupe
	check "they outlast a stop of the agent" limited "$(pid_of 7001)"
	check "the tasks and their keeper still go on" prints "$before" processes

	must runtime stop goes
	check "a task can be stopped, and its cgroup goes" soon test ! -e "$goes"
	sleeper new exec 7004
	check "a new task has its limits" limited "$(pid_of 7004)"
	note_leftovers
	vm-reboot
fi
check "the reboot has stopped the release's tasks" prints '' cat /t/left
check "the jobs come back" soon prints 3 pgrep -fc '^/bin/sleep 700[134]$'
check "with their limits" limited "$(pid_of 7001)"
finish
