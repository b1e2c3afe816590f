package template

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/state/variables"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/sys/wait"
	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/messages/effect"
)

// filePoll is how often a blocking Fetch of a file checks it for a change.
const filePoll = time.Second

// permanent reports whether a retry cannot fix an error.
func permanent(err error) bool { return errors.Is(err, driver.ErrFatal) || allocdir.IsPermanent(err) }

// fetchNode blocks until the answer has another index than the one given.
func (w *World) fetchNode(ctx context.Context, d *dep, index uint64, timeout time.Duration) effect.Fetched {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(timeout, defaultWait))
	defer cancel()
	for {
		awaitChange := w.watchNode(d)
		answer, err := w.readNode(d)
		if permanent(err) {
			return effect.Fetched{Fault: effect.Faultf(effect.Fatal, "%s", err)}
		} else if err != nil {
			return effect.Fetched{Fault: effect.Faultf(effect.Failed, "%s", err)}
		}
		w.mu.Lock()
		d.setUnindexed(renderer.Answer{Rev: answer.Rev}) // A render reads the source itself.
		fetched := d.describe()
		w.mu.Unlock()
		if fetched.Index != index || ctx.Err() != nil {
			return fetched
		}
		awaitChange(ctx)
	}
}

// watchNode returns a function that waits until the answer may differ from what it is now.
func (w *World) watchNode(d *dep) func(context.Context) {
	if d.request.Server == renderer.Files {
		stamp := func() string {
			info, err := w.config.Dir.Task(d.task).Stat(d.request.Path)
			if err != nil {
				return err.Error()
			}
			// A file that has just changed can change again within its clock's tick.
			return fmt.Sprint(info.Size(), info.ModTime(), time.Since(info.ModTime()) < filePoll)
		}
		before := stamp()
		return func(ctx context.Context) {
			for ctx.Err() == nil && stamp() == before {
				_ = wait.Sleep(ctx, filePoll)
			}
		}
	}
	changes := &w.config.Catalog.Changes
	if strings.HasPrefix(d.request.Path, "var") {
		changes = &w.config.Variables.Changes
	}
	before := changes.Index()
	return func(ctx context.Context) { changes.Wait(ctx, before) }
}

// readNode answers a request for a file, a variable or a built-in service, in the format of Nomad's API.
func (w *World) readNode(d *dep) (renderer.Answer, error) {
	if d.request.Server == renderer.Files {
		return w.readFile(d)
	}
	query, _ := url.ParseQuery(d.request.Query)
	namespace := cmp.Or(query.Get("namespace"), d.reader.Job.Namespace)
	switch endpoint, name, _ := strings.Cut(d.request.Path, "/"); endpoint {
	case "var":
		if !d.reader.CanRead(namespace, name) {
			return renderer.Answer{}, driver.Fatal(errors.New("a task reads only the variables of its own job, group and task below nomad/jobs, " +
				"in its own namespace; the config option variable_grant allows more paths"))
		}
		v, ok := w.config.Variables.Get(namespace, name)
		if !ok {
			return w.newAnswer(http.StatusNotFound, nil), nil
		}
		return jsonAnswer(w, v)
	case "vars":
		return jsonAnswer(w, slices.DeleteFunc(w.config.Variables.List(namespace, query.Get("prefix")),
			func(v variables.Variable) bool { return !d.reader.CanRead(v.Namespace, v.Path) }))
	case "service":
		instances := w.config.Catalog.Instances(namespace, name)
		if number, key, ok := strings.Cut(query.Get("choose"), "|"); ok {
			count, _ := strconv.Atoi(number)
			instances = variables.Choose(instances, count, key)
		}
		return jsonAnswer(w, instances)
	default:
		return jsonAnswer(w, []struct{ Services []variables.Service }{{w.config.Catalog.Services(namespace)}})
	}
}

func jsonAnswer[T any](w *World, value T) (renderer.Answer, error) {
	body, err := json.Marshal(value)
	return w.newAnswer(http.StatusOK, body), err
}

func (w *World) readFile(d *dep) (renderer.Answer, error) {
	content, err := w.config.Dir.Task(d.task).ReadFile(d.request.Path, renderer.MaxAnswer)
	if errors.Is(err, fs.ErrNotExist) {
		return w.newAnswer(http.StatusNotFound, nil), nil
	} else if err != nil {
		return renderer.Answer{}, withoutPath(err)
	}
	return w.newAnswer(http.StatusOK, content), nil
}

// withoutPath returns the innermost cause of an error. The path may hold fetched data.
func withoutPath(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}
