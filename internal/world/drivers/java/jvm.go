package java

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	osexec "os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/world/drivers/exec"
	"github.com/troupe/troupe/internal/world/keeper/sandbox"
)

// jvm is the Java that tasks run on.
type jvm struct {
	program string // without links
	mount   string // its home, unless every sandbox shows that
}

// findJVM takes the java on the agent's PATH.
func findJVM() (found jvm, err error) {
	if err := exec.Available(); err != nil {
		return found, fmt.Errorf("a java task runs as an exec task does, and %w", err)
	}
	if found.program, err = osexec.LookPath("java"); err != nil {
		return found, errors.New("there is no java on the agent's PATH; install a Java runtime, or start the agent with a PATH that has one")
	}
	if found.program, err = filepath.EvalSymlinks(found.program); err != nil || sandbox.Shows(found.program) {
		return found, err
	}
	// What lies around a wrapper script, such as a user's home, must not be shown to tasks.
	if found.mount = filepath.Dir(filepath.Dir(found.program)); !isJVMHome(found.mount) {
		return jvm{}, fmt.Errorf("the java on the agent's PATH is %s, which is not in the directory of a Java runtime; put that one's bin on the PATH", found.program)
	}
	return found, nil
}

func isJVMHome(dir string) bool {
	for _, pattern := range []string{"lib/jvm.cfg", "lib/*/jvm.cfg", "jre/lib/jvm.cfg", "jre/lib/*/jvm.cfg"} { // The last three are Java 8's.
		if found, _ := fs.Glob(os.DirFS(dir), pattern); len(found) > 0 {
			return dir != "/"
		}
	}
	return false
}

// version is what one file of a JVM has said of itself.
type version struct {
	file       fs.FileInfo
	attributes map[string]string
}

// Attributes returns the node's driver.java attributes, as Nomad names them, or none if no java task can run.
// It runs a JVM only when it has not seen that one before.
func (d *javaDriver) Attributes(ctx context.Context) (map[string]string, error) {
	found, err := findJVM()
	if err != nil {
		return map[string]string{}, nil //nolint:nilerr // An error would keep the attributes of a JVM that has been removed.
	}
	file, err := os.Stat(found.program)
	if err != nil {
		return nil, err
	}
	known := d.version.Load()
	if known == nil || !os.SameFile(known.file, file) || !known.file.ModTime().Equal(file.ModTime()) {
		command := osexec.CommandContext(ctx, found.program, "-version")
		command.Env, command.Dir, command.WaitDelay = []string{}, "/", time.Second
		output, err := command.CombinedOutput()
		if err != nil {
			return nil, fmt.Errorf("%s -version: %w: %.200q", found.program, err, output)
		}
		known = &version{file, parseVersion(string(output))}
		d.version.Store(known)
	}
	return maps.Clone(known.attributes), nil
}

// parseVersion reads the line with the version in quotes, and the two after it. Warnings may come first.
func parseVersion(output string) map[string]string {
	_, rest, _ := strings.Cut(output, ` version "`)
	number, _, _ := strings.Cut(rest, `"`)
	lines := append(strings.Split(rest, "\n"), "", "")
	return map[string]string{
		"driver.java": "1", "driver.java.version": number,
		"driver.java.runtime": strings.TrimSpace(lines[1]), "driver.java.vm": strings.TrimSpace(lines[2]),
	}
}
