package model_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// contract is a sequence of effects. Each states its answer, which the simulated
// and the live world must both give.
type contract struct {
	consul, acls, vault, childrenOnly, logins bool
	play                                      func(*player)
}

var contracts = map[string]contract{
	"allocations":    {play: playAllocations},
	"processes":      {play: playProcesses},
	"identities":     {play: playIdentities},
	"files":          {play: playFiles},
	"sockets":        {consul: true, play: playSockets},
	"services":       {consul: true, play: playServices},
	"keys":           {consul: true, play: playKeys},
	"connect":        {consul: true, acls: true, play: playConnect},
	"vault":          {vault: true, play: playVault},
	"logins":         {vault: true, logins: true, play: playLogins},
	"lost tokens":    {vault: true, play: playLostTokens},
	"kinds of token": {vault: true, childrenOnly: true, play: playTokenKinds},
}

func TestTheModelAndTheLiveWorldGiveTheSameAnswers(t *testing.T) {
	for name, c := range contracts {
		t.Run(name+"/simulated", func(t *testing.T) { c.play(&player{t: t, target: newSimulated(c)}) })
		t.Run(name+"/live", func(t *testing.T) {
			t.Parallel()
			c.play(&player{t: t, target: newActual(t, c)})
		})
	}
}

func TestEveryEffectIsInAContract(t *testing.T) {
	played := map[string]bool{}
	for _, c := range contracts {
		c.play(&player{t: t, target: newSimulated(c), played: played})
	}
	playServers(&player{t: t, played: played}, newSimulatedServers(false), false)
	for _, e := range effect.All() {
		if name := codec.Name(e); played[name] == (noContract[name] != "") {
			t.Errorf("%s must be either played in a contract or listed in noContract", name)
		}
	}
}

// noContract says why some effects cannot be played in both worlds.
var noContract = map[string]string{
	"Commit":           "the dispatcher carries it out, and no part of the world",
	"FetchArtifact":    "the model has no servers to download from",
	"MigrateData":      "the model has no other nodes to fetch from",
	"ReadAttributes":   "the model has its attributes from the start",
	"WatchAddress":     "it needs a network namespace of its own",
	"WatchNetwork":     "it needs a bridge",
	"WriteConfigEntry": "the Consul of the tests is too old for gateways' entries",
}

var (
	task    = messages.TaskRef{Alloc: "a1", Name: "web"}
	sleeper = messages.JSON(`{"command":"/bin/sleep","args":["600"]}`)
)

func run(n int) effect.RunRef { return effect.RunRef{Task: task, Run: n, Driver: "raw_exec"} }

func start(n int, config messages.JSON) effect.StartTask {
	return effect.StartTask{Run: run(n), Placement: messages.Placement{ID: task.Alloc}, Config: config, Logs: messages.Logs{MaxFiles: 1, MaxFileSizeMB: 1}}
}

func (p *player) prepare() {
	p.do(effect.PrepareAlloc{Alloc: task.Alloc}, "ok")
	p.do(effect.PrepareTask{Task: task, Driver: "raw_exec"}, "ok")
}

func playAllocations(p *player) {
	ports := []messages.HostPort{{Label: "http", IP: "127.0.0.1", Port: testenv.FreePort(p.t)}}
	p.do(effect.ListAllocs{}, "ok []")
	p.do(effect.ClaimPorts{Alloc: "a1", Ports: ports}, "ok")
	p.do(effect.ClaimPorts{Alloc: "a1", Ports: ports}, "ok")
	p.do(effect.ClaimPorts{Alloc: "a2", Ports: ports}, "busy 1 taken")
	p.prepare()
	p.prepare()
	p.do(effect.ReleaseAlloc{Alloc: "a1"}, "ok")
	p.do(effect.ListAllocs{}, "ok [a1]")
	p.do(effect.ClaimPorts{Alloc: "a2", Ports: ports}, "ok")
	p.restartAgent()
	p.do(effect.ClaimPorts{Alloc: "a3", Ports: ports}, "ok")
	p.do(effect.ClaimPorts{Alloc: "a2", Ports: ports, Adopt: true}, "ok")
	p.do(effect.RemoveAlloc{Alloc: "a1"}, "ok")
	p.do(effect.RemoveAlloc{Alloc: "a1"}, "ok")
	p.do(effect.ReleaseAlloc{Alloc: "never"}, "ok")
	p.do(effect.ListAllocs{}, "ok []")
	p.do(effect.WatchImages{Driver: "raw_exec", Known: []effect.Image{{ID: "gone"}}}, "ok []")
	p.do(effect.RemoveImage{Driver: "raw_exec", Image: effect.Image{ID: "gone"}}, "ok")
	p.do(effect.CheckAddress{Address: "127.0.0.1"}, "ok")
	p.do(effect.NextLaunch{Schedule: messages.Periodic{Crons: []string{"nonsense"}}}, "fatal")
}

