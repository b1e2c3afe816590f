package jobspec_test

import (
	"testing"

	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

func TestAnotherConsulOrAnUnknownBindPortIsRefusedWhereverItStands(t *testing.T) {
	for want, src := range map[string]string{
		"consul.partition is not supported": inTask(`consul { partition = "p" }`),
		"consul.cluster is not supported":   inTask(`consul { cluster = "c" }`),
		`give "wan" a port number`: inGateway(block("terminating", `service { name = "db" }`),
			block("proxy", block(`envoy_gateway_bind_addresses "wan"`, `address = "0.0.0.0"`, "port = -1"))),
	} {
		_, problems := parse(t, src, jobspec.Options{}).Compile(jobspec.CompileOptions{})
		errs, _ := problems.Err().(jobspec.Problems) //nolint:errorlint // It is never wrapped.
		expect(t, errs, want)
	}
}

func TestAListenersServiceSendsOnlySDS(t *testing.T) {
	src := inGateway(block("ingress", block("listener", "port = 80", `protocol = "http"`,
		block("service", `name = "a"`, `tls { enabled = true }`),
		block("service", `name = "b"`, block("tls", `sds { cert_resource = "c" }`)))))
	spec, problems := parse(t, src, jobspec.Options{}).Compile(jobspec.CompileOptions{})
	expect(t, problems, "all but sds is ignored")
	same(t, spec.Groups[0].Services[0].Connect.Gateway.Entry, messages.JSON(`{"Kind":"ingress-gateway","Listeners":[{"Port":80,"Protocol":"http",`+
		`"Services":[{"Name":"a"},{"Name":"b","TLS":{"SDS":{"CertResource":"c"}}}]}],"Name":"s"}`))
}

func TestAProxysConfigHasNoNulls(t *testing.T) {
	job := compile(t, inSidecar(block("proxy", block("config", "a = null", "b = [1, null]", block("c", "d = null", "e = 1")))))
	same(t, job.Groups[0].Services[0].Connect.Sidecar.Config, messages.JSON(`{"b":[1],"c":[{"e":1}]}`))
}
