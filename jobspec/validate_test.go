package jobspec_test

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/jobspec"
)

// block writes a block with one line for each part.
func block(header string, lines ...string) string {
	return header + " {\n" + strings.Join(lines, "\n") + "\n}\n"
}

func template(lines ...string) string {
	return block("template", append(lines, `data = "x"`, `destination = "local/x"`)...)
}

func templateTo(destination string) string {
	return block("template", `destination = "`+destination+`"`, `data = "x"`)
}

func check(lines ...string) string {
	return block("check", append(lines, `interval = "1s"`, `timeout = "1s"`)...)
}

func service(lines ...string) string { return block("service", append(lines, `name = "s"`)...) }

const bridge = "network { mode = \"bridge\" }\n"

func inSidecar(lines ...string) string {
	return inGroup(bridge + service(block("connect", block("sidecar_service", lines...))))
}

func inGateway(lines ...string) string {
	return inGroup(bridge + service(block("connect", block("gateway", lines...))))
}

func upstream(lines ...string) string {
	return block("upstreams", append(lines, `destination_name = "u"`, "local_bind_port = 1")...)
}

// verdicts checks that each job has exactly one problem, which holds the text and is a warning or not.
func verdicts(t *testing.T, warning bool, tests map[string]string) {
	t.Helper()
	for want, src := range tests {
		t.Run(want, func(t *testing.T) {
			spec, problems := parse(t, src, jobspec.Options{}).Compile(jobspec.CompileOptions{})
			expect(t, problems, want)
			if (spec != nil) != warning || (problems.Err() == nil) != warning || (len(problems.Warnings()) > 0) != warning {
				t.Errorf("got a spec: %t, with the problems:\n%v", spec != nil, problems)
			}
		})
	}
}

func TestInvalidJobsAndGroupsAreRefused(t *testing.T) {
	const batch = "type = \"batch\"\n"
	verdicts(t, false, map[string]string{
		`:2: job "j": type is "servce", but must be one of: service, batch, system, sysbatch; did you mean "service"?`: inJob(`type = "servce"`),

		"count is 5, but the max of the scaling block is 3":  inGroup("count = 5\nscaling { max = 3 }"),
		"count is 0, but the min of the scaling block is 1":  inGroup("count = 0\n" + block("scaling", "min = 1", "max = 3")),
		`type is "vertical", but must be one of: horizontal`: inGroup(block("scaling", `type = "vertical"`, "max = 3")),
		"min is -1, but must be at least 0":                  inGroup("count = 0\n" + block("scaling", "min = -1", "max = 3")),

		"the job has no group":                  `job "j" {}`,
		"ID must not hold a space":              inJob(`id = "a b"`),
		`namespace "a/b" must be`:               inJob(`namespace = "a/b"`),
		`:8: job "j", group "g": another group`: inJob("group \"g\" {\n" + plainTask + "}"),
		"a periodic job must have type":         inJob(`periodic { cron = "@daily" }`),
		"not a cron expression":                 inJob(batch + `periodic { crons = ["61 * * * *"] }`),
		"a periodic block needs crons":          inJob(batch + `periodic {}`),
		`time_zone "Mars" is unknown`:           inJob(batch + block("periodic", `cron = "@daily"`, `time_zone = "Mars"`)),
		"a parameterized job must have":         inJob(`parameterized {}`),
		"in both meta_required and":             inJob(batch + block("parameterized", `meta_required = ["a"]`, `meta_optional = ["a"]`)),
		"a batch job takes no update":           inJob(batch + `update { canary = 1 }`),
		"regexp constraint is malformed":        inJob(block("constraint", `attribute = "a"`, `regexp = "("`)),
		"version constraint is malformed":       inJob(block("constraint", `attribute = "a"`, `version = "new"`)),
		"attribute is required":                 inJob(`constraint { value = "a" }`),
		"count is 10001":                        inGroup(`count = 10001`),
		"count must be 0 or 1":                  strings.Replace(inGroup(`count = 2`), "\n", "\ntype = \"system\"\n", 1),
		"no main task":                          inTask(`lifecycle { hook = "prestart" }`),
		"another task of the group":             inGroup(plainTask),
		"at most one leader":                    strings.ReplaceAll(inGroup(strings.Replace(plainTask, `"t"`, `"u"`, 1)), "driver", "leader = true\ndriver"),
		"auto_promote needs a canary":           inGroup(`update { auto_promote = true }`),
		"less than healthy_deadline":            inGroup(`update { min_healthy_time = "5m" }`),
		"less than progress_deadline":           inGroup(`update { healthy_deadline = "10m" }`),
		"set unlimited = false":                 inGroup(`reschedule { attempts = 1 }`),
		"max_delay is 1s":                       inGroup(`reschedule { max_delay = "1s" }`),
		"do not fit in an interval of 30m":      inGroup(`restart { attempts = 200 }`),
		"is ambiguous":                          inGroup(block("restart", "attempts = 0", `mode = "delay"`)),
		"static is 70000":                       inGroup(block("network", `port "a" { static = 70000 }`)),
		`:5: job "j", group "g", port "b": port "a" already has the static port 80`: inGroup(block("network", `port "a" { static = 80 }`, `port "b" { static = 80 }`)),
		"another port has this label": inGroup(block("network", `port "a" {}`, `port "a" {}`)),
		"not an IP address":           inGroup(block("network", `dns { servers = ["ns"] }`)),
		"must not hold line breaks":   inGroup(block("network", `dns { searches = ["a\nb"] }`)),
	})
	expect(t, parse(t, inJob(batch+"migrate {}"), jobspec.Options{}).Validate(), "warning", "a batch job takes no migrate")
}

