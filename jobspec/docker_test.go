package jobspec_test

import (
	"strings"
	"testing"

	"github.com/troupe/troupe/jobspec"
)

func container(name, config string, lines ...string) string {
	return block(`task "`+name+`"`, append(lines, `driver = "docker"`, block("config", `image = "i"`, config))...)
}

func groupOf(lines ...string) string { return block(`job "j"`, block(`group "g"`, lines...)) }

func TestPortMapSetsWhereAGroupsPortLeads(t *testing.T) {
	for _, network := range []string{`port "h" {}`, `port "h" { to = 80 }`, "mode = \"bridge\"\nport \"h\" {}"} {
		src := groupOf(block("network", network), container("t", "port_map { h = 80 }"))
		expect(t, parse(t, src, jobspec.Options{}).Validate())
		same(t, compile(t, src).Groups[0].Network.Ports[0].To, 80)
	}
}

func TestAPortMapThatCannotBeHonouredIsNamed(t *testing.T) {
	const portMap = "port_map { h = 80 }\n"
	network := block("network", `port "h" {}`)
	verdicts(t, false, map[string]string{
		`port_map gives "h" the port 80, but it leads to 81`: groupOf(block("network", `port "h" { to = 81 }`), container("t", portMap)),
		`task "u": port_map gives "h" the port 82`:           groupOf(network, container("t", portMap), container("u", "port_map { h = 82 }")),
	})
	hostMode := groupOf(network, container("t", portMap+`network_mode = "host"`))
	verdicts(t, true, map[string]string{
		`port_map cannot map "h": no network block`:            groupOf(bridge, container("t", portMap)),
		`port_map cannot map "h": with network_mode = "host"`:  hostMode,
		`port_map cannot map "h": with network_mode = "other"`: groupOf(block("network", `mode = "bridge"`, `port "h" {}`), container("t", portMap+`network_mode = "other"`)),
	})
	same(t, compile(t, hostMode).Groups[0].Network.Ports[0].To, 0)
}

func TestATemplateThatAnImagesUserCannotReadIsAWarning(t *testing.T) {
	job := func(user string, lines ...string) string {
		return groupOf(container("t", "", `user = "`+user+`"`, template(lines...)))
	}
	const private = `perms = "600"`
	for _, src := range []string{job("app", private), job("app:101", `perms = "640"`), job("app", private, "gid = 101")} {
		problems := parse(t, src, jobspec.Options{}).Validate()
		expect(t, problems.Warnings(), `template "local/x": the user "app" cannot read`)
		if !strings.Contains(problems.Error(), "uid") {
			t.Errorf("no remedy in: %v", problems)
		}
	}
	for _, src := range []string{
		job("app"), job("", private), job("root", private), job("101:app", private), job("app", private, "uid = 101"),
		job("app", `perms = "640"`, "gid = 101"), job("app", private, "env = true"), inTask(`user = "app"` + "\n" + template(private)),
	} {
		expect(t, parse(t, src, jobspec.Options{}).Validate())
	}
}

func TestOnlyCapabilitiesBeyondAContainersUsualOnesNeedConsent(t *testing.T) {
	job := func(caps string) string { return groupOf(container("t", "cap_drop = [\"all\"]\ncap_add = "+caps)) }
	expect(t, parse(t, job(`["net_bind_service", "CAP_CHOWN"]`), jobspec.Options{}).Validate())
	verdicts(t, true, map[string]string{"it adds net_raw": job(`["chown", "net_raw"]`), "it adds all": job(`["all"]`)})
}
