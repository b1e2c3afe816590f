package artifact

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func TestTheAgentsGitLoginNeedsAConsent(t *testing.T) {
	header := "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte("op:s3cret"))
	for name, give := range map[string]func(*gitRig){
		"netrc": func(r *gitRig) { r.sh("echo 'machine 127.0.0.1 login op password s3cret' >.netrc") },
		"helper": func(r *gitRig) {
			r.sh("git config --global credential.helper store; echo " + strings.Replace(r.url, "://", "://op:s3cret@", 1) + " >.git-credentials")
		},
		"rewrite": func(r *gitRig) {
			r.sh(fmt.Sprintf("git config --global url.%s.insteadOf %s", strings.Replace(r.url, "://", "://op:s3cret@", 1), r.url))
		},
		"system header": func(r *gitRig) {
			r.sh("git config -f system http.extraHeader '" + header + "'")
			r.Setenv("GIT_CONFIG_SYSTEM", r.dir+"/system")
		},
		"header in a variable": func(r *gitRig) { r.Setenv("GIT_CONFIG_PARAMETERS", "'http.extraHeader="+header+"'") },
		"askpass": func(r *gitRig) {
			r.program("askpass", `case $1 in User*) echo op;; *) echo s3cret;; esac`)
			r.Setenv("GIT_ASKPASS", r.dir+"/askpass")
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newGitRig(t)
			r.mux.HandleFunc("/", func(w http.ResponseWriter, req *http.Request) {
				if _, password, _ := req.BasicAuth(); password != "s3cret" {
					challenge(w)
					return
				}
				r.backend.ServeHTTP(w, req)
			})
			give(r)
			a := messages.Artifact{Source: "git::" + r.url + "/app"}
			r.expect(a, effect.Failed, "artifact.allow_git_identity")
			r.AllowGitIdentity = true
			r.expect(a, "", "")
			r.holds("local/lib/v", "lib\n")
			r.expect(messages.Artifact{Source: r.url + "/app/HEAD"}, effect.Failed, "401") // Plain HTTP never has it.
		})
	}
}

func TestSSHHasNoKeyButTheJobsAndStillChecksHosts(t *testing.T) {
	r, ssh := newGitRig(t), testenv.Binary(t, "ssh")
	// The stand-in has the real ssh print its settings, which connects to nothing, and runs the server's side here.
	r.program("ssh", fmt.Sprintf(`case " $* " in *" -G "*) exec %q "$@";; esac; %[1]q -G "$@" >%q/settings; for last; do :; done; exec sh -c "git ${last#git-}"`, ssh, r.dir))
	r.sh(`printf 'IdentityFile /operators/key\nStrictHostKeyChecking yes\nUserKnownHostsFile /operators/hosts\n' >sshconfig`)
	t.Setenv("GIT_SSH_COMMAND", "ssh -F "+r.dir+"/sshconfig")
	key := base64.StdEncoding.EncodeToString([]byte("the key"))
	r.expect(messages.Artifact{Source: "git::ssh://git@127.0.0.1" + r.dir + "/app?sshkey=" + key}, "", "")
	settings := r.read("settings")
	for text, want := range map[string]bool{
		"/sshkey\n": true, "identityagent none": true, "identitiesonly yes": true, "/operators/key": false, "/id_": false,
		"stricthostkeychecking true": true, "userknownhostsfile /operators/hosts": true,
	} {
		if strings.Contains(settings, text) != want {
			t.Errorf("ssh's settings have %q: %t", text, !want)
		}
	}
	r.expect(messages.Artifact{Source: "git::ssh://git@127.0.0.1" + r.dir + "/app", Destination: "local/again"}, "", "")
	if strings.Contains(r.read("settings"), "/id_") {
		t.Error("without a key of the job's, ssh tries the agent's")
	}
}

func TestGitKeepsTheAgentsProxyAndCA(t *testing.T) {
	if !testenv.InNetns(t) { // The certificate is for example.com.
		return
	}
	os.Unsetenv("GIT_SSL_CAINFO")
	r := newGitRig(t)
	r.fakeNetwork()
	secure := httptest.NewTLSServer(r.backend)
	defer secure.Close()
	r.mux.Handle("/", r.backend)
	r.must(os.WriteFile(r.dir+"/ca.pem", pemOf(secure), 0o600))
	r.sh("git config --global http.sslCAInfo '~/ca.pem'")

	// The proxy takes every name for one of the two servers.
	var requests atomic.Int32
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		requests.Add(1)
		switch {
		case req.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("me:pw")):
			w.Header().Set("Proxy-Authenticate", `Basic realm="proxy"`)
			w.WriteHeader(http.StatusProxyAuthRequired)
		case req.Method == http.MethodConnect:
			if server, err := r.LinkLocal.Dial(req.Context(), "tcp", secure.Listener.Addr().String()); err == nil {
				tunnel(w, server)
			}
		default:
			(&httputil.ReverseProxy{Rewrite: func(p *httputil.ProxyRequest) { p.Out.URL.Host = strings.TrimPrefix(r.url, "http://") }}).ServeHTTP(w, req)
		}
	}))
	defer proxy.Close()
	address := strings.Replace(proxy.URL, "://", "://me:pw@", 1)
	for i, set := range []func(){
		func() { t.Setenv("http_proxy", address); t.Setenv("https_proxy", address) },
		func() {
			t.Setenv("http_proxy", "")
			t.Setenv("https_proxy", "")
			r.sh("git config --global http.proxy " + address)
		},
		func() { r.AllowGitIdentity = true },
		func() { r.AllowGitIdentity, r.LinkLocal.Allow = false, true },
	} {
		set()
		for _, scheme := range []string{"http", "https"} {
			requests.Store(0)
			r.expect(messages.Artifact{Source: "git::" + scheme + "://example.com/lib", Destination: fmt.Sprint("local/", scheme, i)}, "", "")
			if requests.Load() == 0 {
				t.Errorf("step %d: %s did not use the proxy", i, scheme)
			}
		}
	}
}

func TestNoArtifactReadsTheHostsFiles(t *testing.T) {
	r := newGitRig(t)
	r.AllowGitIdentity = true
	r.mux.Handle("/", r.backend)
	r.sh("git config --global protocol.allow always; git config --global protocol.file.allow always")
	for _, address := range []string{r.dir + "/lib", "file://" + r.dir + "/lib", "ext::touch " + r.dir + "/ran"} {
		r.sh("cd app; git config -f .gitmodules submodule.lib.url '" + address + "'; commit")
		r.expect(messages.Artifact{Source: "git::" + r.url + "/app"}, effect.Fatal, "submodule")
	}
	r.mux.Handle("/moved/", http.RedirectHandler("file://"+r.dir+"/lib/v", http.StatusFound))
	r.expect(messages.Artifact{Source: r.url + "/moved/v"}, effect.Failed, "unsupported protocol")
	r.expect(messages.Artifact{Source: "git::" + r.url + "/moved/v"}, effect.Failed, "file")
	file := r.serve("/f", "x")
	r.expect(messages.Artifact{Source: file + "?checksum=file:" + r.dir + "/lib/v"}, effect.Failed, "checksum file")
	r.expect(messages.Artifact{Source: file + "?filename=../../f"}, effect.Failed, "filename")
	r.holds("local/v", "")
}
