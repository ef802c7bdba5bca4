package record

import (
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/backtrail/backtrail/internal/remark"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// recordWith records a program that may die. As in recordSoftly, our decoder gives the addresses.
func recordWith(t *testing.T, engine Engine, command ...string) recording {
	t.Helper()
	r := recording{path: filepath.Join(t.TempDir(), "test.data")}
	r.Result = must(Run(Options{Command: command, Output: r.path, Engine: engine}))(t)
	r.stepped = decodeOurselves(t, r.path)
	return r
}

func TestBranchlessLoopsAreCounted(t *testing.T) {
	const prologue = 11
	for loop, want := range map[string]int{
		"one_block": 3 * 4096, "entered_midway": 3 * 4096, "several_blocks": 5 * 4096, "long_body": 303 * 16,
		"with_call": 5*4096 + 2, "with_rep": 3*256 + 1, "alignment_checked": 3 + 3*64 + 1,
		"recursion": 1 + 2*512 + 1, "self_call": 1 + 512,
	} {
		program := testenv.Compile(t, "gcc", loop, "-nostdlib", "-static", "-DLOOP="+loop, "testdata/loops.S")
		for _, engine := range []Engine{EngineSoft, EngineStep} {
			t.Run(loop+"/"+string(engine), func(t *testing.T) {
				r := recordWith(t, engine, program)
				if got := len(r.stepped[r.PID]) - prologue; got != want || r.Status != 128+int(syscall.SIGSEGV) {
					t.Errorf("%d instructions and status %d, want %d and a fault", got, r.Status, want)
				}
				if loop != "self_call" { // no packet can say that
					t.Run("libipt", func(t *testing.T) { r.compare(t, decodeWithLibipt(t, r.path)) })
					t.Run("perf", func(t *testing.T) { r.compare(t, decodeWithPerf(t, r.path)) })
				}
			})
		}
	}
}

// roundsOf adds up the rounds of the rep instruction at each address.
func roundsOf(t *testing.T, path string) map[uint64]uint64 {
	t.Helper()
	recorded := must(trace.Open(path, trace.Options{}))(t)
	defer recorded.Close()
	rounds := map[uint64]uint64{}
	must(recorded.Read(pt.Flow, func(s *trace.Stretch) error {
		for _, e := range s.Events {
			if e.Kind == pt.Remark && remark.Header(s.Remark(&e)[0]).Kind() == remark.Rounds {
				rounds[e.IP] += s.Remark(&e)[1]
			}
		}
		return nil
	}))(t)
	return rounds
}

func TestRoundsOfRepAreCounted(t *testing.T) {
	source := writeFile(t, filepath.Join(t.TempDir(), "rounds.s"), []byte(`
		.globl _start
		_start:  mov $50, %ecx; mov $data, %edi; mov $1, %al
		stores:  rep stosb
		nothing: rep stosb
		         mov $5, %ecx; mov $data, %esi; mov $data+100, %edi
		moves:   rep movsq
		         mov $7, %ecx
		loads:   rep lodsb
		         mov $-1, %rcx; mov $data, %edi; xor %eax, %eax
		scans:   repne scasb
		         jne wrong
		         mov $90, %ecx; mov $data, %esi; mov $data+100, %edi
		matches: repe cmpsb
		         jbe wrong
		         mov $0x500000003, %rcx
		narrow:  addr32 rep stosb
		         pushf; orl $1<<18, (%rsp); popf; mov $0x500000009, %rcx
		checked: addr32 rep stosb
		         mov $1000, %ecx; mov $data+4096-30, %edi
		faults:  rep stosb
		wrong:   ud2
		.bss; .balign 4096
		data:    .skip 4096
	`))
	program := testenv.Compile(t, "gcc", "rounds", "-nostdlib", "-static", source)
	for _, engine := range []Engine{EngineSoft, EngineStep} {
		t.Run(string(engine), func(t *testing.T) {
			r := recordWith(t, engine, program)
			rounds := roundsOf(t, r.path)
			for name, want := range map[string]uint64{
				"stores": 50, "nothing": 0, "moves": 5, "loads": 7, "scans": 51, "matches": 41, "narrow": 3, "checked": 9, "faults": 30,
			} {
				if got, logged := rounds[symbol(t, program, name)]; got != want || !logged {
					t.Errorf("%s: %d rounds (logged: %v), want %d", name, got, logged, want)
				}
			}
			t.Run("libipt", func(t *testing.T) { r.compare(t, decodeWithLibipt(t, r.path)) })
			t.Run("perf", func(t *testing.T) { r.compare(t, decodeWithPerf(t, r.path)) })
		})
	}
}

// Signals land anywhere in the code that logs, and the program says how far it got.
func TestLoopsUnderSignals(t *testing.T) {
	program := compile(t, "spin", "-static", "-no-pie")
	for _, how := range []string{"handler", "exit"} {
		t.Run(how, func(t *testing.T) {
			r := recordWith(t, EngineSoft, program, how)
			ran := func(name string) (n int) {
				addr := symbol(t, program, name)
				for _, addrs := range r.stepped {
					n += len(slices.DeleteFunc(slices.Clone(addrs), func(a uint64) bool { return a != addr }))
				}
				return n
			}
			counted, filled, rounds := ran("counts"), ran("fills"), roundsOf(t, r.path)[symbol(t, program, "fills")]
			if counted < 1000 || how == "handler" && counted%251 != r.Status {
				t.Errorf("%d rounds, but the program counted %d modulo 251", counted, r.Status)
			}
			if rounds < 300*uint64(filled) || rounds > 300*uint64(filled+1) {
				t.Errorf("%d rounds of rep in %d instructions of 300 each", rounds, filled)
			}
			if how == "exit" && ran("idles") < 10 {
				t.Errorf("the idle thread made %d rounds", ran("idles"))
			}
		})
	}
}
