package renderer

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"text/template"
	"time"

	dep "github.com/hashicorp/consul-template/dependency"
	vault "github.com/hashicorp/vault/api"
)

const pluginTimeout = 4 * time.Second

// functions replaces the consul-template functions that reach outside the template, or
// whose data it would confuse between calls, renew by itself or quote in errors.
func (x *execution) functions() template.FuncMap {
	return template.FuncMap{
		"env":          func(name string) string { value, _ := x.env(name); return value },
		"envOrDefault": x.envOrDefault,
		"mustEnv":      x.mustEnv,
		"file":         x.file,
		"plugin":       x.plugin,
		"writeToFile":  x.writeToFile,

		"key":            x.key,
		"caLeaf":         x.caLeaf,
		"nomadVar":       x.nomadVar,
		"nomadVarExists": x.nomadVarExists,
		"secret":         x.secret,
		"secrets":        x.secrets,
		"pkiCert":        x.pkiCert,
	}
}

func (x *execution) env(name string) (string, bool) {
	if !x.envRead[name] {
		x.envRead[name] = true
		x.helper.send(frame{Env: &name})
		x.derived = x.derived || slices.Contains(x.job.Private, name)
	}
	value, ok := x.job.Env[name]
	return value, ok
}

func (x *execution) envOrDefault(name, fallback string) string {
	if value, ok := x.env(name); ok {
		return value
	}
	return fallback
}

func (x *execution) mustEnv(name string) (string, error) {
	if value, _ := x.env(name); value != "" {
		return value, nil
	}
	return "", fmt.Errorf("required environment variable %s is empty", name)
}

// read makes a request and records it in this pass. A Status of 0 tells the caller to return
// a placeholder: the answer is not known yet, or the data is needed and does not exist.
func (x *execution) read(r Request, needed bool) (Answer, error) {
	answer := x.ask(r)
	if answer.Refusal != "" && x.strict {
		return Answer{}, x.deny(answer.Refusal)
	}
	absent := needed && answer.Status == http.StatusNotFound
	x.pass.reads[r] = x.pass.reads[r] || absent
	if absent {
		return Answer{}, nil
	}
	x.derived = x.derived || answer.Status != 0
	return answer, nil
}

func (x *execution) deny(reason string) error {
	x.refusal = reason
	return errors.New(reason)
}

// readDep is read for a consul-template dependency. Its placeholder is the zero T.
func readDep[T any](x *execution, d dep.Dependency, needed bool) (result T, err error) {
	value, requests, err := x.fetch(d)
	for _, r := range requests {
		if _, err := x.read(r, needed); err != nil {
			return result, err
		}
	}
	if errors.Is(err, errNoAnswer) {
		return result, nil
	}
	result, _ = value.(T)
	return result, err
}

func (x *execution) key(path string) (string, error) {
	d, err := dep.NewKVGetQuery(path)
	if path == "" || err != nil {
		return "", err
	}
	return readDep[string](x, d, true)
}

func (x *execution) caLeaf(service ...string) (any, error) {
	if len(service) == 0 || service[0] == "" {
		return nil, nil
	}
	return readDep[any](x, dep.NewConnectLeafQuery(service[0]), true)
}

func (x *execution) variable(path string, needed bool) (*dep.NomadVarItems, error) {
	d, err := dep.NewNVGetQuery(x.job.Template.Namespace, path)
	if path == "" || err != nil {
		return nil, err
	}
	return readDep[*dep.NomadVarItems](x, d, needed)
}

func (x *execution) nomadVar(path string) (*dep.NomadVarItems, error) { return x.variable(path, true) }

func (x *execution) nomadVarExists(path string) (bool, error) {
	items, err := x.variable(path, false)
	return items != nil, err
}

func (x *execution) file(path string) (string, error) {
	if path = strings.TrimSpace(path); path == "" {
		return "", nil
	}
	answer, err := x.read(Request{Server: Files, Method: http.MethodGet, Path: path}, true)
	return string(answer.Body), err
}

// VaultRead returns the request that the function secret makes for a path.
func VaultRead(path string) (Request, error) { return vaultRequest(path, nil, false) }

// vaultRequest builds a read, or a write if there are NAME=value pairs or write is set.
func vaultRequest(path string, pairs []string, write bool) (Request, error) {
	u, err := url.Parse(strings.Trim(strings.TrimSpace(path), "/"))
	if err != nil || u.Path == "" {
		return Request{}, fmt.Errorf("invalid path %q", path)
	}
	if len(pairs) == 0 && !write {
		return Request{Server: Vault, Method: http.MethodGet, Path: u.Path, Query: u.Query().Encode()}, nil
	}
	data := map[string]string{}
	for _, pair := range pairs {
		if name, value, ok := strings.Cut(pair, "="); ok {
			data[strings.TrimSpace(name)] = strings.TrimSpace(value)
		} else if pair != "" {
			return Request{}, fmt.Errorf("not k=v pair %q", pair)
		}
	}
	body, err := json.Marshal(data)
	return Request{Server: Vault, Method: http.MethodPut, Path: u.Path, Body: string(body)}, err
}

