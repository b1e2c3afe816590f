package templates_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestFilesThatFillSecretsChangeAndTheLimitStays(t *testing.T) {
	testenv.Require(t, os.Geteuid() == 0, "root")
	n := newNode(t)
	consul := n.UseConsul()
	n.SetKey(consul, "k", "a 300 600")
	sized := func(name string, field int) string {
		return template("secrets/"+name, fmt.Sprintf(`{{ $k := key "k" | split " " }}{{ sprig_repeat (index $k %d | sprig_atoi | sprig_mul 1000 | sprig_int) (index $k 0) }}`, field), `change_mode = "noop"`)
	}
	n.Boot("").Deploy(operator.Spec{ID: "app", Driver: "exec", Script: "exec sleep 600", Task: sized("first", 1) + sized("second", 2)})
	app := n.Running("app", 1)[0]

	// In the end the first needs room that the second has yet to give up.
	for _, next := range []struct {
		letter        string
		first, second int
	}{{"b", 300, 600}, {"c", 400, 600}, {"d", 900, 100}} {
		n.SetKey(consul, "k", fmt.Sprint(next.letter, " ", next.first, next.second))
		operator.Eventually(t, func() error {
			return operator.Want(n.Read(app, "main/secrets/first") == strings.Repeat(next.letter, next.first*1000) &&
				n.Read(app, "main/secrets/second") == strings.Repeat(next.letter, next.second*1000), "the files are not yet %v", next)
		})
	}
	n.Undisturbed(app)
	n.Run("exec", "app", "--", "sh", "-c", "head -c 1100000 /dev/zero >/secrets/own").Expect(1, "No space left")
}