func TestInvalidTasksAreRefused(t *testing.T) {
	verdicts(t, false, map[string]string{
		`:6: job "j", group "t", task "t": config: unknown key "arg"; did you mean "args"?`: withDriver("exec", "arg = []\ncommand = \"x\"", ""),

		"command is required":             withDriver("raw_exec", "args = []", ""),
		`did you mean "SIGTERM"?`:         inTask(`kill_signal = "trem"`),
		"must not be longer than":         inTask(`kill_timeout = "1h"`),
		"memory is 5":                     inTask(`resources { memory = 5 }`),
		"memory_max is 20":                inTask(`resources { memory_max = 20 }`),
		"cpu or cores":                    inTask(block("resources", "cpu = 1", "cores = 1")),
		"max_files is 0":                  inTask(`logs { max_files = 0 }`),
		`env has the key "a=b"`:           inTask(`env = { "a=b" = 1 }`),
		"env holds a zero byte":           inTask(`env { a = "\u0000" }`),
		"root policy":                     inTask(`vault { policies = ["Root"] }`),
		`the group has no volume "v"`:     inTask(block("volume_mount", `volume = "v"`, `destination = "/v"`)),
		"matches no Connect service":      inTask(`kind = "connect-proxy:x"`),
		"checksum must be":                inTask(block("artifact", `source = "https://a.test"`, `options { checksum = "md5:00" }`)),
		"holds a line break":              inTask(block("artifact", `source = "https://a.test"`, `headers { A = "a\nB: b" }`)),
		"needs either data or source":     inTask(template(`source = "local/y"`)),
		"setuid":                          inTask(template(`perms = "4755"`)),
		"must be an octal mode":           inTask(template(`perms = "rw"`)),
		"a signal cannot change":          inTask(template("env = true", `change_mode = "signal"`)),
		"needs a change_script":           inTask(template(`change_mode = "script"`)),
		`change_signal "RELOAD" is not`:   inTask(template(`change_mode = "signal"`, `change_signal = "reload"`)),
		"max is 1s, but must be at least": inTask(template(block("wait", `min = "2s"`, `max = "1s"`))),
	})
}

