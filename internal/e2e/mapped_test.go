//go:build linux && amd64

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/backtrail/backtrail/internal/coretest"
	"github.com/backtrail/backtrail/internal/testenv"
)

// A stage is a folder with a program and a library, prog and lib.so, whose work is
// in real_work and lib_work, and others that differ only in that function.
type stage struct {
	originals string
	user      *syscall.Credential
}

func newStage(t *testing.T, flags ...string) stage {
	s := stage{originals: t.TempDir()}
	for name, own := range map[string]string{
		"prog": "", "other": "-DWORK=wrong_work -DSTEP=5",
		"lib.so": "-shared -fPIC -DLIBRARY -DWORK=lib_work -DSTEP=3", "other.so": "-shared -fPIC -DLIBRARY -DWORK=wrong_work -DSTEP=5",
	} {
		built := compile(t, "testdata/mapped.c", append(strings.Fields("-w -g -fno-toplevel-reorder "+own), flags...)...)
		check(t, os.Rename(built, filepath.Join(s.originals, name)))
	}
	return s
}

// A scene is a script that ends by running a program of the stage with $ROUNDS.
type scene struct {
	name, script string
	want         string // the function that does the work
	isolated     bool   // it needs mounts of its own
}

// command returns the scene in a fresh copy of the stage, which all users can write.
func (s stage) command(t *testing.T, sc scene, rounds int) command {
	dir := must(os.MkdirTemp("/var/tmp", "stage"))(t) // some scenes hide /tmp
	t.Cleanup(func() { os.RemoveAll(dir) })
	check(t, os.CopyFS(dir, os.DirFS(s.originals)))
	check(t, os.Chmod(dir, 0o777))
	c := command{args: []string{"sh", "-ec", fmt.Sprintf("ROUNDS=%d; %s", rounds, sc.script)}, dir: dir, user: s.user}
	if sc.isolated {
		c.args = append([]string{testenv.Tool(t, "unshare"), "--map-root-user", "--mount"}, c.args...)
		if exec.Command(c.args[0], c.args[1], c.args[2], "true").Run() != nil {
			t.Skip("the kernel allows no namespaces")
		}
	}
	return c
}

// beside returns backtrail with these arguments, for the user and in the folder of c.
func (c command) beside(t *testing.T, args ...string) command {
	check(t, os.Chmod(filepath.Dir(backtrail), 0o755))
	c.args = append([]string{backtrail}, args...)
	return c
}

func (sc scene) expect(t *testing.T, what, output string) {
	t.Helper()
	if !strings.Contains(output, sc.want) || strings.Contains(output, "wrong_work") || sc.want != "lib_work" && strings.Contains(output, "lib_work") {
		t.Errorf("%s does not give just %s:\n%.2000s", what, sc.want, output)
	}
}

func (sc scene) expectReport(t *testing.T, c command, args ...string) {
	t.Helper()
	c.beside(t, args...).succeed(t)
	sc.expect(t, strings.Join(args, " "), c.beside(t, "report", "backtrail.data").succeed(t).stdout)
}

// attach looks at a running scene with every command.
func (s stage) attach(t *testing.T, sc scene) {
	c := s.command(t, sc, 1<<30)
	server := serve(t, c)
	defer func() { _, _ = syscall.Kill(-server.Process.Pid, syscall.SIGKILL), server.Wait() }()
	pid := strconv.Itoa(server.Process.Pid)
	if children, _ := os.ReadFile("/proc/" + pid + "/task/" + pid + "/children"); len(children) > 0 {
		pid = strings.TrimSpace(string(children))
	}
	sc.expectReport(t, c, "record", "--duration", "50ms", "-p", pid)
	sc.expectReport(t, c, "profile", "--duration", "150ms", "-p", pid)
	if sc.want != "made_work" {
		sc.expect(t, "probe -p", c.beside(t, "probe", "-o", "-", "--duration", "150ms", "*_work", "-p", pid).succeed(t).stdout)
		sc.expect(t, "stack -p", c.beside(t, "stack", "-p", pid).succeed(t).stdout)
	}
}

// launch runs a scene under every command.
func (s stage) launch(t *testing.T, sc scene) {
	c := s.command(t, sc, 3)
	sc.expectReport(t, c, append([]string{"record", "--"}, c.args...)...)
	c = s.command(t, sc, 500)
	sc.expectReport(t, c, append([]string{"profile", "--"}, c.args...)...)
	if sc.want == "made_work" {
		return
	}
	for _, engine := range []string{"ptrace", "uprobe"} {
		c = s.command(t, sc, 3)
		o := c.beside(t, append([]string{"probe", "--engine", engine, "*_work", "--"}, c.args...)...).run(t)
		if !strings.Contains(o.stderr, "uprobes are not available") && (o.status != 0 || strings.Count(o.stderr, "] "+sc.want+"(") != 3) {
			t.Errorf("probe --engine %s: %v", engine, o)
		}
	}
}

