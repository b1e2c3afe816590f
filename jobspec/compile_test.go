package jobspec_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

// inJob, inGroup and inTask put text into a job that is valid without it. The text starts on line 2, 3 and 3.
func inJob(text string) string {
	return "job \"j\" {\n" + text + "\ngroup \"g\" {\n" + plainTask + "}\n}\n"
}

func inGroup(text string) string {
	return "job \"j\" {\ngroup \"g\" {\n" + text + "\n" + plainTask + "}\n}\n"
}

func inTask(text string) string { return withDriver("exec", `command = "x"`, text) }

func withDriver(driver, config, text string) string {
	return fmt.Sprintf("job \"j\" {\ntask \"t\" {\n%s\ndriver = %q\nconfig {\n%s\n}\n}\n}\n", text, driver, config)
}

const plainTask = "task \"t\" {\ndriver = \"exec\"\nconfig { command = \"x\" }\n}\n"

func compile(t *testing.T, src string) *messages.Job {
	t.Helper()
	spec, problems := parse(t, src, jobspec.Options{}).Compile(jobspec.CompileOptions{})
	if spec == nil {
		t.Fatal(problems)
	}
	return spec
}

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %#v\nwant %#v\n%s", got, want, strings.Join(differences("", tree(t, got), tree(t, want)), "\n"))
	}
}

func TestNomadsDefaults(t *testing.T) {
	got := compile(t, inJob(""))
	same(t, got, &messages.Job{
		Spec: got.Spec, Key: messages.JobKey{Namespace: "default", ID: "j"}, Name: "j", Type: messages.ServiceJob, Priority: 50,
		Groups: []messages.Group{{
			Name: "g", Count: 1,
			Update: messages.Update{
				MaxParallel: 1, Health: messages.HealthByChecks,
				MinHealthyTime: 10 * time.Second, HealthyDeadline: 5 * time.Minute, ProgressDeadline: 10 * time.Minute,
			},
			Reschedule: messages.Reschedule{Delay: 30 * time.Second, Growth: messages.Exponential, MaxDelay: time.Hour, Unlimited: true},
			Tasks: []messages.Task{{
				Name: "t", Driver: "exec", Config: `{"command":"x"}`, KillTimeout: 5 * time.Second,
				Resources: messages.Resources{CPU: 100, MemoryMB: 300},
				Restart:   messages.RestartPolicy{Attempts: 2, Interval: 30 * time.Minute, Delay: 15 * time.Second, Mode: messages.ModeFail},
				Logs:      messages.Logs{MaxFiles: 10, MaxFileSizeMB: 10},
			}},
		}},
	})

	batch := compile(t, inJob(`type = "batch"`)).Groups[0]
	same(t, batch.Update, messages.Update{})
	same(t, batch.Reschedule, messages.Reschedule{Attempts: 1, Interval: 24 * time.Hour, Delay: 5 * time.Second, Growth: messages.Constant})
	same(t, batch.Tasks[0].Restart, messages.RestartPolicy{Attempts: 3, Interval: 24 * time.Hour, Delay: 15 * time.Second, Mode: messages.ModeFail})
	same(t, compile(t, inJob(`type = "system"`)).Groups[0].Reschedule, messages.Reschedule{})
}

// everything uses the settings that a spec holds, Connect's apart, with values that are not the defaults.
const everything = `job "j" {
	namespace = "ns"
	meta { consul_http_socket = true }
	update { max_parallel = 2 }
	constraint {
		attribute = attr.kernel.name
		value     = "linux"
	}
	group "g" {
		count          = 2
		shutdown_delay = "1s"
		update { canary = 1 }
		restart { attempts = 5 }
		ephemeral_disk { migrate = true }
		volume "v" {
			source    = "data"
			read_only = true
		}
		network {
			mode     = "bridge"
			hostname = "h"
			dns { servers = ["10.0.0.1"] }
			port "web" {
				to           = 80
				host_network = "private"
			}
		}
		task "t" {
			driver      = "docker"
			user        = "u"
			leader      = true
			kill_signal = "term"
			config {
				image = "i"
				port_map { db = 5432 }
			}
			constraint {
				attribute = attr.nomad.version
				version   = ">= 1"
			}
			restart { delay = "1s" }
			logs { enabled = false }
			resources {
				cores      = 2
				memory_max = 400
				secrets    = 3
				network {
					port "db" {}
				}
			}
			service {
				name     = "$${BASE}-db"
				port     = "db"
				provider = "nomad"
				weights { passing = 3 }
				check_restart { limit = 3 }
				check {
					type     = "TCP"
					interval = "2s"
					timeout  = "1s"
					check_restart { grace = "9s" }
				}
			}
			template {
				data           = "[[ key \"a\" ]]"
				destination    = "local/a"
				left_delimiter = "[["
				right_delimiter = "]]"
				perms          = "600"
				uid            = 0
				gid            = -1
				change_mode    = "signal"
				change_signal  = "SigUsr1"
				wait { min = "1s" }
			}
			template {
				source      = "local/in"
				destination = "${NOMAD_ALLOC_DIR}/b"
				change_mode = "script"
				once        = true
				change_script { command = "reload" }
			}
			artifact {
				source = "https://example.test/f.bin?v=1"
				mode   = "file"
			}
			volume_mount {
				volume      = "v"
				destination = "/v"
			}
			vault {
				role        = "r"
				change_mode = "signal"
			}
			dispatch_payload { file = "in/payload" }
		}
	}
}`