func playIdentities(p *player) {
	provide := effect.ProvideIdentity{Task: task, Identity: messages.Identity{Name: "aws", TTL: time.Hour, File: "secrets/nomad_aws.jwt"}}
	p.do(provide, "failed")
	p.prepare()
	p.do(provide, "ok token1 issued for 1h0m0s of 1h0m0s")
	p.restartAgent()
	provide.Replace = p.do(provide, "ok token1 for 1h0m0s of 1h0m0s").(effect.IdentityProvided).Rev
	p.do(provide, "ok token2 issued for 1h0m0s of 1h0m0s")
	p.do(provide, "ok token2 for 1h0m0s of 1h0m0s") // as after a lost answer
	p.do(effect.ReleaseAlloc{Alloc: task.Alloc}, "ok")
	p.do(provide, "failed")
	p.prepare()
	p.do(provide, "ok token3 issued for 1h0m0s of 1h0m0s")
}

func playProcesses(p *player) {
	script := effect.RunScript{Run: run(1), Script: messages.Script{Command: "/bin/true", Timeout: time.Minute}}
	check := effect.RunCheck{Run: run(1), Probe: messages.Probe{ID: "c", Alloc: task.Alloc, Check: messages.Check{Type: messages.ScriptCheck, Command: "/bin/true", Timeout: time.Minute}}}
	p.prepare()
	p.do(effect.InspectTask{Run: run(1)}, "not found")
	p.do(effect.WaitTask{Run: run(1)}, "ok exit status unknown")
	p.do(start(1, sleeper), "ok pid1")
	p.do(start(1, sleeper), "ok pid1")
	p.restartAgent()
	p.do(effect.InspectTask{Run: run(1)}, "ok pid1")
	p.do(effect.CheckNode{Drivers: []string{"raw_exec"}}, "ok")
	p.do(effect.CheckStart{Next: start(2, sleeper)}, "ok")
	p.do(effect.CheckStart{Next: start(2, `{"command":"/no/such/program"}`)}, "fatal")
	p.blocks(effect.WatchKeeper{})
	p.do(effect.PingDriver{Driver: "raw_exec", Timeout: time.Minute}, "ok")
	p.blocks(effect.PingDriver{Driver: "raw_exec", Timeout: time.Minute, Every: time.Millisecond})
	p.do(script, "ok")
	p.do(check, "ok passing")
	wait := p.blocks(effect.WaitTask{Run: run(1)})
	p.do(effect.SignalTask{Run: run(1), Signal: "SIGWINCH"}, "ok")
	p.do(effect.SignalTask{Run: run(1), Signal: "SIGTERM"}, "ok")
	wait("ok killed by SIGTERM")
	p.do(effect.WaitTask{Run: run(1)}, "ok killed by SIGTERM")
	p.do(effect.InspectTask{Run: run(1)}, "ok pid1")
	p.do(effect.SignalTask{Run: run(1)}, "not found")
	p.do(script, "not found")
	p.do(check, "not found")
	p.do(effect.KillTask{Run: run(1)}, "ok")
	p.do(effect.RemoveRun{Run: run(1)}, "ok")
	p.do(effect.RemoveRun{Run: run(1)}, "ok")
	p.do(effect.InspectTask{Run: run(1)}, "not found")

	p.do(start(2, `{"command":"/bin/sh","args":["-c","exit 3"]}`), "ok pid2")
	p.restartAgent()
	p.do(effect.WaitTask{Run: run(2)}, "ok exit code 3")
	p.do(start(3, `{"command":"/no/such/program"}`), "fatal")
	p.do(start(4, sleeper), "ok pid3")
	p.do(effect.KillTask{Run: run(4)}, "ok")
	p.do(effect.WaitTask{Run: run(4)}, "ok killed by SIGKILL")
	p.do(start(5, sleeper), "ok pid4")
	again := effect.PrepareTask{Task: task, Driver: "raw_exec", Existing: true}
	p.do(again, "ok")
	p.do(effect.ReleaseAlloc{Alloc: task.Alloc}, "ok")
	p.do(again, "not found")
	p.do(effect.RemoveAlloc{Alloc: task.Alloc}, "ok")
	p.do(again, "not found")
	p.do(effect.InspectTask{Run: run(5)}, "not found")
	p.do(effect.ProbeEnvoy{Alloc: task.Alloc, Admin: "127.0.0.1:" + strconv.Itoa(testenv.FreePort(p.t)), Timeout: time.Minute}, "failed")
}