func (x *execution) readSecret(r Request, needed bool) (*dep.Secret, error) {
	if s := x.pass.secrets[r]; s != nil {
		return s, nil
	}
	answer, err := x.read(r, needed)
	if answer.Status != http.StatusOK {
		return nil, err
	}
	raw, err := vault.ParseSecret(bytes.NewReader(answer.Body))
	if raw == nil {
		return nil, err
	}
	s := &dep.Secret{LeaseID: raw.LeaseID, LeaseDuration: raw.LeaseDuration, Renewable: raw.Renewable, Data: raw.Data, Warnings: raw.Warnings}
	if a := raw.Auth; a != nil {
		s.Auth = &dep.SecretAuth{ClientToken: a.ClientToken, Accessor: a.Accessor, Policies: a.Policies,
			Metadata: a.Metadata, LeaseDuration: a.LeaseDuration, Renewable: a.Renewable}
	}
	if w := raw.WrapInfo; w != nil {
		s.WrapInfo = &dep.SecretWrapInfo{Token: w.Token, TTL: w.TTL, CreationTime: w.CreationTime, WrappedAccessor: w.WrappedAccessor}
	}
	x.pass.secrets[r] = s
	return s, nil
}

func (x *execution) secretOf(args []string, write bool) (*dep.Secret, error) {
	if len(args) == 0 {
		return nil, nil
	}
	r, err := vaultRequest(args[0], args[1:], write)
	if err != nil {
		return nil, err
	}
	return x.readSecret(r, true)
}

// secret returns an untyped nil as its placeholder, because a template may take any field of that.
func (x *execution) secret(args ...string) (any, error) {
	s, err := x.secretOf(args, false)
	if s == nil {
		return nil, err
	}
	return s, nil
}

func (x *execution) secrets(path string) ([]string, error) {
	if path == "" {
		return nil, nil
	}
	r, err := vaultRequest(path, nil, false)
	if err != nil {
		return nil, err
	}
	r.Method = MethodList
	s, err := x.readSecret(r, false)
	if s == nil {
		return nil, err
	}
	return slices.Sorted(slices.Values(texts(s.Data["keys"]))), nil
}

// pkiCert does not read the destination file, as consul-template's does: the agent keeps the certificate.
func (x *execution) pkiCert(args ...string) (any, error) {
	s, err := x.secretOf(args, true)
	if s == nil {
		return nil, err
	}
	pem := func(field any) string {
		if text, _ := field.(string); text != "" {
			return strings.TrimSpace(text) + "\n"
		}
		return ""
	}
	cert := dep.PemEncoded{Cert: pem(s.Data["certificate"]), Key: pem(s.Data["private_key"]), CA: pem(s.Data["issuing_ca"])}
	if cert.Cert == "" {
		return nil, errors.New("the answer has no certificate")
	}
	for _, ca := range append([]string{cert.CA}, texts(s.Data["ca_chain"])...) {
		if ca = pem(ca); ca != "" && !cert.CaChainContains(ca) {
			cert.CAChain = append(cert.CAChain, ca)
		}
	}
	return cert, nil
}

func texts(decoded any) (list []string) {
	items, _ := decoded.([]any)
	for _, item := range items {
		if text, ok := item.(string); ok {
			list = append(list, text)
		}
	}
	return list
}

func (x *execution) plugin(name string, args ...string) (string, error) {
	if !x.job.Template.AllowPlugin {
		return "", x.deny("plugin runs programs on the host, so it is denied; the config option template.allow_functions can allow it")
	}
	if name == "" {
		return "", nil
	}
	shown := name
	if x.derived {
		shown = x.job.Mask(name)
	}
	path, found := findPlugin(name, x.job.Template.PluginPath)
	if !found {
		return "", x.safeError("the plugin %q was not found on the agent's PATH", shown)
	}
	ctx, cancel := context.WithTimeout(context.Background(), pluginTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, path)
	for _, arg := range args {
		if arg = strings.TrimSpace(arg); arg != "" {
			cmd.Args = append(cmd.Args, arg)
		}
	}
	cmd.WaitDelay = 500 * time.Millisecond
	out, err := cmd.Output()
	if ctx.Err() != nil {
		return "", x.deny(fmt.Sprintf("a plugin did not finish in %s", pluginTimeout))
	}
	x.derived = true
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return "", x.safeError("the plugin %q failed: %s", shown, exit.ProcessState)
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return "", x.safeError("the plugin %q cannot be run: %s", shown, errno)
	}
	return strings.TrimSpace(string(out)), err
}

// findPlugin searches dirs like a PATH. exec.LookPath cannot, as the helper has no environment.
func findPlugin(name, dirs string) (path string, found bool) {
	if strings.Contains(name, "/") {
		return name, true
	}
	for _, dir := range filepath.SplitList(dirs) {
		if !filepath.IsAbs(dir) {
			continue
		}
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, true
		}
	}
	return "", false
}

func (x *execution) writeToFile(path, user, group, perms string, args ...string) (string, error) {
	if !x.job.Template.AllowWriteToFile {
		return "", x.deny("writeToFile is denied; the config option template.allow_functions can allow it")
	}
	mode, err := strconv.ParseUint(perms, 8, 32)
	if err != nil || len(args) == 0 || len(args) > 2 {
		return "", errors.New("expected path, user, group, octal mode, optional flags and content")
	}
	w := Write{Path: path, User: user, Group: group, Perms: uint32(mode), Content: args[len(args)-1]}
	if len(args) == 2 {
		w.Append = strings.Contains(args[0], "append")
		if strings.Contains(args[0], "newline") {
			w.Content += "\n"
		}
	}
	x.pass.writes = append(x.pass.writes, w)
	return "", nil
}
