package run

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/messages"
)

// Generated jobs are small and their times are short, so that a run of a few
// seconds reaches their deadlines. Each uses a few features; together they use all.

func generateJobs(d rng) []*messages.Job {
	jobs := []*messages.Job{generateJob(d, messages.JobKey{Namespace: "default", ID: "web"})}
	if d.oneIn(6) {
		jobs = append(jobs, generateJob(d, pick(d, messages.JobKey{Namespace: "default", ID: "api"}, messages.JobKey{Namespace: "test", ID: "web"})))
	}
	return jobs
}

// withSpecID sets a job's spec id to the hash of its content.
func withSpecID(job *messages.Job) *messages.Job {
	job.Spec = ""
	sum := sha256.Sum256(codec.Marshal(job))
	job.Spec = messages.SpecID(hex.EncodeToString(sum[:16]))
	return job
}

func generateJob(d rng, key messages.JobKey) *messages.Job {
	job := &messages.Job{Key: key, Name: key.ID, Priority: 50, Type: messages.ServiceJob}
	switch d.IntN(16) {
	case 0:
		job.Type = messages.SystemJob
	case 1:
		job.Type = messages.SysbatchJob
	case 2, 3:
		job.Type = messages.BatchJob
	case 4:
		job.Type = messages.BatchJob
		job.Periodic = &messages.Periodic{Enabled: !d.oneIn(8), Crons: []string{pick(d, "*/2 * * * * * *", "*/3 * * * * * *", "1 0 0 1 1 * 2030")}, TimeZone: "UTC", ProhibitOverlap: d.oneIn(2)}
	case 5:
		job.Type = messages.BatchJob
		job.Parameterized = &messages.Parameterized{
			Payload:      pick(d, messages.PayloadOptional, messages.PayloadOptional, messages.PayloadRequired, messages.PayloadForbidden),
			MetaRequired: pick(d, nil, []string{"who"}), MetaOptional: []string{"who", "why"},
		}
	}
	if d.oneIn(10) {
		job.Constraints = []messages.Constraint{{Left: "${attr.kernel.name}", Operator: "=", Right: pick(d, "linux", "linux", "plan9")}}
	}
	job.Groups = []messages.Group{generateGroup(d, job, "app")}
	if d.oneIn(12) {
		job.Groups = append(job.Groups, generateGroup(d, job, "side"))
	}
	return withSpecID(job)
}

func generateGroup(d rng, job *messages.Job, name string) messages.Group {
	g := messages.Group{Name: name, Count: 1, StickyDisk: d.oneIn(5), Tasks: []messages.Task{generateTask(d, job, "main")}}
	g.Network.Ports = []messages.Port{{Label: "http"}}
	if job.Type == messages.ServiceJob || job.Type == messages.BatchJob {
		g.Count = pick(d, 1, 1, 1, 1, 2, 2, 3)
		g.Reschedule = generateReschedule(d)
	}
	if job.Type == messages.ServiceJob && (g.Count > 1 || d.oneIn(2)) && !d.oneIn(8) {
		g.Update = generateUpdate(d)
	}
	if (g.Count == 1 || d.oneIn(4)) && g.Update.Canary == 0 && d.oneIn(6) {
		g.Network.Ports[0].Static = 8080
	}
	if d.oneIn(12) {
		g.Network.Ports = append(g.Network.Ports, messages.Port{Label: "admin", To: 9000, HostNetwork: "private"})
		if !g.Reschedule.Unlimited && d.oneIn(3) {
			g.Network.Ports[1].HostNetwork = "missing"
		}
	}
	if d.oneIn(12) {
		g.Volumes = []messages.Volume{{Name: "data", Source: pick(d, "data", "data", "missing")}}
		g.Tasks[0].Mounts = []messages.VolumeMount{{Volume: "data", Destination: "/data"}}
	}
	if g.Count < 3 && d.oneIn(3) {
		addLifecycle(d, job, &g)
	}
	if d.oneIn(3) {
		g.Services = append(g.Services, generateService(d, name, "main", false))
		g.ShutdownDelay = d.millis(0, 300)
	}
	if g.Count < 3 && d.oneIn(5) {
		addConnect(d, job, &g)
	}
	return g
}

