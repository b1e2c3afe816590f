package api

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/job/credential"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

// jobRequest is the body of every request that carries a job.
type jobRequest struct {
	// Job is left to package jobspec, which bounds its size and names what is wrong.
	Job        json.RawMessage
	Submission *nomad.JobSubmission
	Namespace  string

	EnforceIndex                      bool
	JobModifyIndex                    uint64
	PreserveCounts, PreserveResources bool
	Diff                              bool
}

// decodeJob reads a job. An error in the job itself is of type [jobspec.Problems].
func (c *call) decodeJob() (request jobRequest, file *jobspec.File, err error) {
	if err := c.decode(&request); err != nil {
		return request, nil, err
	}
	if !bytes.HasPrefix(request.Job, []byte("{")) {
		return request, nil, badRequest(`the request has no job; send {"Job": {...}}, which /v1/jobs/parse makes from HCL`)
	}
	if file, err = jobspec.Parse("", request.Job, jobspec.Options{NoFiles: true}); err != nil {
		return request, nil, err
	}
	job := file.Job
	if namespace := cmp.Or(c.query.Get("namespace"), request.Namespace); namespace != "" && namespace != "*" {
		job.Namespace = &namespace
	} else if c.caller.Namespace != "" && valueOf(job.Namespace) == "" {
		job.Namespace = &c.caller.Namespace
	}
	if id := keyOf(job).ID; c.name != "" && c.name != id {
		return request, nil, badRequest("the path names job %q, but the body has job %q", c.name, id)
	}
	return request, file, nil
}

func keyOf(job *nomad.Job) troupe.JobKey {
	return troupe.JobKey{Namespace: cmp.Or(valueOf(job.Namespace), nomad.DefaultNamespace), ID: cmp.Or(valueOf(job.ID), valueOf(job.Name))}
}

// problemLines leaves out where in the request each problem is: a client wrote that JSON, not the user.
func problemLines(problems jobspec.Problems) []string {
	return mapSlice(problems, func(p jobspec.Problem) string {
		return jobspec.Problem{Where: p.Where, Message: p.Message}.String()
	})
}

func problemText(problems jobspec.Problems) string { return strings.Join(problemLines(problems), "\n") }

func problemsOf(err error) jobspec.Problems {
	problems, _ := errors.AsType[jobspec.Problems](err)
	return problems
}

// withJobFile makes the handler of a route whose body is a job. The job's problems get status 400.
func withJobFile(handle func(*call, jobRequest, *jobspec.File) error) handler {
	return func(c *call) error {
		request, file, err := c.decodeJob()
		if err == nil {
			err = handle(c, request, file)
		}
		if problems := problemsOf(err); problems != nil {
			return badRequest("%s", problemText(problems))
		}
		return err
	}
}

func registerJob(c *call, request jobRequest, file *jobspec.File) error {
	options := troupe.SubmitOptions{Submission: request.Submission}
	current, err := c.node.Job(c.ctx, keyOf(file.Job))
	exists := err == nil
	if !exists && !errors.Is(err, troupe.ErrNotFound) {
		return err
	}
	if request.EnforceIndex {
		// Nomad's CLI recognises these errors by their first words.
		switch given := request.JobModifyIndex; {
		case !exists && given == 0:
			options.IfVersion = new(-1)
		case !exists:
			return errorWithStatus(http.StatusConflict, "Enforcing job modify index %d: the job does not exist", given)
		case given != versionIndex(current.Versions[0]):
			return errorWithStatus(http.StatusConflict, "Enforcing job modify index %d: the job has the index %d; plan it again", given, versionIndex(current.Versions[0]))
		default:
			options.IfVersion = &current.Versions[0].Number
		}
	}
	if exists {
		preserve(request, file.Job, current.Job)
	}
	if exists && (request.PreserveCounts || request.PreserveResources) { // It must not undo a scale that comes in between.
		options.IfVersion = &current.Versions[0].Number
	}
	if exists && file.Job.SubmitTime != nil && credential.In(current.Job) {
		served, err := c.node.Source(c.ctx, current.Key, current.Versions[0].Number)
		if err != nil {
			return err
		}
		return c.respondRegistered(c.submitRedacted(file.Job, served.Job, current))
	}
	return c.respondRegistered(c.node.SubmitWith(c.ctx, file, options))
}