func render(destination, text string, have effect.File) effect.Render {
	template := messages.Template{Data: text, Destination: destination, Perms: 0o644}
	return effect.Render{Task: task, Driver: "raw_exec", Env: map[string]string{"A": "a"}, Templates: []effect.RenderTemplate{{Template: template, Have: have}}}
}

func playFiles(p *player) {
	var none effect.File
	p.prepare()
	p.render(render("local/a", `{{ env "A" }}`, none), "ok wrote rev1")
	p.render(render("/local/b", "a", none), "ok wrote rev1")
	p.render(render("../../../out", "a", none), "fatal")
	p.render(render("local/c", `{{ secret "secret/a" }}`, none), "fatal")
	random := p.render(render("secrets/r", `{{ timestamp }}`, none), "ok wrote rev2")
	p.render(render("secrets/r", `{{ timestamp }}`, random.File), "ok wrote rev2")

	file := p.render(render("local/c", `{{ file "local/a" }}!`, none), "ok wrote rev3, node rev4").Reads[0].ID
	wait := p.blocks(effect.Fetch{Dep: file, Index: p.fetch(file, "ok rev4").Index})
	p.render(render("local/a", "b", none), "ok wrote rev5")
	wait("ok rev6")

	// A write rule keeps the last file, unless that is lost or nothing has changed.
	withhold := func(text string, have effect.File, rule effect.WriteRule) effect.Render {
		e := render("local/held", text, have)
		e.Templates[0].Write = rule
		return e
	}
	first := p.render(withhold("b", none, effect.WriteIfLost), "ok wrote rev5").File
	p.render(withhold("a", first, effect.WriteIfLost), "ok withheld but intact")
	p.render(withhold("a", none, effect.WriteNever), "ok withheld")
	p.render(withhold(`{{ "b" }}`, first, effect.WriteIfLost), "ok wrote rev5")
	p.render(withhold(`{{ secret "secret/a" }}`, first, effect.WriteIfLost), "fatal but intact")
	second := p.render(withhold("a", first, effect.WriteAlways), "ok wrote rev1").File
	p.render(withhold("b", first, effect.WriteIfLost), "ok wrote rev5")

	// A secret block that does not exist is waited for, and holds a rollout back.
	block, job := messages.SecretBlock{Name: "s", Provider: messages.VariablesProvider, Path: "nomad/jobs"}, messages.JobKey{Namespace: "default", ID: "j"}
	secret := effect.Render{Task: task, Job: job, Driver: "raw_exec", Templates: []effect.RenderTemplate{{Secret: &block}}}
	p.render(secret, "ok incomplete, node rev7 absent")
	p.do(effect.CheckNode{Secrets: []effect.SecretCheck{{Task: task, Job: job, Secrets: []messages.SecretBlock{block}}}}, string(effect.NodeTrouble))
	block.Provider = messages.VaultProvider
	p.render(secret, "fatal")

	// Sticky data comes from the first allocation that has any, and a second move changes nothing.
	heir := messages.TaskRef{Alloc: "a3", Name: task.Name}
	p.do(effect.InheritData{Alloc: "a2"}, "ok")
	for range 2 {
		p.do(effect.InheritData{Alloc: heir.Alloc, From: []messages.AllocID{"a2", "gone", task.Alloc}}, "ok")
	}
	p.do(effect.PrepareTask{Task: heir, Driver: "raw_exec"}, "ok")
	inherited := withhold("a", first, effect.WriteIfLost)
	inherited.Task = heir
	p.render(inherited, "ok withheld but intact")
	p.render(withhold("a", second, effect.WriteNever), "ok withheld")
}

