package cli_test

import "testing"

func TestSimRefusesAFaultThatTheSeedLacks(t *testing.T) {
	r := rig(t)
	equal(t, r.Run("sim", "--seed", "3", "--faults", "1,9999").Expect(2, `seed 3 has \d+ faults, and no fault 9999`).Stdout, "")
	r.Run("sim", "--seed", "3", "--faults", "1", "-q").Expect(0)
}

func TestReplaySaysWhenNothingMatches(t *testing.T) {
	r := rig(t)
	r.Up(example(t, "hello")).Wait().Expect(0)
	for _, output := range []string{"--force", "--quiet", "--mermaid"} {
		r.Run("replay", r.DataDir, output, "--job", "nope").Expect(3, `no message matches --job "nope"`)
		r.Run("replay", r.DataDir, output, "--job", "hello").Expect(0)
	}
	r.Run("replay", r.DataDir, "--job", "hello", "--task", "nope").Expect(3, `no message matches --job "hello" --task "nope"`)
	r.Run("replay", r.DataDir, "--from", "999999").Expect(3, `no message matches --from 999999`)
}