func (s stage) play(t *testing.T, scenes ...scene) {
	for _, sc := range scenes {
		t.Run(sc.name, func(t *testing.T) {
			s.attach(t, sc)
			s.launch(t, sc)
		})
	}
}

// asNobody makes root an ordinary user, who can't open the files of mappings.
func (s stage) asNobody() stage {
	if os.Getuid() == 0 {
		s.user = &syscall.Credential{Uid: 65534, Gid: 65534}
	}
	return s
}

func TestNamesComeFromTheFileThatRuns(t *testing.T) {
	const swap = "mv prog real; mv other prog; mv lib.so real.so; mv other.so lib.so; "
	for _, id := range []string{"none", "sha1"} {
		if id == "sha1" && testing.Short() {
			break
		}
		t.Run(id, func(t *testing.T) {
			s := newStage(t, "-Wl,--build-id="+id)
			s.play(t,
				scene{"program in a container", swap + "mount --bind real prog; exec ./prog $ROUNDS", "real_work", true},
				scene{"replaced library", "exec ./prog $ROUNDS load=./lib.so 'run=mv other.so lib.so'", "lib_work", false},
			)
			s.asNobody().play(t,
				scene{"library in a container", swap + "mount --bind real.so lib.so; exec ./real $ROUNDS load=./lib.so", "lib_work", true},
				scene{"chroot", swap + `mkdir -p root/$PWD; cp real.so root/$PWD/lib.so; exec ./real $ROUNDS chroot=root load=$PWD/lib.so`, "lib_work", true},
				scene{"overlay", "mkdir a b c; mv lib.so a; mv other.so c/lib.so; mount -t tmpfs none b; " +
					"mount -t overlay none -o lowerdir=a:b c; exec ./prog $ROUNDS load=c/lib.so", "lib_work", true},
				scene{"replaced program", "exec ./prog $ROUNDS 'run=mv other prog'", "real_work", false},
				scene{"memfd", "exec ./prog $ROUNDS load-memfd=lib.so", "lib_work", false},
			)
		})
	}
}

func TestUndumpableProcessKeepsItsNames(t *testing.T) {
	newStage(t).asNobody().launch(t, scene{script: "exec ./prog $ROUNDS undumpable load=./lib.so", want: "lib_work"})
}

func TestNamesOfGeneratedCodeInAContainer(t *testing.T) {
	const container = "mount -t tmpfs none /tmp; exec unshare --pid --fork ./prog $ROUNDS "
	newStage(t).play(t,
		scene{"map", container + "generate=map", "made_work", true},
		scene{"log", container + "generate=log", "made_work", true},
		scene{"in a library's place", container + "load=./lib.so generate=over", "made_work", true},
	)
}

func TestRemappedCodeKeepsItsNames(t *testing.T) {
	for flags, ways := range map[string][]string{
		"-Wl,-z,separate-code":   {"remap=move", "remap=part", "load=./lib.so remap=fill", "load=./lib.so remap=writable", "load=./lib.so remap=memfd"},
		"-Wl,-z,noseparate-code": {"remap=move", "load=./lib.so remap=move"},
	} {
		t.Run(flags, func(t *testing.T) {
			s := newStage(t, flags)
			s.play(t, scene{name: "all", script: "exec ./prog $ROUNDS move-all", want: "real_work"})
			for _, steps := range ways {
				sc := scene{name: steps, script: "exec ./prog $ROUNDS " + steps, want: "real_work"}
				if strings.HasPrefix(steps, "load") {
					sc.want = "lib_work"
				}
				s.play(t, sc)
				t.Run(steps+" core", func(t *testing.T) {
					args := strings.Fields("1 " + strings.Replace(steps, "./", s.originals+"/", 1) + " crash")
					sc.expect(t, "stack", commandOf(backtrail, "stack", coretest.Crash(t, s.originals+"/prog", args...)).succeed(t).stdout)
				})
			}
		})
	}
}

// A recording has its own names, but source lines come from the file.
func TestFileThatWasReplacedAfterTheRun(t *testing.T) {
	s := newStage(t, "-Wl,--build-id=none")
	for command, rounds := range map[string]int{"record": 3, "profile": 100} {
		sc := scene{script: "exec ./prog $ROUNDS", want: "real_work"}
		c := s.command(t, sc, rounds)
		sc.expectReport(t, c, append([]string{command, "--"}, c.args...)...)
		export := c.beside(t, "report", "backtrail.data", "--format", "callgrind")
		if o := export.succeed(t); !strings.Contains(o.stdout, "mapped.c") {
			t.Errorf("%s: the file that ran gives no source: %v", command, o)
		}
		check(t, os.Rename(filepath.Join(c.dir, "other"), filepath.Join(c.dir, "prog")))
		if o := export.succeed(t); strings.Contains(o.stdout, "mapped.c") || !strings.Contains(o.stdout, "real_work") {
			t.Errorf("%s: with another file in its place: %v", command, o)
		}
	}
}
