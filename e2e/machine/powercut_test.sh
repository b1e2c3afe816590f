# What a task was started with is whole after a power cut: artifacts of each kind, and rendered files.
. ./lib.sh

serve() {
	must busybox httpd -p 127.0.0.1:8000 -h /t/www
	must soon busybox wget -qO /dev/null http://127.0.0.1:8000/file
}

# fetcher NAME BLOCK runs a job that sums up its local/ at each start.
fetcher() {
	job "$1" <<-END
		task "main" {
			driver = "raw_exec"
			config {
				command = "/bin/sh"
				args    = ["-c", "cd local; find . -name .git -prune -o -type f -print | sort | xargs cat | md5sum >/run/$1.new; mv /run/$1.new /run/$1.sum; exec sleep 7000"]
			}
			$2
		}
	END
}

whole() { soon test -f "/run/$1.sum" && prints "$(cat "/t/$1.want")" cat "/run/$1.sum"; }

# A flush for one kind would save the others too, so each has a boot and a power cut of its own.
kinds=(file archive repository template)

if ((BOOT == 1)); then
	mkdir -p /t/www /t/tree/sub
	head -c 300000 /dev/urandom >/t/www/file
	for i in {100..199}; do echo "file $i" >"/t/tree/sub/$i"; done
	tar -C /t/tree -czf /t/www/tree.tar.gz .
	git -C /t/tree init -q && git -C /t/tree add . && git -C /t/tree -c user.name=t -c user.email=t@example.invalid commit -qm first
	git -C /t/tree gc -q && git clone -q --bare /t/tree /t/www/tree.git && git -C /t/www/tree.git update-server-info
	md5sum </t/www/file >/t/file.want
	cat /t/tree/sub/* | md5sum | tee /t/archive.want >/t/repository.want
	printf 'rendered 42' | md5sum >/t/template.want
	install_troupe
fi
serve
if ((BOOT > 1)); then
	kind=${kinds[BOOT - 2]}
	if [[ $kind == template ]]; then
		check "template: whole on the disk" prints 'rendered 42' cat "$data"/alloc/*/main/local/conf
		must systemctl start troupe
	fi
	check "$kind: whole after a power cut" whole "$kind"
	((BOOT <= ${#kinds[@]})) || finish
	must soon runtime stop --purge "$kind"
fi

kind=${kinds[BOOT - 1]}
# An agent would render the file again, which it cannot do while a template's server is down.
[[ $kind != template ]] || must systemctl disable troupe
sync
case $kind in
file) fetcher file 'artifact { source = "http://127.0.0.1:8000/file" }' ;;
archive) fetcher archive 'artifact { source = "http://127.0.0.1:8000/tree.tar.gz" }' ;;
repository) fetcher repository 'artifact { source = "git::http://127.0.0.1:8000/tree.git" }' ;;
template) fetcher template $'template {\ndestination = "local/conf"\ndata = "rendered {{ add 40 2 }}"\n}' ;;
esac
must whole "$kind"
vm-powercut
