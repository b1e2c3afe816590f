package nomad

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/sys/taskio"
	"github.com/troupe/troupe/internal/world/identity"
	"github.com/troupe/troupe/messages/effect"
)

// maxTaskWait is the longest, and the default, that a server holds a task's query.
const maxTaskWait = 5 * time.Minute

// TaskRequest is embedded in the argument of each call that is made with a task's token.
type TaskRequest struct {
	Region, Namespace string
	AuthToken         WorkloadToken
}

// taskQuery has the arguments of every read. Each method ignores those of the others.
type taskQuery struct {
	TaskRequest
	Query
	Path, ServiceName, Choose, Prefix, Filter, NextToken string
	PerPage                                              int32
	Reverse                                              bool
}

// wireVariable has the same fields over RPC and in JSON.
type wireVariable struct {
	Namespace, Path          string
	CreateIndex, ModifyIndex uint64
	CreateTime, ModifyTime   int64
	Items                    map[string]string `json:",omitempty"`
}

// QueryMeta is embedded in the result of a read.
type QueryMeta struct {
	Index       uint64
	LastContact time.Duration
	KnownLeader bool
	NextToken   string
}

// taskCall is one request of a task. It can reach no credential of the node.
type taskCall struct {
	http.ResponseWriter
	request *http.Request
	query   taskQuery
	call    func(method string, argument, result any) error
}

func badRequest(format string, args ...any) error {
	return taskio.Errorf(http.StatusBadRequest, format, args...)
}

// TaskAPI answers the variable and service routes of Nomad's HTTP API, with the token of each request.
func (w *World) TaskAPI() http.Handler {
	mux := http.NewServeMux()
	for pattern, route := range map[string]func(*taskCall) error{
		"GET /v1/vars":             (*taskCall).listVariables,
		"GET /v1/var/{path...}":    (*taskCall).readVariable,
		"PUT /v1/var/{path...}":    (*taskCall).putVariable,
		"POST /v1/var/{path...}":   (*taskCall).putVariable,
		"DELETE /v1/var/{path...}": (*taskCall).deleteVariable,
		"GET /v1/services":         (*taskCall).listServices,
		"GET /v1/service/{name}":   (*taskCall).readService,
		"/": func(*taskCall) error {
			return taskio.Errorf(http.StatusNotImplemented, "this node's task API has only /v1/vars, /v1/var/PATH, and reads of /v1/services and /v1/service/NAME; ask a server for the rest")
		},
	} {
		mux.HandleFunc(pattern, func(out http.ResponseWriter, r *http.Request) {
			if err := w.serveTask(out, r, route); err != nil {
				http.Error(out, err.Error(), taskio.Status(err))
			}
		})
	}
	return mux
}

func (w *World) serveTask(out http.ResponseWriter, r *http.Request, route func(*taskCall) error) error {
	query, err := parseTaskQuery(r)
	if err != nil {
		return err
	}
	if held, token := w.credentials.get(), nodeToken(query.AuthToken); token == "" || token == held.Secret || token == held.Identity {
		return taskio.Errorf(http.StatusForbidden, "Permission denied")
	}
	query.Region = cmp.Or(query.Region, w.config.Node.Region)
	timeout := callTimeout
	if query.MinQueryIndex > 0 {
		timeout += query.MaxQueryTime
	}
	return route(&taskCall{out, r, query, func(method string, argument, result any) error {
		w.awaitFirstConnection(r.Context())
		return withStatus(w.Fault(w.call(r.Context(), timeout, method, argument, result)))
	}})
}

func parseTaskQuery(r *http.Request) (q taskQuery, err error) {
	values := r.URL.Query()
	q = taskQuery{
		TaskRequest: TaskRequest{values.Get("region"), cmp.Or(values.Get("namespace"), "default"), WorkloadToken(r.Header.Get(identity.TokenHeader))},
		Path:        r.PathValue("path"), ServiceName: r.PathValue("name"), Choose: values.Get("choose"),
		Prefix: values.Get("prefix"), Filter: values.Get("filter"), NextToken: values.Get("next_token"), Reverse: values.Get("reverse") == "true",
	}
	q.AllowStale = values.Has("stale") && values.Get("stale") != "false"
	if q.MinQueryIndex, err = strconv.ParseUint(cmp.Or(values.Get("index"), "0"), 10, 64); err != nil {
		return q, badRequest("index must be a number")
	}
	if q.MaxQueryTime, err = time.ParseDuration(cmp.Or(values.Get("wait"), "0")); err != nil || q.MaxQueryTime < 0 {
		return q, badRequest("wait must be a duration, such as 30s")
	}
	q.MaxQueryTime = min(cmp.Or(q.MaxQueryTime, maxTaskWait), maxTaskWait)
	perPage, err := strconv.ParseUint(cmp.Or(values.Get("per_page"), "0"), 10, 31)
	if err != nil {
		return q, badRequest("per_page must be a number")
	}
	q.PerPage = int32(perPage)
	return q, nil
}