func TestSettingsReachTheSpec(t *testing.T) {
	got := compile(t, everything)
	same(t, got.Key, messages.JobKey{Namespace: "ns", ID: "j"})
	same(t, got.Constraints, []messages.Constraint{{Left: "${attr.kernel.name}", Operator: "=", Right: "linux"}})
	same(t, got.Groups[0], messages.Group{
		Name: "g", Count: 2, ShutdownDelay: time.Second, StickyDisk: true, ConsulSocket: true,
		Constraints: []messages.Constraint{{Left: "${attr.nomad.version}", Operator: "version", Right: ">= 1"}},
		Volumes:     []messages.Volume{{Name: "v", Source: "data", ReadOnly: true}},
		Network: messages.Network{
			Bridge: true, Hostname: "h", DNS: &messages.DNS{Servers: []string{"10.0.0.1"}},
			Ports: []messages.Port{{Label: "web", To: 80, HostNetwork: "private"}, {Label: "db", To: 5432, Task: "t"}},
		},
		Update: messages.Update{
			MaxParallel: 2, Canary: 1, Explicit: true, Health: messages.HealthByChecks,
			MinHealthyTime: 10 * time.Second, HealthyDeadline: 5 * time.Minute, ProgressDeadline: 10 * time.Minute,
		},
		Reschedule: got.Groups[0].Reschedule,
		Tasks: []messages.Task{{
			Name: "t", Driver: "docker", Config: `{"image":"i","port_map":[{"db":5432}]}`, User: "u", Leader: true,
			KillSignal: "SIGTERM", KillTimeout: 5 * time.Second, PayloadFile: "in/payload",
			Resources: messages.Resources{Cores: 2, MemoryMB: 300, MemoryMaxMB: 400, SecretsMB: 3},
			Restart:   messages.RestartPolicy{Attempts: 5, Interval: 30 * time.Minute, Delay: time.Second, Mode: messages.ModeFail},
			Logs:      messages.Logs{MaxFiles: 10, MaxFileSizeMB: 10, Disabled: true},
			Services: []messages.Service{{
				Name: "j-g-t-db", Provider: messages.BuiltinProvider, Port: "db", AddressMode: messages.AddressAuto,
				Weights: &messages.Weights{Passing: 3, Warning: 1},
				Checks: []messages.Check{{
					Name: `service: "j-g-t-db" check`, Type: messages.TCPCheck, Interval: 2 * time.Second, Timeout: time.Second, Task: "t",
					OnUpdate: messages.RequireHealthy, Restart: &messages.CheckRestart{Limit: 3, Grace: 9 * time.Second},
				}},
			}},
			Templates: []messages.Template{{
				Data: `[[ key "a" ]]`, Destination: "local/a", LeftDelim: "[[", RightDelim: "]]", Perms: 0o600, UID: new(0),
				WaitMin: time.Second, WaitMax: 4 * time.Second, Splay: 5 * time.Second, ChangeMode: messages.ChangeSignal, Signal: "SIGUSR1",
			}, {
				Source: "local/in", Destination: "${NOMAD_ALLOC_DIR}/b", Perms: 0o644, Once: true, Splay: 5 * time.Second,
				ChangeMode: messages.ChangeScript, Script: &messages.Script{Command: "reload", Timeout: 5 * time.Second},
			}},
			Artifacts: []messages.Artifact{{Source: "https://example.test/f.bin?v=1", Destination: "local/f.bin", Mode: "file"}},
			Mounts:    []messages.VolumeMount{{Volume: "v", Destination: "/v"}},
			Vault:     &messages.Vault{Role: "r", Env: true, ChangeMode: messages.ChangeSignal, Signal: "SIGHUP"},
		}},
	})

	launcher := compile(t, inJob(`type = "batch"
		periodic {
			cron      = "@daily"
			time_zone = "Europe/Paris"
		}
		parameterized { meta_required = ["a"] }`))
	same(t, launcher.Periodic, &messages.Periodic{Enabled: true, Crons: []string{"@daily"}, TimeZone: "Europe/Paris"})
	same(t, launcher.Parameterized, &messages.Parameterized{Payload: messages.PayloadOptional, MetaRequired: []string{"a"}})
}

