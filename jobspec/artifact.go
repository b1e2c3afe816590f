package jobspec

import (
	"encoding/hex"
	"path"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/sys/linklocal"
	"github.com/troupe/troupe/messages"
)

func compileArtifacts(parent site, task *api.Task) []messages.Artifact {
	var list []messages.Artifact
	for i, artifact := range task.Artifacts {
		at := parent.item("artifact", i)
		spec := messages.Artifact{
			Source:      required(at, "source", *artifact.GetterSource),
			Destination: *artifact.RelativeDest,
			Mode:        oneOf(at, "mode", *artifact.GetterMode, "any", "file", "dir"),
			Options:     artifact.GetterOptions,
			Headers:     artifact.GetterHeaders,
			Insecure:    *artifact.GetterInsecure,
			Chown:       artifact.Chown,
		}
		checkPath(at, "destination", task.Name, spec.Destination)
		// Never quote the source in a message, as it may hold a password.
		if getter := getterOf(spec.Source); !slices.Contains([]string{"", "http", "https", "git"}, getter) {
			at.key("source").errorf("artifacts from %.20s sources are not supported; use http, https or git", getter)
		}
		warnOfLinkLocal(at.key("source"), linklocal.InURL(spec.Source))
		if checksum := spec.Options["checksum"]; checksum != "" && !unresolved(checksum) && !isChecksum(checksum) {
			at.key("options").key("checksum").errorf("checksum must be md5:, sha1:, sha256: or sha512: and a whole digest in hex, or file: and a URL")
		}
		for _, name := range sortedKeys(spec.Headers) {
			checkHeader(at.key("headers"), name, spec.Headers[name])
		}
		list = append(list, spec)
	}
	return list
}

// warnOfLinkLocal warns if the node would need a consent to reach a host.
func warnOfLinkLocal(at site, host string) {
	if linklocal.Is(host) {
		at.needsConsent(linklocal.Consent, "reaching "+host+" needs the operator's consent: "+linklocal.Consent+" in the agent's config")
	}
}

// artifactDefaults names a single file after its source, but without the query, which may hold a credential.
func artifactDefaults(artifact *api.TaskArtifact) {
	if artifact.RelativeDest == nil && value(artifact.GetterMode) == "file" {
		address, _, _ := strings.Cut(value(artifact.GetterSource), "?")
		artifact.RelativeDest = new(path.Join("local", path.Base(address)))
	}
}

// getterOf returns the protocol that go-getter would choose for a source, or "" if the text does not show it.
func getterOf(source string) string {
	if protocol, rest, ok := strings.Cut(source, ":"); ok && !strings.ContainsFunc(protocol, notInHostName) &&
		(strings.HasPrefix(rest, ":") || strings.HasPrefix(rest, "//")) {
		return strings.ToLower(protocol)
	}
	switch host, _, _ := strings.Cut(source, "/"); {
	case strings.HasSuffix(host, ".amazonaws.com"):
		return "s3"
	case strings.HasSuffix(host, ".googleapis.com"):
		return "gcs"
	case source != "" && strings.Trim(host, ".") == "":
		return "file"
	}
	return ""
}

func isChecksum(checksum string) bool {
	sizes := map[string]int{"md5": 16, "sha1": 20, "sha256": 32, "sha512": 64}
	kind, digits, _ := strings.Cut(strings.TrimSpace(checksum), ":")
	sum, err := hex.DecodeString(digits)
	return kind == "file" || err == nil && len(sum) > 0 && len(sum) == sizes[kind]
}

func checkHeader(at site, name string, values ...string) {
	if name == "" || strings.ContainsAny(name, ": \t\r\n") {
		at.key(name).errorf("%q cannot be the name of an HTTP header", name)
	}
	if slices.ContainsFunc(values, func(v string) bool { return strings.ContainsAny(v, "\r\n") }) {
		at.key(name).errorf("the header %q holds a line break; remove it, for example with trimspace()", name)
	}
}
