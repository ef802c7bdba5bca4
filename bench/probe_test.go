//go:build linux && amd64

package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/backtrail/backtrail/internal/testenv"
)

// The program times its own loop, so that no tool's start or end counts.
const callLoop = `#include <stdio.h>
#include <stdlib.h>
#include <time.h>
// Debian's bpftrace takes only symbols, so the return instruction has one.
__asm__(".text; .type add, @function; .type add_ret, @function;"
	"add: lea (%rdi,%rsi), %rax; add_ret: ret; .size add, .-add; .size add_ret, 1");
long add(long a, long b);
static long now(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec * 1000000000 + t.tv_nsec; }
int main(int argc, char **argv) {
	long sum = 0, calls = atol(argv[1]), start = now();
	for (long i = 0; i < calls; i++) sum = add(sum, i);
	printf("took %ld\n", now() - start);
}`

// A prober builds the command line that probes add in a program.
type prober func(program ...string) []string

type probeBench struct{ backtrail, program string }

func newProbeBench(b *testing.B) probeBench {
	source := filepath.Join(b.TempDir(), "loop.c")
	if err := os.WriteFile(source, []byte(callLoop), 0o600); err != nil {
		b.Fatal(err)
	}
	return probeBench{buildBacktrail(b), testenv.Compile(b, "gcc", "loop", "-O2", source)}
}

func (p probeBench) ours(engine, signature string) prober {
	return func(program ...string) []string {
		return append([]string{p.backtrail, "probe", "--engine", engine, "-o", os.DevNull, signature, "--"}, program...)
	}
}

// perCall returns how long a probed call takes the program.
func (p probeBench) perCall(b *testing.B, tool prober, calls int) time.Duration {
	stdout := string(measure(b, 0, tool(p.program, strconv.Itoa(calls))...).stdout)
	_, rest, _ := strings.Cut(stdout, "took ")
	var took time.Duration
	if _, err := fmt.Sscan(rest, &took); err != nil {
		b.Fatalf("the program printed %q", stdout)
	}
	return took / time.Duration(calls)
}

// compare reports our time for a call, and how many times as long the peer takes.
func (p probeBench) compare(b *testing.B, ours, peer prober, ourCalls, peerCalls int) {
	we, they := time.Hour, time.Hour
	for b.Loop() {
		for range 3 {
			we, they = min(we, p.perCall(b, ours, ourCalls)), min(they, p.perCall(b, peer, peerCalls))
		}
	}
	b.ReportMetric(float64(we), "ns/op")
	b.ReportMetric(ratio(they, we), "x-faster")
}

// Each pair catches the same events: a call's entry, or its entry and its return.
func BenchmarkProbe(b *testing.B) {
	const entry, both = "add(long, long)", "add(long, long) long"
	p := newProbeBench(b)
	b.Run("ptrace/ltrace", func(b *testing.B) {
		ltrace := testenv.Tool(b, "ltrace")
		p.compare(b, p.ours("ptrace", both), func(program ...string) []string {
			return append([]string{ltrace, "-L", "-x", "add", "-o", os.DevNull}, program...)
		}, 10_000, 5000)
	})
	gdb := func(b *testing.B, commands ...string) prober {
		line := []string{testenv.Tool(b, "gdb"), "-nx", "-batch"}
		for _, command := range commands {
			line = append(line, "-ex", command)
		}
		return func(program ...string) []string {
			return append(append(line[:len(line):len(line)], "--args"), program...)
		}
	}
	b.Run("ptrace/gdb-printing", func(b *testing.B) {
		p.compare(b, p.ours("ptrace", entry), gdb(b, `dprintf *add,"%ld %ld\n",$rdi,$rsi`, "run"), 20_000, 3000)
	})
	b.Run("ptrace/gdb-counting", func(b *testing.B) {
		p.compare(b, p.ours("ptrace", entry), gdb(b, "break *add", "ignore 1 1000000", "run"), 20_000, 3000)
	})
	const atEntry = "uprobe:%[1]s:add { @a = sum(arg0 + arg1); }"
	for _, c := range []struct{ name, signature, script string }{
		{"entry", entry, atEntry},
		{"entry-and-ret", both, atEntry + ` uprobe:%[1]s:add_ret { @r = sum(reg("ax")); }`},
		// A uretprobe changes the return address, which is cheaper and which we refuse to do.
		{"entry-and-uretprobe", both, atEntry + " uretprobe:%[1]s:add { @r = sum(retval); }"},
	} {
		b.Run("uprobe/bpftrace-"+c.name, func(b *testing.B) {
			bpftrace := func(program ...string) []string {
				return []string{testenv.Tool(b, "bpftrace"), "-e", fmt.Sprintf(c.script, p.program), "-c", strings.Join(program, " ")}
			}
			trial := bpftrace(p.program, "1")
			if out, err := exec.Command(trial[0], trial[1:]...).CombinedOutput(); err != nil {
				b.Skipf("bpftrace can't run here: %v\n%s", err, out)
			}
			p.compare(b, p.ours("uprobe", c.signature), bpftrace, 100_000, 100_000)
		})
	}
}
