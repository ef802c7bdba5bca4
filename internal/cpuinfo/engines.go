package cpuinfo

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/record"
	"github.com/backtrail/backtrail/trace"
)

// A Check is the outcome of trying something.
type Check struct {
	Name  string `json:"name"`
	Works bool   `json:"works"`
	// Reason says what happened, whether or not it works.
	Reason string `json:"reason"`
	Fix    string `json:"fix,omitempty"`
}

// trialCode calls a function in a loop, and exits.
var trialCode = []byte{
	0xbb, trialCalls, 0, 0, 0, // mov ebx, trialCalls
	0xe8, 16, 0, 0, 0, // loop: call function
	0xff, 0xcb, // dec ebx
	0x75, 0xf7, // jnz loop
	0xbf, trialStatus, 0, 0, 0, // mov edi, trialStatus
	0xb8, 231, 0, 0, 0, // mov eax, SYS_exit_group
	0x0f, 0x05, // syscall
	0xc3, // function: ret
}

const trialCalls, trialStatus = 10, 42

var trialTotals = pt.Totals{Instructions: 4 + 4*trialCalls, Conditionals: trialCalls, Calls: trialCalls, Returns: trialCalls}

// trialProgram wraps the code in a static executable. The step engine would
// take many seconds over the start of any real program.
func trialProgram() []byte {
	const base, headerSize, segmentSize = 0x400000, 64, 56
	size := uint64(headerSize + segmentSize + len(trialCode))
	header := elf.Header64{
		Type: uint16(elf.ET_EXEC), Machine: uint16(elf.EM_X86_64), Version: 1, Entry: base + headerSize + segmentSize,
		Phoff: headerSize, Ehsize: headerSize, Phentsize: segmentSize, Phnum: 1,
	}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	segment := elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Vaddr: base, Filesz: size, Memsz: size, Align: 4096}
	var file bytes.Buffer
	for _, part := range []any{header, segment, trialCode} {
		_ = binary.Write(&file, binary.LittleEndian, part)
	}
	return file.Bytes()
}

func checkEngines(r *Report) []Check {
	var checks []Check
	for _, engine := range []record.Engine{record.EnginePT, record.EngineSoft, record.EngineStep} {
		check := Check{Name: string(engine), Works: true, Reason: fmt.Sprintf("recorded a trial program, and decoded exactly its %d instructions", trialTotals.Instructions)}
		if err := tryEngine(engine); err != nil {
			check.Works, check.Reason, check.Fix = false, err.Error(), engineFix(err)
		}
		if engine == record.EnginePT && !check.Works {
			check = r.explainPT(check)
		}
		checks = append(checks, check)
	}
	return checks
}

// explainPT adds the machine's side to the engine's failure.
func (r *Report) explainPT(failed Check) Check {
	problem, fix := r.ptObstacle()
	if problem == "" {
		event := tryPTEvent()
		if problem, fix = event.Reason, event.Fix; event.Works {
			fix = "record with 'perf record -e intel_pt//u', whose files backtrail reads"
		}
	}
	reason, _, _ := strings.Cut(failed.Reason, ": use ")
	failed.Reason, failed.Fix = reason+"; "+problem, fix
	return failed
}

var errWrongTrace = errors.New("the trial program was recorded wrongly")

func tryEngine(engine record.Engine) error {
	path, remove, err := installProgram(trialProgram())
	if err != nil {
		return err
	}
	defer remove()
	live, feed := trace.NewLive(trace.Options{Workers: 1})
	var summary *trace.Summary
	decoded := make(chan error)
	go func() {
		var err error
		summary, err = live.Read(pt.Counts, nil)
		decoded <- err
	}()
	result, err := record.Run(record.Options{Command: []string{path}, Sink: feed, Engine: engine})
	feed.Close()
	switch decodeErr := <-decoded; {
	case err != nil:
		return renamed{err, path}
	case decodeErr != nil:
		return decodeErr
	case result.Status != trialStatus:
		return fmt.Errorf("%w: it ended with status %d, not %d", errWrongTrace, result.Status, trialStatus)
	case summary.Totals != trialTotals:
		return fmt.Errorf("%w: it decodes as %+v, not %+v", errWrongTrace, summary.Totals, trialTotals)
	}
	return nil
}

// renamed keeps the trial program's path, which would mean nothing, out of a message.
type renamed struct {
	error
	path string
}

func (r renamed) Error() string {
	return strings.ReplaceAll(r.error.Error(), r.path, "a trial program")
}
func (r renamed) Unwrap() error { return r.error }

func engineFix(err error) string {
	switch {
	case errors.Is(err, errors.ErrUnsupported) && !errors.Is(err, syscall.ENOSYS):
		return "record on Linux on x86-64, and read the file here"
	case errors.Is(err, syscall.EPERM), errors.Is(err, syscall.EACCES):
		return "allow ptrace: set kernel.yama.ptrace_scope to 0 or 1, give a container --cap-add SYS_PTRACE, and run backtrail outside any debugger"
	case errors.Is(err, errWrongTrace), errors.Is(err, syscall.ENOSYS):
		return "use a real Linux kernel: sandboxes and emulators imitate ptrace only in part"
	}
	return ""
}
