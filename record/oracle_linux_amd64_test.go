package record

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/bits"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/perfdata"
)

// flows holds the addresses that each thread ran.
type flows map[int][]uint64

// A recording is the outcome of a Run, with the truth about what ran.
type recording struct {
	Result
	path    string
	stdout  string
	stepped flows
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func writeFile(t *testing.T, path string, data []byte) string {
	t.Helper()
	if err := os.WriteFile(path, data, 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

func compile(t *testing.T, name string, flags ...string) string {
	t.Helper()
	args := append([]string{"testdata/" + name + ".c", "-O0", "-mno-red-zone", "-pthread", "-Wl,--build-id"}, flags...)
	return testenv.Compile(t, "gcc", name, args...)
}

// clearEnvironment saves steps: the C library scans every variable at start.
func clearEnvironment() (restore func()) {
	saved := os.Environ()
	os.Clearenv()
	return func() {
		for _, variable := range saved {
			name, value, _ := strings.Cut(variable, "=")
			os.Setenv(name, value)
		}
	}
}

func recordCommand(t *testing.T, command ...string) recording {
	t.Helper()
	dir := t.TempDir()
	r := recording{path: filepath.Join(dir, "test.data"), stepped: flows{}}
	stdout := must(os.Create(filepath.Join(dir, "stdout")))(t)
	defer stdout.Close()
	defer clearEnvironment()()
	r.Result = must(Run(Options{
		Command: command, Output: r.path, Stdout: stdout, Engine: EngineStep,
		executed: func(tid int, addr uint64) { r.stepped[tid] = append(r.stepped[tid], addr) },
	}))(t)
	r.stdout = string(must(os.ReadFile(stdout.Name()))(t))
	return r
}

// readRecords returns a file's bytes, its records and the reader's warnings.
func readRecords(t *testing.T, path string) (data []byte, records []perfdata.Record, warnings []string) {
	t.Helper()
	data = must(os.ReadFile(path))(t)
	reader := must(perfdata.NewReader(bytes.NewReader(data), int64(len(data))))(t)
	for {
		record, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return data, records, reader.Warnings()
		}
		records = append(records, must(record, err)(t))
	}
}

func recordsOf[T perfdata.Record](t *testing.T, path string) (found []T) {
	t.Helper()
	_, records, _ := readRecords(t, path)
	for _, record := range records {
		if r, ok := record.(T); ok {
			found = append(found, r)
		}
	}
	return found
}

func decodeWithPerf(t *testing.T, path string) flows {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(testenv.Tool(t, "perf"), "script", "-i", path, "--itrace=i1ie", "-F", "tid,ip")
	cmd.Env = append(os.Environ(), "HOME="+t.TempDir(), "DEBUGINFOD_URLS=")
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil || stderr.Len() > 0 {
		t.Errorf("perf script: %v\n%s", err, &stderr)
	}
	decoded := flows{}
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line)
		if len(fields) != 2 {
			t.Fatalf("perf script: %s", line)
		}
		tid := must(strconv.Atoi(fields[0]))(t)
		decoded[tid] = append(decoded[tid], must(strconv.ParseUint(fields[1], 16, 64))(t))
	}
	return decoded
}

// decodeWithLibipt uses only what the recording says about the code.
func decodeWithLibipt(t *testing.T, path string) flows {
	t.Helper()
	testenv.Header(t, "intel-pt.h", "libipt-dev")
	decoder := testenv.Compile(t, "gcc", "iptdecode", "-O2", "testdata/iptdecode.c", "-lipt")

	type thread struct {
		pid, tid int32
		trace    []byte
	}
	var threads []thread // by buffer index
	code := map[int32][]byte{}
	clock := recordsOf[*perfdata.AuxtraceInfo](t, path)[0].IntelPT.Clock
	addCode := func(h perfdata.Header, addr uint64, data []byte) {
		high, low := bits.Mul64(h.Time-clock.Zero, 1<<clock.Shift)
		tsc, _ := bits.Div64(high, low, clock.Mult)
		piece := must(binary.Append(nil, binary.LittleEndian, []uint64{tsc & (1<<56 - 1), addr, uint64(len(data))}))(t)
		code[h.PID] = append(append(code[h.PID], piece...), data...)
	}
	texts := recordsOf[*perfdata.Text](t, path)
	data, records, _ := readRecords(t, path)
	for _, record := range records {
		switch r := record.(type) {
		case *perfdata.ItraceStart:
			threads = append(threads, thread{pid: r.PID, tid: r.TID})
		case *perfdata.Auxtrace:
			threads[r.Index].trace = append(threads[r.Index].trace, data[r.DataOffset:][:r.DataSize]...)
		case *perfdata.Code:
			addCode(r.Header, r.Addr, r.Bytes)
		case *perfdata.Mmap:
			mapped := make([]byte, r.Len)
			for _, text := range texts {
				if offset := text.FileOffset - r.FileOffset; text.Binary == r.Binary && offset < r.Len {
					copy(mapped[offset:], text.Bytes)
				}
			}
			addCode(r.Header, r.Addr, mapped)
		}
	}
	decoded, dir := flows{}, t.TempDir()
	for _, th := range threads {
		if len(th.trace) == 0 {
			continue
		}
		out := testenv.Output(t, decoder, writeFile(t, dir+"/trace", th.trace), writeFile(t, dir+"/code", code[th.pid]))
		for field := range strings.FieldsSeq(string(out)) {
			decoded[int(th.tid)] = append(decoded[int(th.tid)], must(strconv.ParseUint(field, 16, 64))(t))
		}
	}
	return decoded
}

func (r recording) compare(t *testing.T, decoded flows) {
	t.Helper()
	if len(decoded) != len(r.stepped) {
		t.Errorf("decoded %d threads, stepped %d", len(decoded), len(r.stepped))
	}
	for tid, want := range r.stepped {
		got, same := decoded[tid], 0
		for same < min(len(got), len(want)) && got[same] == want[same] {
			same++
		}
		if same != len(got) || same != len(want) {
			from := max(0, same-3)
			t.Errorf("thread %d: decoded %d instructions, stepped %d; from number %d on:\ndecoded %x\nstepped %x",
				tid, len(got), len(want), from, got[from:min(len(got), same+3)], want[from:min(len(want), same+3)])
		}
	}
}

// check requires the exit status, a clean file, and that libipt agrees.
func (r recording) check(t *testing.T, status int) {
	t.Helper()
	if r.Status != status || len(r.Warnings) > 0 {
		t.Errorf("status %d with warnings %q, want %d and none", r.Status, r.Warnings, status)
	}
	var total, last uint64
	for _, addrs := range r.stepped {
		total += uint64(len(addrs))
	}
	if total == 0 || total != r.Instructions {
		t.Errorf("Instructions = %d, stepped %d", r.Instructions, total)
	}
	_, records, warnings := readRecords(t, r.path)
	if len(warnings) > 0 {
		t.Errorf("reading it: %q", warnings)
	}
	for _, record := range records {
		if h := record.Common(); h.Time != 0 {
			if h.Time <= last {
				t.Errorf("%v record has time %d after %d", h.Type, h.Time, last)
			}
			last = h.Time
		}
	}
	t.Run("libipt", func(t *testing.T) { r.compare(t, decodeWithLibipt(t, r.path)) })
}

func (r recording) checkWithPerfToo(t *testing.T, status int) {
	t.Helper()
	r.check(t, status)
	t.Run("perf", func(t *testing.T) { r.compare(t, decodeWithPerf(t, r.path)) })
}