// preserve carries over the counts and resources of the current version, if asked to.
func preserve(request jobRequest, job *nomad.Job, current *messages.Job) {
	for _, group := range job.TaskGroups {
		was := current.Group(valueOf(valueOf(group).Name))
		if was == nil {
			continue
		}
		if request.PreserveCounts {
			preserveCount(group, was.Count)
		}
		for _, task := range group.Tasks {
			if old := was.Task(valueOf(task).Name); old != nil && request.PreserveResources {
				r := old.Resources
				task.Resources = cmp.Or(task.Resources, &nomad.Resources{})
				task.Resources.CPU, task.Resources.Cores = &r.CPU, &r.Cores
				task.Resources.MemoryMB, task.Resources.MemoryMaxMB = nil, &r.MemoryMaxMB
				if old.StatesMemory() { // A default that is spelled out would claim room.
					task.Resources.MemoryMB = &r.MemoryMB
				}
			}
		}
	}
}

// preserveCount comes as near to a count as the group's scaling block allows, whose min is by default the file's own count.
func preserveCount(group *nomad.TaskGroup, count int) {
	if s := group.Scaling; s != nil && s.Max != nil {
		s.Canonicalize(*cmp.Or(group.Count, new(1)))
		count = int(min(max(int64(count), *s.Min), *s.Max))
	}
	group.Count = &count
}

// submitRedacted handles a job that was read from this API, and so has lost its credentials.
// `nomad job start` sends one back unchanged, which stands for the stored version.
func (c *call) submitRedacted(job, served *nomad.Job, current troupe.Job) (troupe.Receipt, error) {
	switch number := current.Versions[0].Number; {
	case diffJobs(served, job).Type != same:
		return troupe.Receipt{}, badRequest("job %q has credentials, and this copy was read from the API, which leaves them out; "+
			"run the job from its file, or put them back and remove SubmitTime", current.Key)
	case current.Stopped:
		return c.node.Revert(c.ctx, current.Key, number)
	default:
		return troupe.Receipt{Job: current.Key, Version: number, Unchanged: true}, nil
	}
}

func (c *call) respondRegistered(receipt troupe.Receipt, err error) error {
	return c.respondVersion("job-register", receipt, err)
}

// respondVersion answers a command that may have made a new version. The trigger is its evaluation's.
func (c *call) respondVersion(trigger string, receipt troupe.Receipt, err error) error {
	if err != nil {
		return err
	}
	response := Registered{
		Index: c.node.Index(), Warnings: problemText(receipt.Warnings),
		Job: receipt.Job, Version: receipt.Version, Unchanged: receipt.Unchanged, DeploymentID: receipt.Deployment,
	}
	job := c.jobAfter(receipt.Job)
	if len(job.Versions) > 0 {
		response.JobModifyIndex = versionIndex(job.Versions[0])
	}
	if job.Job == nil || !job.Job.Launches() {
		response.EvalID, response.EvalCreateIndex = c.recordEval(job, trigger, receipt.Deployment)
	}
	return c.respond(response)
}

// jobAfter reads a job after a command has succeeded. If it has been purged since, only its key is set.
func (c *call) jobAfter(key troupe.JobKey) troupe.Job {
	job, _ := c.node.Job(c.ctx, key)
	job.Key = key
	return job
}

func validateJob(c *call) error {
	_, file, err := c.decodeJob()
	problems := problemsOf(err)
	if err == nil {
		problems, err = c.node.Validate(c.ctx, file)
	}
	if err != nil && problems == nil {
		return err
	}
	invalid := problemsOf(problems.Err())
	return c.respond(nomad.JobValidateResponse{
		DriverConfigValidated: true, ValidationErrors: problemLines(invalid), Error: problemText(invalid), Warnings: problemText(problems.Warnings()),
	})
}

func parseJob(c *call, request nomad.JobsParseRequest) error {
	file, err := jobspec.Parse("input.hcl", []byte(request.JobHCL), jobspec.Options{VarText: request.Variables, NoFiles: true})
	if err != nil {
		return badRequest("%v", err)
	}
	// Canonicalize is safe only for a valid job.
	if request.Canonicalize {
		if err := file.Validate().Err(); err != nil {
			return badRequest("%v", err)
		}
		file.Job.Canonicalize()
		file.Job.SubmitTime = nil
	}
	return c.respond(file.Job)
}

func previewJob(c *call, _ jobRequest, file *jobspec.File) error {
	previews, err := c.node.Preview(c.ctx, file)
	return c.respondOrFail(append([]troupe.Preview{}, previews...), err)
}
