package host

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/go-envparse"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/text/lazy"
	"github.com/troupe/troupe/internal/world/keeper"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// maxEnvFile is about what the kernel allows for a whole environment.
const maxEnvFile = 2 << 20

// inheritedVars are all that tasks get of an agent's environment. HOME is only for those that run as the agent's user.
var inheritedVars = strings.Fields(`
	PATH HOME TZ TZDIR
	LANG LANGUAGE LC_ALL LC_ADDRESS LC_COLLATE LC_CTYPE LC_IDENTIFICATION LC_MEASUREMENT LC_MESSAGES
	LC_MONETARY LC_NAME LC_NUMERIC LC_PAPER LC_TELEPHONE LC_TIME
	HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy SSL_CERT_FILE SSL_CERT_DIR
	CONSUL_HTTP_ADDR CONSUL_HTTP_SSL CONSUL_HTTP_SSL_VERIFY CONSUL_GRPC_ADDR CONSUL_CACERT CONSUL_CAPATH
	CONSUL_GRPC_CACERT CONSUL_GRPC_CAPATH CONSUL_TLS_SERVER_NAME CONSUL_NAMESPACE CONSUL_PARTITION
	VAULT_ADDR VAULT_CACERT VAULT_CAPATH VAULT_TLS_SERVER_NAME VAULT_NAMESPACE NOMAD_ADDR`)

// FilterEnv returns the part of an agent's environment that its tasks inherit.
func FilterEnv(environ []string) []string {
	return slices.DeleteFunc(slices.Clone(environ), func(entry string) bool {
		name, value, ok := strings.Cut(entry, "=")
		address := strings.HasSuffix(name, "_ADDR") || strings.HasSuffix(strings.ToUpper(name), "_PROXY")
		return !ok || !slices.Contains(inheritedVars, name) || address && strings.Contains(value, "@") // a login
	})
}

// envSpec has what is needed to build a task's environment again. The keeper stores it as JSON. It holds no secret.
type envSpec struct {
	Driver string
	User   string `json:",omitempty"`
	Env    effect.Environment
}

type environment struct {
	vars     map[string]string
	warnings []string
	rendered map[string]string // the vars that env templates gave
	values   *secret.Values    // nil without env templates and secret blocks
}

// redacting wraps lookup, so that each rendered value or secret that it returns is redacted from then on.
func (e environment) redacting(lookup interp.Lookup) interp.Lookup {
	return func(name string) (string, bool) {
		value, ok := lookup(name)
		_, rendered := e.rendered[name]
		if _, _, isSecret := interp.CutSecret(name); ok && e.values != nil && (rendered || isSecret) {
			e.values.Use(value)
		}
		return value, ok
	}
}

func (w *World) storeValues(task messages.TaskRef, rendered map[string]string) (values *secret.Values) {
	w.update(task.Alloc, func(state *allocState) {
		if values = state.values[task.Name]; values == nil {
			values = new(secret.Values)
			state.values[task.Name] = values
		}
	})
	values.Hold(slices.Collect(maps.Values(rendered)))
	return values
}

// Redact removes the values of a task's env templates and secret blocks from a text about that task.
func (w *World) Redact(task messages.TaskRef, text string) string {
	var values *secret.Values
	w.ifKnown(task.Alloc, func(state *allocState) { values = state.values[task.Name] })
	// Redact sealed values first, since one that is partly redacted would not be found.
	text = w.config.Tokens.RedactSecrets(task.Alloc, w.config.Secrets.Redact(text))
	if values == nil {
		return text
	}
	return values.Redact(text)
}

// RedactAlloc is Redact for a text that may be about any task of an allocation.
func (w *World) RedactAlloc(alloc messages.AllocID, text string) string {
	var all []*secret.Values
	w.ifKnown(alloc, func(state *allocState) { all = slices.Collect(maps.Values(state.values)) })
	text = w.config.Tokens.RedactSecrets(alloc, text)
	for _, values := range all {
		text = values.Redact(text)
	}
	return text
}

func (e environment) list() []string {
	list := make([]string, 0, len(e.vars))
	for name, value := range e.vars {
		list = append(list, name+"="+value)
	}
	slices.Sort(list)
	return list
}

// credentials resolves the handles of a job's credentials, and a task's references to its secret blocks.
func (w *World) credentials(task messages.TaskRef) interp.Lookup {
	return interp.First(w.config.Secrets.Lookup, w.config.Tokens.SecretsOf(task))
}

// lookup resolves a task's credentials, the given variables and the node's names.
func (w *World) lookup(task messages.TaskRef, vars ...map[string]string) interp.Lookup {
	return lookupOn(w.Node(), w.credentials(task), vars...)
}

