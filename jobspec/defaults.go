package jobspec

import (
	"cmp"
	"reflect"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/job/parse"
)

// withDefaults returns a copy of the job as Nomad's servers would store it. It accepts any job, valid or not.
func withDefaults(written *api.Job) *api.Job {
	job := clone(written)
	job.ID = new(cmp.Or(value(job.ID), value(job.Name)))
	job.Name = new(cmp.Or(value(job.Name), *job.ID))
	job.Namespace = new(cmp.Or(value(job.Namespace), api.DefaultNamespace))
	job.Type = new(cmp.Or(value(job.Type), api.JobTypeService))
	job.Priority = new(cmp.Or(value(job.Priority), api.JobDefaultPriority))
	job.NodePool = new(cmp.Or(value(job.NodePool), api.NodePoolDefault))
	if len(job.Datacenters) == 0 {
		job.Datacenters = []string{"*"}
	}

	// Canonicalize would give a sidecar_task the defaults of an ordinary task, and those would override the proxy's.
	overrides := map[*api.ConsulConnect]*api.SidecarTask{}
	for _, group := range job.TaskGroups {
		for _, service := range group.Services {
			if connect := service.Connect; connect != nil {
				overrides[connect], connect.SidecarTask = connect.SidecarTask, nil
			}
		}
		for _, task := range group.Tasks {
			for _, artifact := range task.Artifacts {
				artifactDefaults(artifact)
			}
		}
	}
	job.Canonicalize()
	for connect, task := range overrides {
		connect.SidecarTask = task
	}

	for _, group := range job.TaskGroups {
		for _, service := range group.Services {
			serviceDefaults(service, job, group, "")
		}
		for _, task := range group.Tasks {
			for _, service := range task.Services {
				serviceDefaults(service, job, group, task.Name)
			}
			if task.Vault != nil {
				task.Vault.Namespace = new(cmp.Or(*task.Vault.Namespace, *job.VaultNamespace))
			}
		}
		injectConnect(job, group)
	}
	return job
}

// serviceDefaults completes a service of the named task, or of the group.
func serviceDefaults(service *api.Service, job *api.Job, group *api.TaskGroup, task string) {
	names := map[string]string{"JOB": *job.Name, "TASKGROUP": *group.Name, "BASE": *job.Name + "-" + *group.Name}
	if task != "" {
		names["TASK"], names["BASE"] = task, names["BASE"]+"-"+task
		service.TaskName = task
	}
	service.Name = interp.Map(names).Text(service.Name)
	if service.Connect != nil {
		// The names of the proxy's task and port come from this one, so it is resolved as far as the job allows.
		service.Name = jobLookup(job, group).Text(service.Name)
		if service.Connect.Native && service.TaskName == "" && len(group.Tasks) == 1 {
			service.TaskName = group.Tasks[0].Name
		}
	}
	for i := range service.Checks {
		check := &service.Checks[i]
		check.Name = cmp.Or(check.Name, `service: "`+service.Name+`" check`)
		check.Type = strings.ToLower(check.Type)
		check.TaskName = cmp.Or(task, check.TaskName, service.TaskName)
	}
}

// jobLookup resolves the references that are the same for every allocation of a group.
func jobLookup(job *api.Job, group *api.TaskGroup) interp.Lookup {
	meta := interp.Map(group.Meta, job.Meta)
	names := interp.Map(map[string]string{
		"NOMAD_JOB_NAME": *job.Name, "NOMAD_JOB_ID": *job.ID, "NOMAD_GROUP_NAME": *group.Name, "NOMAD_NAMESPACE": *job.Namespace,
	})
	return func(name string) (string, bool) {
		if key, ok := strings.CutPrefix(name, "NOMAD_META_"); ok {
			return meta(key)
		}
		return names(name)
	}
}

// clone returns a deep copy, without the null entries that JSON can put among blocks.
func clone[T any](v *T) *T { return deepCopy(reflect.ValueOf(v), 0).Interface().(*T) }

func deepCopy(from reflect.Value, depth int) reflect.Value {
	to := reflect.New(from.Type()).Elem()
	if from.IsZero() || depth > maxDepth {
		return to
	}
	switch from.Kind() {
	case reflect.Pointer:
		to.Set(deepCopy(from.Elem(), depth+1).Addr())
	case reflect.Interface:
		to.Set(deepCopy(from.Elem(), depth+1))
	case reflect.Slice:
		to.Set(reflect.MakeSlice(from.Type(), 0, from.Len()))
		for _, item := range from.Seq2() {
			if !isNull(item) {
				to.Set(reflect.Append(to, deepCopy(item, depth+1)))
			}
		}
	case reflect.Map:
		to.Set(reflect.MakeMapWithSize(from.Type(), from.Len()))
		for key, item := range from.Seq2() {
			if !isNull(item) {
				to.SetMapIndex(key, deepCopy(item, depth+1))
			}
		}
	case reflect.Struct:
		to.Set(from)
		for i := range from.NumField() {
			if to.Field(i).CanSet() && !from.Field(i).IsZero() {
				to.Field(i).Set(deepCopy(from.Field(i), depth+1))
			}
		}
	default:
		to.Set(from)
	}
	return to
}

// maxDepth bounds recursion through a job that a program built, which may even hold a cycle.
// It is above what the parser allows, where one level of HCL nesting is at most four levels of Go values.
const maxDepth = 10 * parse.MaxNesting

func isNull(v reflect.Value) bool { return v.Kind() == reflect.Pointer && v.IsNil() }