func playSockets(p *player) {
	socket := effect.SocketRef{Alloc: task.Alloc, Kind: effect.HTTPSocket}
	p.prepare()
	p.do(effect.OpenSocket{Socket: socket}, "ok")
	p.do(effect.OpenSocket{Socket: socket}, "ok")
	wait := p.blocks(effect.WatchSocket{Socket: socket})
	p.do(effect.CloseSocket{Socket: socket, Grace: time.Second}, "ok")
	wait("failed")
	p.do(effect.CloseSocket{Socket: socket}, "ok")
	p.do(effect.OpenSocket{Socket: socket}, "ok")
	p.restartAgent()
	p.do(effect.WatchSocket{Socket: socket}, "failed")
}

func register(body, digest string) effect.RegisterService {
	return effect.RegisterService{ID: "s", Body: messages.JSON(`{"ID":"s","Name":"web","Port":80` + body + `}`), Digest: digest}
}

func playServices(p *player) {
	checks := effect.ListChecks{IDs: []string{"c", "other"}}
	p.do(register(`,"Checks":[{"CheckID":"c","Name":"c","TTL":"10m"}]`, "one"), "ok")
	p.do(effect.ListServices{}, "ok map[s:one]")
	p.do(effect.ListServices{Only: "other"}, "ok map[]")
	p.do(checks, "ok map[c:critical]")
	p.do(effect.UpdateCheck{ID: "c", Status: messages.Warning}, "ok")
	p.do(effect.UpdateCheck{ID: "c"}, "ok")
	p.do(effect.ListChecks{Again: 1}, "ok map[c:warning]")
	p.do(effect.ListChecks{Again: 2}, "ok map[]")
	p.do(effect.ListChecks{Again: 1}, "not found")
	p.do(effect.ReadCheckOutput{ID: "c", Alloc: task.Alloc}, "ok")
	p.do(register("", "two"), "ok")
	p.do(effect.ListServices{Only: "s"}, "ok map[s:two]")
	p.do(checks, "ok map[]")
	p.do(effect.UpdateCheck{ID: "c", Status: messages.Passing}, "not found")
	p.do(effect.UpdateCheck{ID: "c"}, "not found")
	p.do(effect.RegisterService{ID: "t", Body: `{"ID":"t"}`}, "fatal")
	p.do(effect.CreateIdentity{Task: task, Service: "web"}, "ok")
	p.stopConsul()
	p.do(effect.CheckIdentity{Task: task}, "ok")
	p.do(effect.ListServices{}, "unreachable")
	p.do(effect.DeregisterService{ID: "s"}, "unreachable")
	p.do(effect.RevokeIdentity{Task: task}, "ok")
	p.startConsulEmpty()
	p.do(effect.ListServices{}, "ok map[]")
	p.do(effect.DeregisterService{ID: "s"}, "ok")
}

func playKeys(p *player) {
	e := render("local/a", `{{ key "app/a" }}`, effect.File{})
	p.prepare()
	p.fetch("unheard-of", "not found")
	dep := p.render(e, "ok incomplete, Consul unanswered with 2 wider").Reads[0].Dep
	wait := p.blocks(effect.Fetch{Dep: dep.ID, Index: p.fetch(dep.ID, "ok rev1").Index})
	p.render(e, "ok incomplete, Consul rev1 absent with 2 wider")
	p.setKey("app/a", "1")
	wait("ok rev2")
	e.Templates[0].Have = p.render(e, "ok wrote rev3, Consul rev2 with 2 wider").File

	index := p.fetch(dep.ID, "ok rev2").Index
	p.do(effect.Fetch{Dep: dep.ID, Index: index, Wait: 50 * time.Millisecond}, "ok rev2")
	wait = p.blocks(effect.Fetch{Dep: dep.ID, Index: index})
	prefixes := p.blocks(effect.Fetch{Dep: dep.Prefixes[0], Index: p.fetch(dep.Prefixes[0], "ok rev4").Index})
	p.setKey("app/a", "2")
	wait("ok rev5")
	prefixes("ok rev6")
	p.setKey("app/a", "1")
	p.do(effect.Poll{Deps: []effect.DepID{dep.ID, "unheard-of"}}, "ok [ok rev2] [not found]")
	p.setKey("app/a", "")
	p.do(effect.Fetch{Dep: dep.ID, Stale: true}, "ok rev1")
	p.render(e, "ok wrote rev3, Consul rev2 with 2 wider")
	p.fetch(dep.ID, "ok rev1")

	p.forget(dep.ID)
	p.fetch(dep.ID, "not found")
	p.fetch(dep.Prefixes[0], "not found")
	p.render(e, "ok incomplete but intact, Consul unanswered with 2 wider")
	p.restartAgent()
	p.fetch(dep.ID, "not found")
	p.render(e, "ok incomplete but intact, Consul unanswered with 2 wider")
	wait = p.blocks(effect.Fetch{Dep: dep.ID, Index: p.fetch(dep.ID, "ok rev1").Index})
	p.stopConsul()
	wait("unreachable")
	p.do(effect.Poll{Deps: []effect.DepID{dep.ID}}, "unreachable [unreachable]")
}