func TestSpecIDFollowsTheContentAlone(t *testing.T) {
	id := compile(t, everything).Spec
	asJSON, _ := json.Marshal(parse(t, everything, jobspec.Options{}).Job)
	same(t, compile(t, "# moved\n"+everything).Spec, id)
	same(t, compile(t, string(asJSON)).Spec, id)
	if compile(t, strings.Replace(everything, "reload", "reread", 1)).Spec == id {
		t.Error("a changed job has the same id")
	}
}

func TestCompileNeitherChangesNorSharesTheJob(t *testing.T) {
	for _, src := range []string{everything, withCredentials, string(read(t, registrations+"/sidecar-expose"+extension))} {
		file := parse(t, src, jobspec.Options{})
		spec, _ := file.Compile(jobspec.CompileOptions{})
		file.Effective()
		same(t, file.Job, parse(t, src, jobspec.Options{}).Job)
		scribble(reflect.ValueOf(file.Job))
		same(t, spec, compile(t, src))
	}
}

// scribble overwrites all that can be reached from v.
func scribble(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		scribble(v.Elem())
	case reflect.Struct:
		for _, field := range v.Fields() {
			scribble(field)
		}
	case reflect.Slice, reflect.Map:
		for _, item := range v.Seq2() {
			scribble(item)
		}
		v.Clear()
	default:
		if v.CanSet() {
			v.SetZero()
		}
	}
}

const withCredentials = `job "j" {
	task "t" {
		driver = "docker"
		config {
			image = "i"
			auth {
				username = "someone"
				password = "hidden-1"
			}
		}
		env { DB_PASSWORD = "hidden-7" }
		artifact {
			source = "git::https://someone:hidden-2@example.test/r?ref=main&sshkey=hidden-3"
			options { aws_access_key_secret = "hidden-4" }
			headers {
				Authorization = "Bearer ${NOMAD_META_token}"
				X-Api-Key     = "hidden-5"
				Accept        = "text/plain"
			}
		}
		service {
			port = 80
			check {
				type     = "http"
				path     = "/"
				interval = "1s"
				timeout  = "1s"
				header { Authorization = ["Basic hidden-6"] }
			}
		}
	}
}`

func TestCredentialsReachTheSpecOnlyAsHandles(t *testing.T) {
	file := parse(t, withCredentials, jobspec.Options{})
	var sealed []string
	seal := func(secret string) messages.Secret {
		sealed = append(sealed, secret)
		return messages.Secret(fmt.Sprintf("${secret.%c}", secret[len(secret)-1]))
	}
	spec, _ := file.Compile(jobspec.CompileOptions{Seal: seal})
	slices.Sort(sealed)
	same(t, sealed, []string{"Basic hidden-6", "hidden-1", "hidden-2", "hidden-3", "hidden-4", "hidden-5", "hidden-7"})
	task := spec.Groups[0].Tasks[0]
	same(t, task.Config, `{"auth":[{"password":"${secret.1}","username":"someone"}],"image":"i"}`)
	same(t, task.Artifacts[0].Source, "git::https://someone:${secret.2}@example.test/r?ref=main&sshkey=${secret.3}")
	same(t, task.Artifacts[0].Headers, map[string]string{"Authorization": "Bearer ${NOMAD_META_token}", "X-Api-Key": "${secret.5}", "Accept": "text/plain"})

	for _, shown := range []any{spec, compile(t, withCredentials), file.Effective()} {
		if text := fmt.Sprint(tree(t, shown)); strings.Contains(text, "hidden") {
			t.Errorf("a credential shows in %s", text)
		}
	}
	if compile(t, withCredentials).Spec == compile(t, strings.Replace(withCredentials, "hidden-1", "other", 1)).Spec {
		t.Error("a changed credential is not a changed spec")
	}

	sealed, file.Job.Type = nil, new("wrong")
	spec, _ = file.Compile(jobspec.CompileOptions{Seal: seal})
	same(t, spec, nil)
	same(t, sealed, nil)
}

func TestEmbeddersDriverValidatesItsConfig(t *testing.T) {
	options := jobspec.CompileOptions{Drivers: map[string]func(json.RawMessage) error{"wasm": func(config json.RawMessage) error {
		if string(config) != `{"module":"m"}` {
			return errors.New("no module")
		}
		return nil
	}}}
	for src, want := range map[string][]string{
		withDriver("wasm", `module = "m"`, ""): nil,
		withDriver("wasm", "", ""):             {`:5: job "j", group "t", task "t": config: no module`},
		withDriver("wsam", "", ""):             {`did you mean "wasm"?`},
	} {
		_, problems := parse(t, src, jobspec.Options{}).Compile(options)
		expect(t, problems, want...)
	}
}

func TestJobWithoutAFileStillSaysWhere(t *testing.T) {
	job := api.NewServiceJob("j", "j", "global", 50).AddTaskGroup(api.NewTaskGroup("g", 1).AddTask(api.NewTask("a", "")).AddTask(api.NewTask("b", "")))
	same(t, (&jobspec.File{Job: job}).Validate().Error(),
		`job "j", group "g", task "a": driver is required`+"\n"+`job "j", group "g", task "b": driver is required`)
}