func TestInvalidServicesAreRefused(t *testing.T) {
	const port, http = "port = 80", "type = \"http\"\npath = \"/\""
	verdicts(t, false, map[string]string{
		"63 letters, digits":                      inGroup(`service { name = "a_b" }`),
		"would get the same ID":                   inGroup(service() + service()),
		`has a port "htpp"; did you mean "http"?`: inTask(block("resources", block("network", `port "http" {}`)) + service(`port = "htpp"`)),
		`no task "tt"; did you mean "t"?`:         inGroup(service(`task = "tt"`, `connect { native = true }`)),
		`no task "u"`:                             inGroup(service(check(`type = "script"`, `command = "x"`, `task = "u"`))),
		"address can be set only":                 inGroup(service(`address = "a"`, `address_mode = "host"`)),
		`"driver" is for the services of a task`:  inGroup(service(`address_mode = "driver"`)),
		"no port to probe":                        inGroup(service(check(`type = "tcp"`))),
		"path is required":                        inGroup(service(port, check(`type = "http"`))),
		"interval is 0s":                          inGroup(service(port, block("check", http, `timeout = "1s"`))),
		"needs task, to say where it runs":        inGroup(service(check(`type = "script"`, `command = "x"`))),
		"only http and tcp checks":                inGroup(service(port, `provider = "nomad"`, check(`type = "grpc"`))),
		"what on_update":                          inGroup(service(port, check(http, `on_update = "ignore"`, `check_restart { limit = 1 }`))),
		"expose is for the checks":                inGroup(service(port, check(http, "expose = true"))),

		`service "s": a connect block needs exactly one`:              inGroup(service(`connect {}`)),
		"move the service to the group":                               inTask(service(`connect { native = true }`)),
		`Connect needs provider "consul"`:                             inGroup(service(`provider = "nomad"`, `connect { native = true }`)),
		"a native service needs task":                                 inGroup(service(`connect { native = true }`) + strings.Replace(plainTask, `"t"`, `"u"`, 1)),
		"network block in the group, which has 0":                     inGroup(service(block("connect", "sidecar_service {}"))),
		"network block in the group, which has 2":                     inGroup(bridge + bridge + service(block("connect", "sidecar_service {}"))),
		"a sidecar needs":                                             inGroup("network {}\n" + service(block("connect", "sidecar_service {}"))),
		`has a port "side"`:                                           inSidecar(`port = "side"`),
		`has a port "main"`:                                           inGroup(bridge + service(`port = "main"`, block("connect", "sidecar_service {}"))),
		`mode is "far"`:                                               inSidecar(block("proxy", upstream(`mesh_gateway { mode = "far" }`))),
		"both listen on 127.0.0.1:1":                                  inSidecar(block("proxy", upstream(), upstream())),
		"only http and grpc checks can":                               inGroup(bridge + service(port, block("connect", "sidecar_service {}"), check(`type = "tcp"`, "expose = true"))),
		"exactly one of ingress":                                      inGateway(),
		"needs a listener":                                            inGateway("ingress {}"),
		"cannot tell hosts apart":                                     inGateway(block("ingress", block("listener", port, `service { name = "*" }`))),
		"need ca_file":                                                inGateway(block("terminating", service(`sni = "a"`))),
		"mesh gateway needs port":                                     inGateway("mesh {}"),
		`:7: job "j", group "g", task "connect-proxy-s": kill_signal`: inGroup(bridge + service(block("connect", "sidecar_service {}", `sidecar_task { kill_signal = "x" }`))),
	})
}