// withStatus turns the fault of a call into an error that has an HTTP status, or into nil.
func withStatus(fault effect.Fault) error {
	// A server puts the status that it wants into the text, as "RPC Error:: 400,why".
	_, coded, _ := strings.Cut(fault.Text, "RPC Error:: ")
	code, text, _ := strings.Cut(coded, ",")
	switch status, _ := strconv.Atoi(code); {
	case fault.OK():
		return nil
	case status >= 400 && status < 600:
		return taskio.Errorf(status, "%s", text)
	case fault.Kind == effect.Denied:
		return taskio.Errorf(http.StatusForbidden, "%s", fault.Text)
	case fault.Temporary():
		return taskio.Errorf(http.StatusServiceUnavailable, "the Nomad servers cannot be reached: %s", fault.Text)
	case strings.Contains(fault.Text, "cas error:"):
		return taskio.Errorf(http.StatusConflict, "%s", fault.Text)
	}
	return taskio.Errorf(http.StatusInternalServerError, "%s", fault.Text)
}

func (c *taskCall) setMeta(meta QueryMeta) {
	header := c.Header()
	header.Set("X-Nomad-Index", strconv.FormatUint(meta.Index, 10))
	header.Set("X-Nomad-LastContact", strconv.FormatInt(meta.LastContact.Milliseconds(), 10))
	header.Set("X-Nomad-KnownLeader", strconv.FormatBool(meta.KnownLeader))
	if meta.NextToken != "" {
		header.Set("X-Nomad-NextToken", meta.NextToken)
	}
}

func respond[T any](c *taskCall, status int, meta QueryMeta, value T) error {
	c.setMeta(meta)
	c.Header().Set("Content-Type", "application/json")
	c.WriteHeader(status)
	_ = json.NewEncoder(c).Encode(value) // The caller may have gone.
	return nil
}

// respondWithList makes a read whose result is a list, under either of the names that servers use.
func respondWithList[T any](c *taskCall, method string) error {
	var answer struct {
		QueryMeta
		Data, Services []T
	}
	if err := c.call(method, c.query, &answer); err != nil {
		return err
	}
	return respond(c, http.StatusOK, answer.QueryMeta, append(append([]T{}, answer.Data...), answer.Services...))
}

func (c *taskCall) listVariables() error { return respondWithList[wireVariable](c, "Variables.List") }

func (c *taskCall) listServices() error {
	return respondWithList[api.ServiceRegistrationListStub](c, "ServiceRegistration.List")
}

func (c *taskCall) readService() error {
	return respondWithList[api.ServiceRegistration](c, "ServiceRegistration.GetService")
}

func (c *taskCall) readVariable() error {
	var answer struct {
		QueryMeta
		Data *wireVariable
	}
	if err := c.call("Variables.Read", c.query, &answer); err != nil {
		return err
	}
	if answer.Data == nil {
		c.setMeta(answer.QueryMeta)
		return taskio.Errorf(http.StatusNotFound, "variable not found")
	}
	return respond(c, http.StatusOK, answer.QueryMeta, answer.Data)
}

func (c *taskCall) putVariable() error {
	if values := c.request.URL.Query(); values.Has("lock-acquire") || values.Has("lock-renew") || values.Has("lock-release") {
		return taskio.Errorf(http.StatusNotImplemented, "this node's task API has no locks; use cas, or ask a server")
	}
	var given wireVariable
	if err := json.NewDecoder(c.request.Body).Decode(&given); err != nil {
		return badRequest("the body is not a variable in JSON: %v", err)
	}
	if len(given.Items) == 0 {
		return badRequest("the variable has no Items")
	}
	return c.apply("set", "cas", wireVariable{Namespace: given.Namespace, Items: given.Items})
}

func (c *taskCall) deleteVariable() error { return c.apply("delete", "delete-cas", wireVariable{}) }

// apply changes a variable, with the second operation if the request is a check-and-set.
func (c *taskCall) apply(op, checkedOp string, v wireVariable) (err error) {
	values := c.request.URL.Query()
	if cas := values.Get("cas"); cas != "" {
		if v.ModifyIndex, err = strconv.ParseUint(cas, 10, 64); err != nil {
			return badRequest("cas must be a number")
		}
		op = checkedOp
	}
	v.Path, v.Namespace = c.query.Path, cmp.Or(values.Get("namespace"), v.Namespace, c.query.Namespace)
	request := struct {
		TaskRequest
		Op  string
		Var wireVariable
	}{c.query.TaskRequest, op, v}
	request.Namespace = v.Namespace
	var answer struct {
		QueryMeta
		Conflict, Output *wireVariable
	}
	switch err := c.call("Variables.Apply", request, &answer); {
	case err != nil:
		return err
	case answer.Conflict != nil:
		return respond(c, http.StatusConflict, QueryMeta{Index: answer.Conflict.ModifyIndex}, answer.Conflict)
	case v.Items != nil:
		return respond(c, http.StatusOK, answer.QueryMeta, answer.Output)
	}
	c.setMeta(answer.QueryMeta)
	c.WriteHeader(http.StatusNoContent)
	return nil
}