func lookupOn(node *messages.Node, credentials interp.Lookup, vars ...map[string]string) interp.Lookup {
	return interp.First(credentials, interp.Map(vars...), interp.Map(taskenv.NodeVars(*node)))
}

// Lookup resolves references as a task's config sees them: against its real
// environment, with its env templates as they are now, the node and the secrets.
// It returns driver.ErrNotFound for a task that has not been started.
func (w *World) Lookup(ctx context.Context, task messages.TaskRef) (interp.Lookup, error) {
	spec, err := w.loadEnvSpec(ctx, task)
	if err != nil {
		return nil, err
	}
	env, err := w.environment(task, spec)
	if err != nil {
		return nil, err
	}
	return env.redacting(w.lookup(task, env.vars)), nil
}

func (w *World) loadEnvSpec(ctx context.Context, task messages.TaskRef) (spec envSpec, err error) {
	w.ifKnown(task.Alloc, func(state *allocState) { spec = state.tasks[task.Name] })
	if spec.Driver != "" {
		return spec, nil
	}
	tasks, err := w.config.Keeper.Tasks(ctx, task.Alloc)
	if i := slices.IndexFunc(tasks, func(t keeper.Task) bool { return t.Ref == task }); i >= 0 {
		err = json.Unmarshal(tasks[i].Note, &spec)
		return spec, err
	}
	return spec, cmp.Or(err, driver.ErrNotFound)
}

func (w *World) environment(task messages.TaskRef, spec envSpec) (env environment, err error) {
	inherited, err := w.inherited(task, spec)
	if err != nil {
		return env, err
	}
	late := map[string]string{} // what was not known when the values were resolved
	if spec.Env.VaultToken {
		maps.Copy(late, w.config.Tokens.VaultEnv(task))
		if late["VAULT_TOKEN"] == "" {
			return env, errors.New("the task has no Vault token")
		}
	}
	if token, ok := w.config.Tokens.Consul.Get(tokens.TaskKey(task)); ok {
		late["CONSUL_TOKEN"], late["CONSUL_HTTP_TOKEN"] = token.Secret, token.Secret
	}
	if token, ok := w.config.Tokens.Consul.Get(task); ok && spec.Env.ConsulToken {
		late["CONSUL_HTTP_TOKEN"] = token.Secret
	}
	maps.Copy(late, w.config.Tokens.IdentityEnv(task, spec.Env.Identities))
	if version := spec.Env.Vars[taskenv.EnvoyVersionVar]; version != "" {
		late[taskenv.EnvoyVersionVar] = version
	}
	env.rendered = map[string]string{}
	for _, path := range spec.Env.Files {
		vars, warnings, err := readEnvFile(w.dirs.Task(task), path)
		if err != nil {
			return env, fmt.Errorf("env template %s: %w", path, err)
		}
		maps.Copy(env.rendered, vars)
		env.warnings = append(env.warnings, warnings...)
	}
	for _, block := range spec.Env.Secrets {
		held, _ := w.config.Tokens.Blocks.Get(tokens.BlockKey(task, block.Name))
		for _, key := range block.Keys {
			if _, ok := held.Values[key]; !ok {
				return env, fmt.Errorf("secret %q has no value for the key %q of %s", block.Name, key, block.Path)
			}
		}
	}
	if len(env.rendered) > 0 || len(spec.Env.Secrets) > 0 {
		maps.Copy(late, env.rendered)
		env.values = w.storeValues(task, env.rendered)
	}
	env.vars = w.overlay(inherited, spec, env.redacting(w.lookup(task, late, inherited)))
	maps.Copy(env.vars, late)
	return env, nil
}

// overlay adds a task's own variables to those that it inherits.
func (w *World) overlay(vars map[string]string, spec envSpec, lookup interp.Lookup) map[string]string {
	// Values do not see each other, so PATH = "${PATH}:/opt" extends the host's.
	maps.Copy(vars, lookup.Values(spec.Env.Vars))
	if w.usesNodeCA(spec) {
		vars[caFileVar] = vars["NOMAD_SECRETS_DIR"] + "/" + caCopyName
		delete(vars, caPathVar)
	}
	return vars
}

// TemplateEnv returns the environment that a task will start with, apart from its
// tokens, its env templates and its secret blocks. It fails if the task's user cannot be looked up.
func (w *World) TemplateEnv(e effect.Render) (map[string]string, error) {
	spec := envSpec{Driver: e.Driver, User: e.User, Env: effect.Environment{Vars: e.Env}}
	inherited, err := w.inherited(e.Task, spec)
	if err != nil {
		return nil, err
	}
	if e.Flat {
		for _, entry := range w.withdrawn()[driver.ID{Alloc: string(e.Task.Alloc), Task: e.Task.Name}] {
			name, value, _ := strings.Cut(entry, "=")
			inherited[name] = cmp.Or(inherited[name], value)
		}
	}
	var vault map[string]string
	if e.Vault {
		vault = w.config.Tokens.VaultEnv(e.Task)
	}
	return w.overlay(inherited, spec, lookupOn(taskenv.NodeOfRun(w.Node(), e.Flat), w.config.Secrets.Lookup, vault, w.config.Tokens.IdentityEnv(e.Task, e.Identities), inherited)), nil
}