func TestWhatCannotWorkIsRefusedByName(t *testing.T) {
	verdicts(t, false, map[string]string{
		":2: job \"j\": multiregion is not supported": inJob("multiregion {}"),

		"CSI volumes are not supported":         inGroup(block(`volume "v"`, `type = "csi"`, `source = "s"`)),
		"csi_plugin is not supported":           inTask("csi_plugin {}"),
		`CNI networks (mode "cni/x")`:           inGroup(`network { mode = "cni/x" }`),
		`the driver "qemu" is not supported`:    withDriver("qemu", "", ""),
		"resources.device is not supported":     inTask(block("resources", `device "gpu" {}`)),
		"proxy.transparent_proxy is not":        inSidecar(block("proxy", "transparent_proxy {}")),
		"artifacts from s3 sources":             inTask(`artifact { source = "s3::https://a.test/b" }`),
		"artifacts from file sources":           inTask(`artifact { source = "/srv/x" }`),
		"needs read_only = true":                inGroup(block(`volume "v"`, `source = "s"`, `access_mode = "single-node-reader-only"`)),
		`access_mode is "one-writer"`:           inGroup(block(`volume "v"`, `source = "s"`, `access_mode = "one-writer"`)),
		`attachment_mode is "block-device"`:     inGroup(block(`volume "v"`, `source = "s"`, `attachment_mode = "block-device"`)),
		"volume.mount_options is not supported": inGroup(block(`volume "v"`, `source = "s"`, `mount_options { mount_flags = ["noexec"] }`)),
		"is a number of allocations":            inGroup(block("constraint", `distinct_property = "${meta.rack}"`, `value = "many"`)),
		"config: uts_mode is not supported":     withDriver("docker", "image = \"i\"\nuts_mode = \"host\"", ""),
		"raw_exec cannot mount":                 strings.Replace(inGroup(`volume "v" { source = "s" }`), `driver = "exec"`, block("volume_mount", `volume = "v"`, `destination = "/v"`)+`driver = "raw_exec"`, 1),
	})
}

func TestWhatIsIgnoredOrNeedsConsentIsAWarning(t *testing.T) {
	docker := func(config string) string { return withDriver("docker", "image = \"i\"\n"+config, "") }
	verdicts(t, true, map[string]string{
		`:2: warning: job "j": all_at_once, spread (line 3) and affinity (line 4) are ignored: there is only one node`: inJob(
			"all_at_once = true\nspread {}\naffinity {}\nconstraint { distinct_hosts = true }\naffinity {}"),

		`no task "gone"`:                inGroup(service(`task = "gone"`)),
		"identity is ignored":           inTask(service("identity {}")),
		"change_signal is ignored":      inTask(template(`change_signal = "HUP"`)),
		"template.allow_host_source":    inTask(block("template", `source = "/srv/t"`, `destination = "x"`)),
		"as root needs the operator's":  inTask(`user = "root"`),
		"privileged needs":              docker("privileged = true"),
		"it mounts /srv of the host":    docker(`volumes = ["local/a:/a", "../alloc:/b", "/srv:/srv"]`),
		"cannot publish its port":       docker(`ports = ["web"]`),
		"cannot be registered":          inGroup(service(`port = "web"`)),
		"cannot start without a config": withDriver("docker", "", ""),
		"do not fit in an interval":     inTask(`restart { attempts = 200 }`),
		"only one of the group's 2":     inGroup("count = 2\n" + block("network", `port "a" { static = 80 }`)),
		"reschedule is ignored":         inJob("type = \"system\"\nreschedule { unlimited = true }"),
	})
	expect(t, parse(t, inJob("datacenters = [\"*\"]\nregion = \"global\"\nall_at_once = false"), jobspec.Options{}).Validate())
}

func TestNamesThatBecomePathsAreSafe(t *testing.T) {
	for _, name := range []string{"", ".", "..", "../x", "a/b", `a\\b`, `a\nb`, `a\u0000`, strings.Repeat("x", 201)} {
		for _, label := range []string{`job "j"`, `group "g"`, `task "t"`} {
			kind, _, _ := strings.Cut(label, " ")
			src := strings.Replace(inJob(""), label, kind+` "`+name+`"`, 1)
			if parse(t, src, jobspec.Options{}).Validate().Err() == nil {
				t.Errorf("a %s can be named %q", kind, name)
			}
		}
	}
	expect(t, parse(t, strings.Replace(inJob(""), `"t"`, `"alloc"`, 1), jobspec.Options{}).Validate(), "rename the task")
	expect(t, parse(t, strings.Replace(inJob(""), `"t"`, `"tâche n°1"`, 1), jobspec.Options{}).Validate())
}