func playConnect(p *player) {
	bootstrap := effect.Bootstrap{Task: task, Role: messages.SidecarRole, ProxyID: "s-sidecar-proxy", Admin: "127.0.0.1:19000", Ready: "127.0.0.1:19100", Timeout: time.Minute}
	p.prepare()
	p.do(effect.ReadFacts{}, "ok ACLs true")
	p.do(effect.CreateIdentity{Task: task, Service: "web"}, "ok new")
	p.do(effect.CheckIdentity{Task: task}, "ok")
	p.restartAgent()
	p.do(effect.CreateIdentity{Task: task, Service: "web"}, "ok")
	p.do(bootstrap, "failed")
	p.do(register(`,"Connect":{"SidecarService":{"Port":81}}`, "one"), "ok")
	p.do(effect.ListServices{}, "ok map[s:one]")
	p.do(effect.FindInstances{Services: []string{"none", "web"}}, "ok []") // The node's own do not count.
	p.do(bootstrap, "ok")
	p.do(effect.RevokeIdentity{Task: task}, "ok")
	p.do(effect.RevokeIdentity{Task: task}, "ok")
	p.do(effect.DeregisterService{ID: "s"}, "ok")
	p.do(effect.ListServices{}, "ok map[]")
}

func playVault(p *player) {
	create := effect.CreateToken{Task: task, Vault: messages.Vault{Policies: []string{"app"}}}
	e := render("secrets/a", `{{ with secret "secret/a" }}{{ .Data.data.value }}{{ end }}`, effect.File{})
	e.Vault = true
	p.prepare()
	p.do(effect.RenewToken{Task: task}, "not found")
	p.do(effect.WriteToken{Task: task}, "not found")
	p.do(effect.InspectToken{Task: task}, "not found")
	first := p.do(create, "ok rev1 renewable").(effect.TokenIssued)
	p.do(create, "ok rev1 renewable")
	p.do(effect.RenewToken{Task: task}, "ok rev1 renewable")
	p.do(effect.WriteToken{Task: task}, "ok")

	dep := p.render(e, "ok incomplete, Vault unanswered").Reads[0].ID
	p.fetch(dep, "ok rev2 absent")
	p.render(e, "ok incomplete, Vault rev2 absent")
	p.setSecret("secret/a", "1")
	p.fetch(dep, "ok rev3")
	p.fetch(dep, "ok rev3")
	p.do(effect.RenewLease{Dep: dep}, "failed")
	p.restartAgent()
	p.do(create, "ok rev1 renewable")
	p.render(e, "ok wrote rev4, Vault rev3")

	create.Replace = first.Rev
	p.do(create, "ok rev5 renewable")
	p.do(create, "ok rev5 renewable")
	p.render(e, "ok incomplete, Vault unanswered")
	p.do(effect.RevokeToken{Task: task}, "ok")
	p.do(effect.RevokeToken{Task: task}, "ok")
	p.do(effect.RenewToken{Task: task}, "not found")
	p.do(create, "ok rev6 renewable")
	p.stopVault()
	p.do(effect.InspectToken{Task: task}, "ok rev6 renewable")
	p.do(effect.RenewToken{Task: task}, "unreachable")
	p.do(effect.RevokeToken{Task: task}, "unreachable")
}