func generateReschedule(d rng) messages.Reschedule {
	r := messages.Reschedule{Delay: d.millis(200, 200, 1000, 1000, 5000), MaxDelay: 2 * time.Second, Growth: pick(d, messages.Constant, messages.Exponential, messages.Fibonacci)}
	r.MaxDelay = max(r.MaxDelay, r.Delay)
	if r.Unlimited = d.oneIn(2); !r.Unlimited {
		r.Attempts, r.Interval = d.IntN(3), d.millis(3000, 60000)
	}
	return r
}

func generateUpdate(d rng) messages.Update {
	u := messages.Update{
		MaxParallel: pick(d, 1, 1, 2), MinHealthyTime: d.millis(100, 500), HealthyDeadline: d.millis(2000, 4000), ProgressDeadline: d.millis(0, 5000),
		Health:     pick(d, messages.HealthByChecks, messages.HealthByChecks, messages.HealthByTasks, messages.HealthByTasks, messages.HealthByHand),
		AutoRevert: d.oneIn(3), Explicit: !d.oneIn(4),
	}
	if d.oneIn(4) {
		u.Canary, u.AutoPromote = 1, d.oneIn(2)
	}
	return u
}

func addLifecycle(d rng, job *messages.Job, g *messages.Group) {
	for i := range 1 + d.IntN(2) {
		task := generateTask(d, job, fmt.Sprint("extra", i))
		chooseHook(d, &task)
		g.Tasks = append(g.Tasks, task)
	}
	g.Tasks[0].Leader = d.oneIn(3)
}

func chooseHook(d rng, task *messages.Task) {
	task.Hook = pick(d, messages.Main, messages.Prestart, messages.Prestart, messages.Poststart, messages.Poststop)
	task.Sidecar = (task.Hook == messages.Prestart || task.Hook == messages.Poststart) && d.oneIn(2)
}

func generateTask(d rng, job *messages.Job, name string) messages.Task {
	t := messages.Task{
		Name: name, Driver: pick(d, "raw_exec", "exec", "docker"), Config: `{"command":"app"}`,
		Resources: messages.Resources{CPU: 100, MemoryMB: 64}, Logs: messages.Logs{MaxFiles: 2, MaxFileSizeMB: 1},
		Restart: messages.RestartPolicy{
			Attempts: d.IntN(3), Interval: d.millis(2000, 5000, 60000), Delay: d.millis(100, 400),
			Mode: pick(d, messages.ModeFail, messages.ModeDelay), RenderTemplates: d.oneIn(8),
		},
		KillSignal: pick[messages.Signal](d, "", "SIGTERM"), KillTimeout: d.millis(300, 1000), ShutdownDelay: d.millis(0, 0, 250),
	}
	if t.Restart.Mode == messages.ModeDelay {
		t.Restart.Attempts, t.Restart.Interval = max(t.Restart.Attempts, 1), min(t.Restart.Interval, 5*time.Second)
	}
	if job.Parameterized != nil {
		t.PayloadFile = "input"
	}
	if d.oneIn(10) {
		t.Artifacts = []messages.Artifact{{Source: "https://example.test/${NOMAD_TASK_NAME}.tgz", Destination: "local/", Mode: "any"}}
	}
	if d.oneIn(6) {
		t.Vault = &messages.Vault{
			Policies: []string{"app"}, Env: true, DisableFile: d.oneIn(6), AllowExpiry: d.oneIn(12), Signal: "SIGUSR2",
			ChangeMode: pick(d, messages.ChangeRestart, messages.ChangeSignal, messages.ChangeNoop),
		}
	}
	if d.oneIn(6) {
		t.Identities = []messages.Identity{{
			Name: "aws", Env: true, File: pick(d, "", "secrets/nomad_aws.jwt"), TTL: d.millis(0, 3000, 8000), Signal: "SIGWINCH",
			ChangeMode: pick(d, messages.ChangeRestart, messages.ChangeSignal, messages.ChangeNoop),
		}}
		if id := &t.Identities[0]; id.ChangeMode == messages.ChangeRestart && id.TTL > 0 {
			id.TTL += 8 * time.Second // Or the replicas' turns could follow each other for ever, and the node never be at rest.
		}
	}
	if t.Vault != nil && !t.Vault.AllowExpiry && d.oneIn(2) {
		t.Secrets = []messages.SecretBlock{{Name: "db", Provider: messages.VaultProvider, Path: pick(d, "kv/app", "kv/app", "kv/other", "db/creds/app"), Keys: []string{"password"}}}
	}
	if d.oneIn(8) || len(t.Artifacts) > 0 && d.oneIn(2) {
		t.Secrets = append(t.Secrets, messages.SecretBlock{Name: "login", Provider: messages.VariablesProvider, Path: "nomad/jobs", Keys: []string{"password"}})
	}
	if d.oneIn(4) {
		t.Services = []messages.Service{generateService(d, name, name, true)}
	}
	// Half of the tasks with an identity log in to Consul, and so do their services.
	if t.ConsulLogin = len(t.Identities) > 0 && t.Identities[0].File == ""; t.ConsulLogin {
		for i, s := range t.Services {
			if s.Provider == messages.ConsulProvider {
				t.Services[i].Login = messages.ConsulLogin{Identity: "consul-service_" + s.Name, Service: s.Name}
			}
		}
	}
	count := pick(d, 0, 0, 1, 1, 2)
	if name != "main" {
		count /= 2
	}
	if t.Vault != nil {
		count = max(count, 1)
	}
	for i := range count {
		t.Templates = append(t.Templates, generateTemplate(d, i, t.Vault != nil && !t.Vault.AllowExpiry))
	}
	return t
}

