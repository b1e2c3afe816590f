# A reboot stops tasks in order and without hanging, and their jobs come back. The first
# reboot meets a running agent, and the second a stopped one.
. ./lib.sh

# Tasks append to files in their alloc/data, as the journal ends before a shutdown does.
notes() { cat "$data"/alloc/*/alloc/data/$1; }
started() { prints "$2" grep -c started <(notes "$1"); }
all_started() { started order "$1" && started container "$1" && started slow "$1" && started deaf "$1"; }

# task NAME DRIVER FILE ON_SIGNAL MORE is a task that notes what happens to it.
task() {
	cat <<-END
		task "$1" {
			driver      = "$2"
			kill_signal = "SIGUSR1"
			config {
				$([[ $2 != docker ]] || echo 'image = "lab:1"')
				command = "/bin/sh"
				args    = ["\${NOMAD_TASK_DIR}/run.sh"]
			}
			template {
				destination = "secrets/word"
				data        = "sesame"
			}
			template {
				destination = "local/run.sh"
				data        = <<-SCRIPT
					note() { echo "\$*" >>\$NOMAD_ALLOC_DIR/data/$3; }
					trap 'note $1 got TERM' TERM
					trap '$4' USR1
					[ $1 != main ] || note started
					while :; do sleep 1000 & wait; done
				SCRIPT
			}
			$5
		}
	END
}

if ((BOOT == 1)); then
	mkdir -p /t/image/bin && cp /bin/busybox /t/image/bin
	for name in sh sleep; do ln -s busybox "/t/image/bin/$name"; done
	must systemctl enable --now docker
	tar -C /t/image -c . | must docker import - lab:1
	# With this, a kill_timeout need not be minutes long to pass a unit's default.
	mkdir -p /etc/systemd/system.conf.d
	printf '[Manager]\nDefaultTimeoutStopSec=20s\n' >/etc/systemd/system.conf.d/short.conf
	must systemctl daemon-reexec
	# This stands in for Consul, and notes whether it outlives the tasks.
	cat >/etc/systemd/system/consul.service <<-'END'
		[Service]
		Type=oneshot
		RemainAfterExit=yes
		ExecStop=/bin/sh -c 'pgrep -fc "local/ru[n].sh" >>/t/beyond-consul'
		[Install]
		WantedBy=multi-user.target
	END
	must systemctl enable --now consul
	install_troupe

	job order <<-END
		$(task main exec order 'sleep 2; note main ended with $(cat $NOMAD_SECRETS_DIR/word); exit' 'kill_timeout = "60s"')
		$(task side raw_exec order 'note side ended; exit' $'lifecycle {\nhook = "prestart"\nsidecar = true\n}')
	END
	job container <<<"$(task main docker container 'sleep 2; note ended; exit' 'kill_timeout = "60s"')"
	job slow <<<"$(task main raw_exec slow 'sleep 30; note ended; exit' 'kill_timeout = "120s"')"
	job deaf <<<"$(task main exec deaf 'note ignored' 'kill_timeout = "3s"')"
	must soon all_started 1
	must systemctl restart troupe
	must systemctl stop troupe
	must systemctl start troupe
	check "a restart or a stop of the agent signals no task" prints $'started\nstarted\nstarted\nstarted' notes '*'
else
	# rounds TEXT is what each earlier boot has noted, and then this one's start.
	rounds() {
		for ((i = 1; i < BOOT; i++)); do printf 'started\n%s\n' "$1"; done
		echo started
	}
	check "the jobs come back" soon all_started "$BOOT"
	check "a sidecar ends after its main task, which still has its secrets" prints "$(rounds $'main ended with sesame\nside ended')" notes order
	check "a container gets its signal and its time" prints "$(rounds ended)" notes container
	check "no unit's time-out cuts a kill_timeout" prints "$(rounds ended)" notes slow
	check "a task that ignores its signal is killed" prints "$(rounds ignored)" notes deaf
	check "no task outlives Consul" prints 0 sort -u /t/beyond-consul
	check "no process is left for the last phase to wait for" prints '' cat /t/left
	((BOOT < 3)) || finish
	must systemctl stop troupe
fi

note_leftovers
vm-reboot