func playLogins(p *player) {
	create := effect.CreateToken{Task: task, Vault: messages.Vault{Role: "app"}}
	create.Replace = p.do(create, "ok rev1 renewable").(effect.TokenIssued).Rev
	p.restartAgent()
	p.do(effect.InspectToken{Task: task, Vet: true}, "ok rev1 renewable")
	p.do(effect.RenewToken{Task: task}, "ok rev1 renewable")
	p.do(create, "ok rev2 renewable")
	p.do(effect.RevokeToken{Task: task}, "ok")
	p.do(effect.RenewToken{Task: task}, "not found")
	p.stopVault()
	p.do(create, "unreachable, not created")
	p.do(effect.RevokeLostToken{Task: task, Attempt: "any"}, "ok")
}

func playLostTokens(p *player) {
	create := func(attempt string) effect.CreateToken { return effect.CreateToken{Task: task, Attempt: attempt} }
	revoke := func(attempt string, left int) {
		p.t.Helper()
		if p.do(effect.RevokeLostToken{Task: task, Attempt: attempt}, "ok"); p.vaultTokens() != left {
			p.t.Errorf("after a search for %s, Vault has %d tokens, want %d", attempt, p.vaultTokens(), left)
		}
	}
	p.loseReply()
	p.do(create("first"), "unreachable")
	p.restartAgent()
	p.do(effect.InspectToken{Task: task}, "not found")
	revoke("never made", 1)
	p.do(create("second"), "ok rev1 renewable")
	revoke("second", 2)
	revoke("first", 1)
	revoke("first", 1)
	p.do(effect.RenewToken{Task: task}, "ok rev1 renewable")
	p.stopVault()
	p.restartAgent()
	p.do(effect.RevokeLostToken{Task: task, Attempt: "second"}, "ok")
	p.do(effect.RevokeLostToken{Task: task, Attempt: "first"}, "unreachable")
}

func playTokenKinds(p *player) {
	p.do(effect.CreateToken{Task: task, Kind: effect.TokenKind{Orphan: true, Periodic: true}}, "denied, not created, kind refused")
	p.do(effect.CreateToken{Task: task, Kind: effect.TokenKind{Orphan: true}}, "denied, not created, kind refused")
	p.do(effect.CreateToken{Task: task, Kind: effect.TokenKind{Periodic: true}}, "failed, not created, kind refused")
	p.do(effect.CreateToken{Task: task}, "ok rev1 renewable")
}

// player plays a contract in one world.
type player struct {
	target
	t      *testing.T
	names  map[string][]string // the hashes and process ids so far
	played map[string]bool     // the names of the effects so far; may be nil
}

func (p *player) do(e effect.Effect, want string) effect.Result {
	p.t.Helper()
	return p.expect(e, p.begin(e)(time.Minute), want)
}

// blocks starts an effect that must wait. The func expects its answer.
func (p *player) blocks(e effect.Effect) func(want string) {
	p.t.Helper()
	await := p.begin(e)
	p.record(e)
	if result := await(100 * time.Millisecond); result != nil {
		p.t.Fatalf("%s does not block: %s", timeline.Describe(e), timeline.Describe(result))
	}
	return func(want string) {
		p.t.Helper()
		p.expect(e, await(time.Minute), want)
	}
}

func (p *player) fetch(dep effect.DepID, want string) effect.Fetched {
	p.t.Helper()
	return p.do(effect.Fetch{Dep: dep}, want).(effect.Fetched)
}

func (p *player) render(e effect.Render, want string) effect.RenderedTemplate {
	p.t.Helper()
	return p.do(e, want).(effect.Rendered).Templates[0]
}

func (p *player) expect(e effect.Effect, result effect.Result, want string) effect.Result {
	p.t.Helper()
	if result == nil {
		p.t.Fatalf("%s has no result", timeline.Describe(e))
	}
	p.record(e)
	if want := e.Fail(effect.Fault{}); codec.Name(result) != codec.Name(want) {
		p.t.Errorf("%s is answered with a %T, not a %T", codec.Name(e), result, want)
	}
	if got := p.gist(result); got != want {
		p.t.Errorf("%s: got %q, want %q\n%s", codec.Name(e), got, want, timeline.Describe(result))
	}
	return result
}

func (p *player) record(e effect.Effect) {
	if p.played != nil {
		p.played[codec.Name(e)] = true
	}
}