var (
	plainTemplates = []string{
		`{{ key "app/a" }}`,
		`{{ key "app/a" }} {{ keyOrDefault "app/b" "none" }}`,
		`{{ key (printf "by/%s" (key "app/b")) }}`,
		`{{ range ls "app" }}{{ .Key }}{{ end }} {{ key "app/a" }}`,
		`{{ range service "db" }}{{ .Address }}{{ end }}`,
		`{{ if key "app/a" }}on{{ end }} {{ env "NOMAD_PORT_http" }}`,
		`{{ key "app/a" }} {{ timestamp }}`,
		`{{ key "m/1" }}{{ key "m/2" }}{{ key "m/3" }}{{ key "n/1" }}{{ key "n/2" }}{{ key "top" }}{{ service "db" }}{{ service "mq" }}`,
		`{{ with nomadVar "nomad/jobs" }}{{ .password }}{{ end }}`,
		`{{ range nomadService "db" }}{{ .Port }}{{ end }} {{ key "app/a" }}`,
		`constant`,
	}
	vaultTemplates = []string{
		`{{ with secret "kv/app" }}{{ .Data.password }}{{ end }}`,
		`{{ with secret "db/creds/app" }}{{ .Data.password }}{{ end }} {{ key "app/a" }}`,
		`{{ with pkiCert "pki/issue/app" }}{{ .Cert }}{{ end }}`,
	}
)

func generateTemplate(d rng, index int, vault bool) messages.Template {
	t := messages.Template{
		Data: pick(d, plainTemplates...), Destination: fmt.Sprintf("%s/file%d", pick(d, "local", "secrets", "${NOMAD_TASK_DIR}"), index),
		Perms: 0o644, Env: d.oneIn(6), Once: d.oneIn(12), Splay: d.millis(0, 0, 300),
		ChangeMode: pick(d, messages.ChangeRestart, messages.ChangeRestart, messages.ChangeSignal, messages.ChangeSignal, messages.ChangeScript, messages.ChangeNoop),
	}
	if vault && !d.oneIn(4) {
		t.Data = pick(d, vaultTemplates...)
	}
	if d.oneIn(8) {
		t.WaitMin, t.WaitMax = 200*time.Millisecond, 600*time.Millisecond
	}
	switch t.ChangeMode {
	case messages.ChangeSignal:
		t.Signal = pick[messages.Signal](d, "SIGHUP", "SIGHUP", "SIGUSR1")
	case messages.ChangeScript:
		t.Script = &messages.Script{Command: "reload", Timeout: time.Second, FailOnError: d.oneIn(3)}
	default:
	}
	return t
}
