package cli_test

import "testing"

func TestSimRefusesAFaultThatTheSeedLacks(t *testing.T) {
	r := newHarness(t)
	equal(t, r.Run("sim", "--seed", "3", "--faults", "1,9999").Expect(2, `seed 3 has \d+ faults, and no fault 9999`).Stdout, "")
	r.Run("sim", "--seed", "3", "--faults", "1", "-q").Expect(0)
}

func TestReplaySaysWhenNothingMatches(t *testing.T) {
	r := newHarness(t)
	r.Up(example(t, "hello")).Wait().Expect(0)
	for _, output := range []string{"--force", "--quiet", "--mermaid", "--json", "--verbose"} {
		r.Run("replay", r.DataDir, output, "--job", "nope").Expect(3, `no message matches --job "nope"`)
		r.Run("replay", r.DataDir, output, "--job", "hello").Expect(0)
	}
	r.Run("replay", r.DataDir, "--job", "hello", "--task", "nope").Expect(3, `no message matches --job "hello" --task "nope"`)
	r.Run("replay", r.DataDir, "--from", "999999").Expect(3, `no message matches --from 999999`)
}

func TestRunSaysHowToTryAFailedRolloutAgain(t *testing.T) {
	r := newHarness(t)
	r.Agent()
	web := shellJob{name: "web", script: forever, group: "update {\nmin_healthy_time = \"10ms\"\ncanary = 1\n}\n" + noRetries}
	r.Must("run", web.file(r))
	web.script = "test -e " + r.Dir + "/mended || exit 1; " + forever
	web.group = "update {\nmin_healthy_time = \"1s\"\ncanary = 1\n}\n" + noRetries
	r.Run("run", web.file(r)).Expect(1)
	r.Until("(?i)rollout.* failed", "status", "web")
	r.File("mended", "")
	r.Run("run", web.file(r)).Expect(1, "nothing was tried again", "`runtime revert web 0`", "`runtime stop web`")
	r.Must("revert", "web", "0")
	r.Run("run", web.file(r)).Expect(0, "has healthy canaries")
}

func TestAWaitForAServiceThatNoJobHasIsExplained(t *testing.T) {
	r := newHarness(t)
	r.Agent()
	r.Must("run", "--detach", shellJob{name: "store", script: forever, group: "service {\nname = \"cache\"\nprovider = \"nomad\"\n}"}.file(r))
	r.Must("stop", "store")
	r.Must("run", "--detach", shellJob{name: "web", script: forever, group: `meta { troupe_wait_for = "cahce, cache" }`}.file(r))
	r.Until(`waiting for healthy instances`, "why", "web")
	for _, args := range [][]string{{"why", "web"}, {"why"}, {"status", "web"}} {
		r.Run(args...).Expect(0, `waiting for healthy instances of the services "cache", "cahce"`,
			`no job that you can see on this node has a service "cahce"; did you mean "cache"\?`, `service "cache" belongs to job store, which is stopped`)
	}
}
