package cpuinfo

import (
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/backtrail/backtrail/internal/hardware"
	"github.com/backtrail/backtrail/internal/trial"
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

func checkEngines(r *Report) []Check {
	var checks []Check
	for _, engine := range []record.Engine{record.EnginePT, record.EngineSoft, record.EngineStep} {
		check := Check{Name: string(engine), Works: true, Reason: fmt.Sprintf("recorded a trial program, and decoded exactly its %d instructions", trial.Totals.Instructions)}
		if err := tryEngine(engine); err != nil {
			check.Works, check.Reason, check.Fix = false, reasonOf(err), engineFix(err)
		}
		if engine == record.EnginePT && !check.Works {
			check = r.explainPT(check)
		}
		if engine == record.EngineSoft && check.Works {
			check.Reason += "; this is the default engine"
		}
		checks = append(checks, check)
	}
	return checks
}

// explainPT gives the machine's side of the engine's failure, if that is the cause.
func (r *Report) explainPT(failed Check) Check {
	problem, fix := r.ptObstacle()
	if problem == "" {
		event := tryPTEvent()
		if problem, fix = event.Reason, event.Fix; event.Works {
			problem = "the kernel opened an intel_pt event, but then: " + failed.Reason
			fix = "use the soft engine, or record with 'perf record -e intel_pt//u', whose files backtrail reads"
		}
	}
	failed.Reason, failed.Fix = problem, fix
	return failed
}

var errWrongTrace = errors.New("the trial program was recorded wrongly")

func tryEngine(engine record.Engine) error {
	if engine == record.EnginePT {
		return hardware.SelfCheck()
	}
	path, remove, err := trial.Install()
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
	case result.Status != trial.Status:
		return fmt.Errorf("%w: it ended with status %d, not %d", errWrongTrace, result.Status, trial.Status)
	case summary.Totals != trial.Totals:
		return fmt.Errorf("%w: it decodes as %+v, not %+v", errWrongTrace, summary.Totals, trial.Totals)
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

func reasonOf(err error) string {
	return strings.TrimPrefix(err.Error(), errors.ErrUnsupported.Error()+": ")
}