// findWithdrawn returns, for each running task, the variables that it has of the agent and that tasks no longer inherit.
// The templates of a run that an earlier release started go on seeing them, or a changed file would restart it.
func (w *World) findWithdrawn() map[driver.ID]keeper.Env {
	envs, err := w.config.Keeper.RunningEnvs()
	if err != nil {
		w.config.Logger.Warn().Err(err).Msg("cannot read what the running tasks have inherited")
	}
	agent := os.Environ()
	for task, env := range envs {
		envs[task] = slices.DeleteFunc(env, func(entry string) bool {
			return !slices.Contains(agent, entry) || slices.Contains(w.config.HostEnv, entry)
		})
	}
	return envs
}

// inherited returns the host's variables, adjusted for the task's user and directory.
func (w *World) inherited(task messages.TaskRef, spec envSpec) (map[string]string, error) {
	vars := map[string]string{}
	traits := w.config.Node.Drivers[spec.Driver]
	if traits.Image {
		return vars, nil
	}
	for _, entry := range w.config.HostEnv {
		name, value, _ := strings.Cut(entry, "=")
		vars[name] = value
	}
	user := cmp.Or(spec.User, traits.DefaultUser)
	account, err := allocdir.LookupAccount(user)
	if err != nil {
		return nil, driver.Fatal(err)
	}
	dir := w.dirs.Task(task).Path()
	if user != "" {
		maps.DeleteFunc(vars, func(name, _ string) bool {
			return strings.HasPrefix(name, "XDG_") || slices.Contains([]string{"HOME", "MAIL", "TMPDIR", "DBUS_SESSION_BUS_ADDRESS"}, name)
		})
	}
	if vars["HOME"] == "" {
		if vars["HOME"] = account.Home; !exists(account.Home) {
			vars["HOME"] = dir
		}
	}
	if traits.Isolated {
		dir, vars["HOME"], vars["TMPDIR"] = "/", "/local", "/tmp"
	}
	vars["PWD"], vars["USER"], vars["LOGNAME"] = dir, account.Name, account.Name
	vars["PATH"] = cmp.Or(vars["PATH"], keeper.DefaultPath)
	return vars, nil
}

func readEnvFile(dir allocdir.Task, path string) (vars map[string]string, warnings []string, err error) {
	text, err := dir.ReadFile(path, maxEnvFile)
	if err != nil {
		return nil, nil, err
	}
	vars = map[string]string{}
	number := 0
	for line := range bytes.Lines(bytes.TrimPrefix(text, []byte("\ufeff"))) {
		number++
		parsed, err := envparse.Parse(bytes.NewReader(line))
		if err != nil {
			return nil, nil, fmt.Errorf("line %d: %s", number, describeEnvError(err))
		}
		// Messages give the line number and not the name, which is rendered text and may be secret.
		for name, value := range parsed {
			if strings.ContainsRune(value, 0) {
				return nil, nil, driver.Fatal(fmt.Errorf("line %d: the value holds a NUL character, which no environment can", number))
			}
			vars[name] = value
			if _, raw, _ := bytes.Cut(line, []byte("=")); innerQuote().Match(raw) {
				warnings = append(warnings, fmt.Sprintf("env template %s: line %d: the quotes inside the value were removed; pass the value through toJSON to keep them", path, number))
			}
		}
	}
	return vars, warnings, nil
}

// innerQuote matches a value that starts bare and has a quote before any comment.
var innerQuote = lazy.Regexp(`^\s*[^\s"'#][^#]*["']`)

// describeEnvError describes a parse error without the parser's own message, which can quote a value.
func describeEnvError(err error) string {
	if parse, ok := errors.AsType[*envparse.ParseError](err); ok {
		err = parse.Err
	}
	switch {
	case errors.Is(err, envparse.ErrMissingSeparator):
		return "missing =; a value of several lines must go through toJSON"
	case errors.Is(err, envparse.ErrUnmatchedDouble):
		return `unmatched "; pass the value through toJSON`
	case errors.Is(err, envparse.ErrUnmatchedSingle):
		return "unmatched '; pass the value through toJSON"
	case errors.Is(err, envparse.ErrEmptyKey):
		return "there is no name before ="
	default:
		return "the name or the value has a character or an escape that is not allowed, or the line is longer than 64 KiB"
	}
}
