package troupe_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestAnEmbedderIssuesIdentitiesThatGoWithTheirAllocation(t *testing.T) {
	t.Parallel()
	var down atomic.Bool
	down.Store(true)
	r := newRig(t, troupe.Config{IdentityFunc: func(_ context.Context, q troupe.IdentityRequest) (string, time.Time, error) {
		if down.Load() {
			return "", time.Time{}, errors.New("the signer is away")
		}
		return fmt.Sprint("signed:", q.Job.ID, q.Group, q.Task.Name, q.Name, q.Audiences, q.TTL, rand.Text()), time.Now().Add(q.TTL), nil
	}})
	r.secrets = []string{"signed:"}
	receipt := r.submit(script{id: "web", run: `echo "$NOMAD_TOKEN_aws/$NOMAD_UNIX_ADDR."; exec sleep 600`,
		task: "identity {\n name = \"aws\"\n aud = [\"sts\"]\n ttl = \"1h\"\n env = true\n file = true\n}"})
	if text := fmt.Sprint(receipt.Warnings); strings.Count(text, "identity") != 1 || !strings.Contains(text, "expires while the task runs") {
		t.Errorf("the warnings are %s", text)
	}
	ref := r.latest(receipt.Job)
	testenv.Eventually(t, "the reason", func() bool {
		return strings.Contains(fmt.Sprintf("%+v", must(r.Task(r.ctx, ref))), `waiting for its identity "aws": the signer is away`)
	})
	down.Store(false)
	r.prints(ref, "signed:webgtaws[sts] 1h0m0s")
	file := filepath.Join(r.Info().AllocDir, string(ref.Alloc), "t/secrets/nomad_aws.jwt")
	if r.prints(ref, string(must(os.ReadFile(file)))+"/."); must(os.Stat(file)).Mode() != 0o600 {
		t.Errorf("the file has the mode %v", must(os.Stat(file)).Mode())
	}

	stored := func(mode troupe.CloseMode) (count int) {
		r.ok(r.Close(r.ctx, mode))
		defer r.open()
		db := must(must(store.Inspect(filepath.Join(r.config.DataDir, "state.db"))).Open())
		defer db.Close()
		for _, value := range must(db.Load(store.Secrets)) {
			count += strings.Count(string(value), "signed:")
		}
		return count
	}
	if running, stopped := stored(troupe.LeaveTasks), stored(troupe.StopTasks); running != 1 || stopped != 0 {
		t.Errorf("%d tokens are stored while the task runs, and %d afterwards", running, stopped)
	}
}

// variableAPI is a scheduler's API with one variable. It may be set to an earlier index, as a server that lags is.
type variableAPI struct {
	mu      sync.Mutex
	index   int
	changed chan struct{}
	blocked []string // the tokens of the queries that wait
}

func (a *variableAPI) set(index int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	close(a.changed)
	a.index, a.changed, a.blocked = index, make(chan struct{}), nil
}

func (a *variableAPI) waiting() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.blocked)
}

func (a *variableAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if known, _ := strconv.Atoi(r.FormValue("index")); known >= a.index {
		changed := a.changed
		a.blocked = append(a.blocked, r.Header.Get("X-Nomad-Token"))
		a.mu.Unlock()
		select {
		case <-changed:
		case <-r.Context().Done():
		}
		a.mu.Lock()
	}
	w.Header().Set("X-Nomad-Index", strconv.Itoa(a.index))
	fmt.Fprintf(w, `{"Items":{"v":"%s %s %d"}}`, r.URL.Path, r.FormValue("namespace"), a.index)
}

func TestReplicasShareAQueryToTheSchedulerAndNeverGoBack(t *testing.T) {
	t.Parallel()
	const replicas = 5
	scheduler := &variableAPI{index: 10, changed: make(chan struct{})}
	r := newRig(t, troupe.Config{TaskAPI: scheduler, IdentityFunc: func(_ context.Context, q troupe.IdentityRequest) (string, time.Time, error) {
		return "signed:" + q.Name + ":" + string(q.Task.Alloc), time.Time{}, nil
	}})
	r.secrets = []string{"signed:"}
	job := r.submit(script{id: "web", group: fmt.Sprint("count = ", replicas), run: "exec sleep 600",
		task: "template {\n destination = \"local/out\"\n change_mode = \"noop\"\n data = \"{{ (nomadVar \\\"any\\\").v }}\"\n}"}).Job
	have := func(index int) func() bool {
		return func() bool {
			files := must(filepath.Glob(filepath.Join(r.Info().AllocDir, "*/t/local/out")))
			return len(files) == replicas && !slices.ContainsFunc(files, func(path string) bool {
				return string(must(os.ReadFile(path))) != fmt.Sprint("/v1/var/any default ", index)
			})
		}
	}
	blocked := func() bool { return len(scheduler.waiting()) > 0 }
	for _, index := range []int{10, 11} {
		scheduler.set(index)
		testenv.Eventually(t, "every replica has the value", have(index))
		testenv.Eventually(t, "a query waits", blocked)
		if tokens := scheduler.waiting(); len(tokens) != 1 || !strings.HasPrefix(tokens[0], "signed:default:") {
			t.Errorf("the queries that wait have the tokens %q", tokens)
		}
	}
	// A restart renders all that the node has heard of.
	scheduler.set(7)
	testenv.Eventually(t, "the old answer has been read", blocked)
	ref := r.latest(job)
	run := r.running(ref, 1).Run
	r.ok(r.Restart(r.ctx, ref.Alloc, troupe.RestartOptions{}))
	if r.running(ref, run+1); !have(11)() {
		t.Error("an earlier answer has replaced a later one")
	}

	// The others go on when the replica whose query they share is stopped.
	leader := troupe.AllocID(strings.TrimPrefix(scheduler.waiting()[0], "signed:default:"))
	r.ok(r.StopAlloc(r.ctx, leader, troupe.StopOptions{}))
	r.finished(leader)
	r.ok(os.Remove(filepath.Join(r.Info().AllocDir, string(leader), "t/local/out")))
	scheduler.set(12)
	testenv.Eventually(t, "the others and the replacement have the value", have(12))

	fails(t, errOf(r.JWKS(r.ctx)), errors.ErrUnsupported, "signs no identities")
}

func TestAFileThatAnEarlierReleaseStoredWithoutItsIdentitiesIsUnchanged(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	old := script{id: "old", run: "exec sleep 600", task: "identity { file = true }"}
	ref := r.latest(must(r.SubmitWithoutIdentities(r.ctx, old.file())).Job)
	pid := r.running(ref, 1).PID
	r.reopen()
	if receipt := r.submit(old); !receipt.Unchanged || !strings.Contains(fmt.Sprint(receipt.Warnings), "without its identity blocks") || r.running(ref, 1).PID != pid {
		t.Errorf("the same file gave %+v", receipt)
	}

	// A change in place does not become a replacement.
	old.group = "count = 2"
	if plan := must(r.Plan(r.ctx, old.file())); plan.Unchanged || plan.Groups[0].Replace != 0 || plan.Groups[0].Create != 1 {
		t.Errorf("another count gives %+v", plan)
	}
	old.group = ""

	// A block that is changed or added counts.
	plain := script{id: "plain", run: old.run}
	r.submit(plain)
	for _, s := range []script{old, plain} {
		if s.task = "identity { env = true }"; must(r.Plan(r.ctx, s.file())).Unchanged {
			t.Errorf("job %s does not get its identity", s.id)
		}
	}
}