// name numbers values that differ between the worlds, so that only their equality counts.
func (p *player) name(kind, value string) string {
	if p.names == nil {
		p.names = map[string][]string{}
	}
	if !slices.Contains(p.names[kind], value) {
		p.names[kind] = append(p.names[kind], value)
	}
	return kind + strconv.Itoa(1+slices.Index(p.names[kind], value))
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

// gist is all that an actor may rely on in a result.
func (p *player) gist(result effect.Result) string {
	verdict := string(result.Failure().Kind)
	if verdict == "" {
		verdict = "ok"
	}
	switch r := result.(type) {
	case effect.PortsClaimed:
		return verdict + when(len(r.Taken) > 0, fmt.Sprintf(" %d taken", len(r.Taken)))
	case effect.IdentityCreated:
		return verdict + when(r.New, " new")
	case effect.TokenIssued:
		verdict += when(r.NotCreated, ", not created") + when(r.KindRefused, ", kind refused")
	case effect.Polled:
		for _, answer := range r.Answers {
			verdict += " [" + p.gist(answer) + "]"
		}
	}
	if !result.Failure().OK() {
		return verdict
	}
	switch r := result.(type) {
	case effect.IdentityProvided:
		return fmt.Sprint("ok ", p.name("token", string(r.Rev)), when(r.Issued, " issued"), " for ", r.Left.Round(10*time.Minute), " of ", r.Lifetime.Round(10*time.Minute))
	case effect.AllocsFound:
		return fmt.Sprint("ok ", r.Allocs)
	case effect.ImagesFound:
		return fmt.Sprint("ok ", r.Unused)
	case effect.TaskStarted:
		return "ok " + p.name("pid", strconv.Itoa(r.PID))
	case effect.TaskExited:
		return "ok " + r.Exit.String()
	case effect.Checked:
		return "ok " + string(r.Status)
	case effect.ServicesFound:
		return fmt.Sprint("ok ", r.Digests)
	case effect.ChecksFound:
		return fmt.Sprint("ok ", r.Checks)
	case effect.InstancesFound:
		return fmt.Sprint("ok ", r.Services)
	case effect.Facts:
		return fmt.Sprint("ok ACLs ", r.ACLs)
	case effect.TokenIssued:
		return "ok " + p.name("rev", string(r.Rev)) + when(r.Lease.Renewable && r.Lease.TTL > 0, " renewable")
	case effect.Fetched:
		return "ok " + p.name("rev", string(r.Rev)) + when(r.Absent, " absent") + when(r.Lease.TTL > 0, " leased")
	case effect.Rendered:
		return p.gistOfRender(r.Templates[0])
	case effect.AllocPrepared:
		return "ok" + when(r.Address != "", " on the bridge")
	case effect.SocketClosed:
		return "ok" + when(r.Cut > 0, " with connections cut")
	case effect.DriverPinged:
		return "ok" + when(!r.Answers, " but silent")
	case effect.TokenSearched:
		return "ok" + when(r.Cursor != "", " so far")
	case effect.Contact, effect.AllocsListed, effect.AllocsFetched, effect.AllocsUpdated, effect.RemoteAllocFound:
		return "ok" + p.gistOfServers(result)
	case effect.Done, effect.Polled, effect.CheckOutput:
	default:
		p.t.Errorf("gist does not say what an actor may rely on in a %T", result)
	}
	return verdict
}

func (p *player) gistOfRender(t effect.RenderedTemplate) string {
	if !t.Fault.OK() {
		return string(t.Fault.Kind) + when(t.Intact, " but intact")
	}
	parts := []string{"ok incomplete" + when(t.Intact, " but intact")}
	if t.Withheld != "" {
		parts[0] = "ok withheld" + when(t.Intact, " but intact")
	} else if t.File.Rev != "" {
		parts[0] = "ok wrote " + p.name("rev", "file "+string(t.File.Rev))
	}
	for _, read := range t.Reads {
		rev := "unanswered"
		if read.Rev != "" {
			rev = p.name("rev", string(read.Rev))
		}
		parts = append(parts, fmt.Sprint(read.Source, " ", rev, when(read.Absent, " absent"), when(len(read.Prefixes) > 0, fmt.Sprintf(" with %d wider", len(read.Prefixes)))))
	}
	return strings.Join(parts, ", ")
}
