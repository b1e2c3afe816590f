package sandbox

import (
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// numbers reads the system calls of an architecture from the source of package unix.
func numbers(t *testing.T, arch string) map[string]uint32 {
	dir, err := exec.Command("go", "list", "-f", "{{.Dir}}", "golang.org/x/sys/unix").Output()
	if err != nil {
		t.Fatal(err)
	}
	source, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), "zsysnum_linux_"+arch+".go"))
	if err != nil {
		t.Fatal(err)
	}
	byName := map[string]uint32{}
	for _, match := range regexp.MustCompile(`SYS_(\w+) += (\d+)`).FindAllStringSubmatch(string(source), -1) {
		number, _ := strconv.Atoi(match[2])
		byName[match[1]] = uint32(number)
	}
	return byName
}

// A program for the 32-bit relative of the machine calls the kernel by other numbers.
func TestEveryABIGetsTheSameAnswers(t *testing.T) {
	var steps []bpf.Instruction
	for _, s := range filter([]abi{{1, 0}, {2, 1}, {3, 2}}, nil) {
		steps = append(steps, bpf.RawInstruction{Op: s.Code, Jt: s.Jt, Jf: s.Jf, K: s.K}.Disassemble())
	}
	machine, err := bpf.NewVM(steps)
	if err != nil {
		t.Fatal(err)
	}
	answer := func(arch, number uint32) int {
		data := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, number), arch)
		action, err := machine.Run(append(data, make([]byte, 56)...))
		if err != nil {
			t.Fatal(err)
		}
		return action
	}
	native := numbers(t, runtime.GOARCH)
	for arch, name := range map[uint32]string{2: "386", 3: "arm"} {
		for call, number := range numbers(t, name) {
			want := unix.SECCOMP_RET_ALLOW
			if own, ok := native[call]; ok {
				want = answer(1, own)
			} else if call == "UMOUNT" {
				want = answer(1, native["UMOUNT2"])
			}
			if got := answer(arch, number); got != want {
				t.Errorf("%s on %s: got %#x, want %#x", call, name, got, want)
			}
		}
	}
	if answer(1, unix.SYS_READ) != unix.SECCOMP_RET_ALLOW || answer(1, unix.SYS_BPF) == unix.SECCOMP_RET_ALLOW {
		t.Error("read must be allowed, and bpf not")
	}
	if answer(4, unix.SYS_READ) == unix.SECCOMP_RET_ALLOW || answer(1, x32Bit|unix.SYS_BPF) == unix.SECCOMP_RET_ALLOW {
		t.Error("a call of an unknown ABI is allowed")
	}
}
