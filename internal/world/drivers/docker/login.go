package docker

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/api/types/registry"
)

const (
	hubHost = "index.docker.io"
	// hubServer is the name under which Docker's tools keep a login for its own registry.
	hubServer = "https://" + hubHost + "/v1/"
	// tokenUser is the user name by which a credential helper says that its secret is an identity token.
	tokenUser = "<token>"
)

// registryHost returns the host, and any port, that an image is pulled from.
func registryHost(image string) string {
	first, _, more := strings.Cut(image, "/")
	if !more || first == "docker.io" || !strings.ContainsAny(first, ".:") && first != "localhost" && first == strings.ToLower(first) {
		return hubHost
	}
	return first
}

// forHost finds the entry of a registry, whose key may be a URL.
func forHost[V any](entries map[string]V, host string) V {
	if entry, ok := entries[host]; ok {
		return entry
	}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		name, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(key, "http://"), "https://"), "/")
		if name == host || name == "docker.io" && host == hubHost {
			return entries[key]
		}
	}
	return *new(V)
}

// nodeLogin returns the login that the operator's config.json has for an image's registry, which may be
// empty. It reads the file each time, so a new login needs no restart. No error quotes the file or a helper.
func nodeLogin(ctx context.Context, path, image string) (login registry.AuthConfig, err error) {
	if path == "" {
		return login, nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return login, fmt.Errorf("docker.auth_config: %w", err)
	}
	var file struct {
		Auths       map[string]registry.AuthConfig
		CredsStore  string
		CredHelpers map[string]string
	}
	if json.Unmarshal(text, &file) != nil {
		return login, fmt.Errorf("docker.auth_config: %s is not in the format of Docker's config.json", path)
	}
	host := registryHost(image)
	server := host
	if host == hubHost {
		server = hubServer
	}
	helper, login := forHost(file.CredHelpers, host), forHost(file.Auths, host)
	if login.ServerAddress = ""; login == (registry.AuthConfig{}) {
		helper = cmp.Or(helper, file.CredsStore)
	}
	switch {
	case helper != "":
		login, err = askHelper(ctx, "docker-credential-"+helper, server)
	case login.Auth != "":
		pair, decodeErr := base64.StdEncoding.DecodeString(login.Auth)
		var both bool
		if login.Username, login.Password, both = strings.Cut(string(pair), ":"); decodeErr != nil || !both {
			err = fmt.Errorf("docker.auth_config: in %s, the auth of %s is not USER:PASSWORD in base64", path, host)
		}
		login.Auth = ""
	}
	if err != nil || login == (registry.AuthConfig{}) {
		return registry.AuthConfig{}, err
	}
	login.ServerAddress = server
	return login, nil
}

func askHelper(ctx context.Context, program, server string) (registry.AuthConfig, error) {
	cmd := exec.CommandContext(ctx, program, "get")
	cmd.Stdin, cmd.WaitDelay = strings.NewReader(server), time.Second
	out, err := cmd.Output()
	var answer struct{ Username, Secret string }
	switch {
	case err != nil && strings.Contains(string(out), "credentials not found"):
		return registry.AuthConfig{}, nil
	case err != nil && !errors.Is(err, exec.ErrWaitDelay):
		return registry.AuthConfig{}, fmt.Errorf("the credential helper %s failed for %s: %w; run it as the agent's user to see why", program, server, err)
	case json.Unmarshal(out, &answer) != nil:
		return registry.AuthConfig{}, fmt.Errorf("the credential helper %s gave no JSON for %s", program, server)
	case answer.Username == tokenUser:
		return registry.AuthConfig{IdentityToken: answer.Secret}, nil
	}
	return registry.AuthConfig{Username: answer.Username, Password: answer.Secret}, nil
}

// withoutLogin removes a login from the engine's error, which can hold whatever the registry has said.
func withoutLogin(err error, login registry.AuthConfig) error {
	refusal, ok := errors.AsType[apiError](err)
	if !ok {
		return err
	}
	was := refusal.Message
	basic := base64.StdEncoding.EncodeToString([]byte(login.Username + ":" + login.Password))
	for _, secret := range []string{basic, login.Password, login.IdentityToken, login.RegistryToken} {
		if secret != "" {
			refusal.Message = strings.ReplaceAll(refusal.Message, secret, "<redacted>")
		}
	}
	if refusal.Message == was {
		return err
	}
	return refusal
}