func TestPathsStayInTheTasksOwnAndTheSharedDirectory(t *testing.T) {
	for path, inside := range map[string]bool{
		"local/x": true, "/local/x": true, "../alloc/x": true, "${NOMAD_ALLOC_DIR}/x": true, "${NOMAD_TASK_DIR}/../x": true,
		"../other/x": false, "../../x": false, "/../x": false, "${NOMAD_ALLOC_DIR}/../x": false, "../allocs/x": false,
		"../../../alloc/x": false,
	} {
		for _, text := range []string{templateTo(path), block("artifact", `source = "https://a.test"`, `destination = "`+path+`"`)} {
			if err := parse(t, inTask(text), jobspec.Options{}).Validate().Err(); (err == nil) != inside {
				t.Errorf("got %v for\n%s", err, text)
			}
		}
	}
	verdicts(t, false, map[string]string{
		`source "../../x" leads out`:       inTask(block("template", `source = "../../x"`, `destination = "x"`)),
		"below the task's local directory": inTask(`dispatch_payload { file = "../x" }`),
		`:8: job "j", group "t", task "t", template "${NOMAD_TASK_DIR}/./x": another template`: inTask(templateTo("/local/x") + templateTo("${NOMAD_TASK_DIR}/./x")),
	})
}

func TestTemplateWithBadSyntaxIsRefusedOnSubmissionWithDestinationAndLine(t *testing.T) {
	with := func(data string, more ...string) string {
		return inTask(block("template", append([]string{`destination = "local/x"`, "data = " + data}, more...)...))
	}
	const where = `: job "j", group "t", task "t", template "local/x": `
	verdicts(t, false, map[string]string{
		":7" + where + "line 2 of data: ":               with("<<EOT\nfine\n{{ if }}\nEOT"),
		":5" + where + "line 2 of data: ":               with(`"fine\n{{ end }}"`),
		":5" + where + `line 1 of data: function "kee"`: with(`"[[ kee 1 ]]"`, `left_delimiter = "[["`, `right_delimiter = "]]"`),
	})
	expect(t, parse(t, with(`"{{ kee [[ key \"a\" ]]"`, `left_delimiter = "[["`, `right_delimiter = "]]"`), jobspec.Options{}).Validate())
}

func TestSignalsWorkInAnyCaseWithOrWithoutSIG(t *testing.T) {
	for _, name := range []string{"SIGHUP", "sighup", "HUP", "hup", "SigHup"} {
		signal := "change_mode = \"signal\"\nchange_signal = \"" + name + `"`
		task := compile(t, inTask(`kill_signal = "`+name+"\"\n"+template(signal)+block("vault", signal))).Groups[0].Tasks[0]
		if task.KillSignal != "SIGHUP" || task.Templates[0].Signal != "SIGHUP" || task.Vault.Signal != "SIGHUP" {
			t.Errorf("%s gives %q, %q and %q", name, task.KillSignal, task.Templates[0].Signal, task.Vault.Signal)
		}
	}
}

func TestPublicJobsAreValidUnlessNomadOrARefusedFeatureSaysOtherwise(t *testing.T) {
	paths := corpusFiles(t, "")
	invalid := strings.Fields(string(read(t, filepath.Join(corpus, "INVALID.txt"))))
	refused := regexp.MustCompile(`^(csi_plugin is|CSI volumes are|volume.per_alloc is|the driver "(podman|qemu)" is) not supported`)
	for _, path := range paths {
		file, err := jobspec.ParseFile(path, jobspec.Options{})
		if err != nil {
			t.Fatal(err)
		}
		problems := file.Validate()
		if slices.Contains(invalid, filepath.Base(path)) {
			if problems.Err() == nil {
				t.Errorf("%s is accepted, though Nomad refuses it", path)
			}
			continue
		}
		for _, p := range problems {
			if p.Line == 0 || !p.Warning && !refused.MatchString(p.Message) {
				t.Error(p)
			}
		}
	}
}
