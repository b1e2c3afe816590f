//go:build linux

package jobs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

const helloJava = `public class Hello {
	public static void main(String[] args) {
		for (String name : new String[] {"user.name", "user.dir", "greeting", "java.home"}) System.out.println(System.getProperty(name));
		System.out.println(String.join("|", args));
	}
}`

func javaJob(id, inGroup, config string) string {
	return fmt.Sprintf("job %q {\ntype = \"batch\"\ngroup \"g\" {\n%s\ntask \"main\" {\ndriver = \"java\"\nconfig {\n%s\n}\n%s}\n}\n}",
		id, op.Once+volume("app", true)+inGroup, config, mount("app"))
}

func TestJava(t *testing.T) {
	n := isolating(t)
	javac, err := exec.LookPath("javac")
	testenv.Require(t, err == nil, "a JDK")
	javac, err = filepath.EvalSymlinks(javac)
	op.Check(t, err)
	home, app := filepath.Dir(filepath.Dir(javac)), filepath.Dir(n.File("app/Hello.java", helloJava))
	run := func(program string, args ...string) {
		command := exec.Command(program, args...)
		command.Dir = app
		output, err := command.CombinedOutput()
		op.Check(t, op.Want(err == nil, "%s: %v: %s", program, err, output))
	}
	run(javac, "-J-XX:TieredStopAtLevel=1", "Hello.java")
	run(filepath.Join(home, "bin/jar"), "cfe", "hello.jar", "Hello", "Hello.class")
	run("chmod", "-R", "a+rX", ".")

	// The agent's PATH has a directory of its own, in which java comes and goes.
	bin := filepath.Dir(n.File("home/bin/keep", ""))
	n.Setenv("PATH", bin)
	n.Boot(fmt.Sprintf(`host_volume "app" { path = %q }`, app))
	install := func(home string) {
		op.Check(t, os.RemoveAll(filepath.Join(bin, "java")))
		op.Check(t, os.Symlink(filepath.Join(home, "bin/java"), filepath.Join(bin, "java")))
	}
	const jar = `jar_path = "app/hello.jar"` + "\n"
	for config, reason := range map[string]string{`args = ["a"]`: "jar_path or class is required", jar + `pid_mode = "host"`: "exec.allow_host_namespaces"} {
		err := n.Offer(javaJob("refused", "", config))
		op.Check(t, op.Want(err != nil && strings.Contains(err.Error(), reason), "want %q, got %v", reason, err))
	}
	n.Submit(javaJob("none", "", jar))
	n.Says("none", "there is no java on the agent's PATH")

	op.Check(t, testenv.WriteProgram(filepath.Join(bin, "java"), []byte("#!/bin/sh\n")))
	n.Submit(javaJob("wrapper", "", jar))
	n.Says("wrapper", "not in the directory of a Java runtime")

	install(home)
	n.Submit(javaJob("class", "constraint {\nattribute = \"${attr.driver.java.version}\"\nregexp = \"^[0-9]\"\n}", `class = "Hello"
		class_path = "/app"
		work_dir = "/local"
		jvm_options = ["-Dgreeting=hello"]
		args = ["a b", "${attr.driver.java.runtime}", "${attr.driver.java.vm}"]`))
	got := n.Output("class")
	_, vm, _ := strings.Cut(got, "Runtime Environment")
	op.Check(t, op.Want(strings.HasPrefix(got, "nobody\n/local\nhello\n"+home+"\na b|") && strings.Contains(vm, " VM "), "the class has printed %q", got))

	// A runtime outside the system's directories. Its links lead to the real one's files.
	other := filepath.Join(n.Dir, "jdk")
	run("cp", "-rs", home, other)
	run("cp", "--remove-destination", filepath.Join(home, "bin/java"), filepath.Join(other, "bin"))
	run("chmod", "-R", "a+rX", other)
	install(other)
	n.Submit(javaJob("jar", "", jar+`args = ["x"]`))
	got = n.Output("jar")
	op.Check(t, op.Want(strings.HasPrefix(got, "nobody\n/\nnull\n") && strings.HasSuffix(got, "\nx\n"), "the jar has printed %q", got))
}
