package troupe_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
)

// withPasswords prints each of its passwords, all of which start with "made-up".
var withPasswords = script{id: "creds", job: `meta { db_password = "made-up-meta" }`, task: `
env {
  MYSQL_PWD      = "made-up-pwd"
  DB_DSN         = "host=db user=app password=made-up-dsn"
  MYSQL_DSN      = "app:made-up-godsn@tcp(db:3306)/app"
  SHORT_PASSWORD = "made-up"
  COPY           = "${NOMAD_META_db_password}"
}
template {
  data        = "DB_PASSWORD=made-up-template\nOTHER={{ env \"NOMAD_META_db_password\" }}\n"
  destination = "secrets/env"
  env         = true
}`, run: "echo $NOMAD_META_db_password $COPY $OTHER $MYSQL_PWD $DB_DSN $MYSQL_DSN $SHORT_PASSWORD $DB_PASSWORD" +
	" --password=made-up-arg --requirepass made-up-next; exec sleep 600"}

const printedPasswords = "made-up-meta made-up-meta made-up-meta made-up-pwd host=db user=app password=made-up-dsn " +
	"app:made-up-godsn@tcp(db:3306)/app made-up made-up-template --password=made-up-arg --requirepass made-up-next\n"

func (r *rig) showsNoPassword(key troupe.JobKey) troupe.Source {
	r.t.Helper()
	source := must(r.Source(r.ctx, key, 0))
	shown := string(must(json.Marshal(source)))
	if at := strings.Index(shown, "made-up"); at >= 0 {
		r.t.Errorf("the source of %s shows %s", key, shown[max(0, at-60):at+20])
	}
	return source
}

func TestPasswordsReachTheTaskAndNothingElse(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	r.secrets = []string{"made-up"}
	options := troupe.SubmitOptions{Submission: &api.JobSubmission{Source: withPasswords.text(), Format: "hcl2"}}
	key := must(r.SubmitWith(r.ctx, withPasswords.file(), options)).Job
	task := r.running(r.latest(key), 1)
	r.prints(task.Task, printedPasswords)
	if r.showsNoPassword(key).Submission == nil {
		t.Error("the job's text is gone")
	}
	r.reopen()
	r.ok(r.Restart(r.ctx, task.Task.Alloc, troupe.RestartOptions{}))
	r.prints(task.Task, printedPasswords+printedPasswords)
}

func TestADispatchersPasswordIsACredentialAndStaysText(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	r.secrets = []string{"made-up"}
	key := r.submit(script{id: "load", run: "echo $NOMAD_META_token $NOMAD_META_db $NOMAD_META_s3_key; cat local/*", job: `
type = "batch"
parameterized { meta_required = ["token", "db", "s3_key", "api_key"] }`, task: `
template {
  data        = "there"
  destination = "local/${NOMAD_META_api_key}"
}`}).Job
	meta := map[string]string{"token": "made-up${NOMAD_DC}", "db": "postgres://app:made-up-url@db/app", "s3_key": "photos/cat.jpg", "api_key": "named-in-a-path"}
	child := must(r.Dispatch(r.ctx, key, meta, nil)).Job
	ref := r.latest(child)
	r.prints(ref, fmt.Sprintf("%s %s %s\nthere", meta["token"], meta["db"], meta["s3_key"]))
	if shown := r.showsNoPassword(child).Job.Meta; shown["s3_key"] != meta["s3_key"] {
		t.Errorf("the meta is shown as %q", shown)
	}
	if _, err := os.Stat(filepath.Join(r.Info().AllocDir, string(ref.Alloc), "t/local/named-in-a-path")); err != nil {
		t.Error(err)
	}
}

func TestAJobThatWasStoredWithItsPasswordsIsBlankedAndNotDisturbed(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	job := withPasswords
	job.group = "update { max_parallel = 0 }"
	key := must(r.SubmitUnsealed(r.ctx, job.file(), job.text())).Job
	task := r.running(r.latest(key), 1)
	r.reopen()
	if r.showsNoPassword(key).Submission == nil {
		t.Error("the job's text is gone")
	}
	if !must(r.Plan(r.ctx, job.file())).Unchanged || !r.submit(job).Unchanged {
		t.Error("the same job counts as a change")
	}
	job.group += "\ncount = 2"
	if plan := must(r.Plan(r.ctx, job.file())).Groups[0]; plan.InPlace != 1 || r.submit(job).Version != 1 || !r.submit(job).Unchanged {
		t.Errorf("a higher count gives %+v", plan)
	}
	r.prints(r.running(r.latest(key), 1).Task, printedPasswords)
	if r.running(task.Task, 1).PID != task.PID {
		t.Error("the task has been restarted")
	}

	// Once the allocations are replaced anyway, nothing is left in the clear.
	job.run = "true; " + job.run
	r.submit(job)
	if spec := string(must(json.Marshal(must(r.Job(r.ctx, key)).Job))); strings.Contains(spec, "made-up") {
		t.Errorf("the new version is %s", spec)
	}
}
