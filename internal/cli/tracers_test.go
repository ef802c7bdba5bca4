package cli

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/internal/testenv"
)

// tinyLibrary has two functions that each end in a system call.
type tinyLibrary struct {
	path, data string
	id         []byte
	text       image.Segment
	one, two   uint64
}

// newTinyLibrary links the code at an address that is not its file offset, as lld does.
func newTinyLibrary(t *testing.T) tinyLibrary {
	source := folderOf(t, "tiny.s", ".text\n.type one,@function\none: nop\nsyscall\n.size one,.-one\n"+
		".type two,@function\ntwo: nop\nnop\nsyscall\n.size two,.-two\n")
	path := testenv.Compile(t, "gcc", "libtiny.so", filepath.Join(source, "tiny.s"), "-g", "-shared", "-nostdlib", "-Wl,--build-id,-z,noexecstack,--section-start=.text=0x5000")
	file, err := image.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	l := tinyLibrary{path: path, data: contentsOf(t, path), id: file.BuildID, one: 0x5000, two: 0x5003}
	for _, s := range file.Segments {
		if s.Exec {
			l.text = s
		}
	}
	return l
}

func packetsOf(format string, args ...any) string {
	return string(pttest.Script("psb exec:64 psbend " + fmt.Sprintf(format, args...)))
}

func (l tinyLibrary) uuid() string { return fmt.Sprintf("%X-%X-%X", l.id[:4], l.id[4:16], l.id[16:]) }

// threadsOf counts the instructions of each "PID/TID function" in a trace.
func threadsOf(t *testing.T, args ...string) (counts map[string]int, stderr string) {
	t.Helper()
	stdout, stderr := outputOf(t, append([]string{"decode", "--show", "instructions", "--json"}, args...)...)
	counts = map[string]int{}
	for line := range strings.Lines(stdout) {
		var row struct {
			PID, TID       int
			Function, Kind string
		}
		if err := json.Unmarshal([]byte(line), &row); err != nil {
			t.Fatal(err)
		}
		counts[fmt.Sprintf("%d/%d %s", row.PID, row.TID, row.Function+row.Kind)]++
	}
	return counts, stderr
}

func wantThreads(t *testing.T, want map[string]int, args ...string) {
	t.Helper()
	if got, stderr := threadsOf(t, args...); !maps.Equal(got, want) {
		t.Errorf("%q: got %v, want %v\n%s", args, got, want, stderr)
	}
}

const cpuInfo = `"cpuInfo": {"vendor": "GenuineIntel", "family": 6, "model": 85, "stepping": 4}`

func TestLLDBThreads(t *testing.T) {
	l := newTinyLibrary(t)
	const base = 0x7ffff7bd0000
	zeros := string(make([]byte, 100))
	for _, form := range []struct{ header, key, addr string }{
		{`"type": "intel-pt", ` + cpuInfo, "iptTrace", fmt.Sprint(base)},
		{cpuInfo + `, "type": "intel-pt"`, "traceBuffer", fmt.Sprintf(`"%d"`, base)},
		{`"trace": {"type": "intel-pt", ` + cpuInfo + `}`, "traceFile", fmt.Sprintf(`"%#x"`, base)},
	} {
		description := fmt.Sprintf(`{%s, "processes": [{"pid": 7, "threads": [{"tid": 7, %[2]q: "threads/7"}, {"tid": 8, %[2]q: "threads/8"}, {"tid": 9}],
			"modules": [{"systemPath": "/absent/libtiny.so", "file": "modules/copy", "loadAddress": %s, "uuid": %q}]}]}`, form.header, form.key, form.addr, l.uuid())
		files := []string{"threads/7", zeros + packetsOf("tip_pge:%x tip_pgd", base+l.one), "threads/8", packetsOf("tip_pge:%x tip_pgd", base+l.two) + zeros}
		want := map[string]int{"7/7 one": 2, "7/8 two": 3}
		for _, text := range append(resaved(description), description) {
			dir := folderOf(t, append(files, "trace.json", text, "modules/copy", l.data)...)
			wantThreads(t, want, dir)
			wantThreads(t, want, filepath.Join(dir, "trace.json"))
		}
		dir := folderOf(t, append(files, "trace.json", description)...)
		wantThreads(t, want, dir, "--binaries", filepath.Dir(l.path))
		if _, stderr := threadsOf(t, dir); !strings.Contains(stderr, fmt.Sprintf("/absent/libtiny.so, build ID %x", l.id)) {
			t.Errorf("without the module: %s", stderr)
		}
	}
}

func contextSwitch(out bool, time uint64, pid, tid, otherPID, otherTID uint32) string {
	misc := map[bool]uint32{true: 1 << 13}[out]
	record, _ := binary.Append(nil, binary.LittleEndian, []uint32{15, 32<<16 | misc, otherPID, otherTID, pid, tid, uint32(time), uint32(time >> 32)})
	return string(record)
}

func TestLLDBCPUs(t *testing.T) {
	l := newTinyLibrary(t)
	// A nanosecond is two ticks, and the zero lies before the counter's.
	const base, otherBase, zero = 0x400000, 0x800000, 1<<64 - 1000
	run := func(time, addr uint64) string { return fmt.Sprintf("tsc:%x tip_pge:%x tip_pgd ", 2*(time+1000), addr) }
	cpus := `"cpus": [{"id": 45, "iptTrace": "45.pt", "contextSwitchTrace": "45.sw"}, {"id": 51, "iptTrace": "51.pt", "contextSwitchTrace": "51.sw"}],
		"tscPerfZeroConversion": {"timeMult": 1073741824, "timeShift": 31, "timeZero": ` + fmt.Sprint(uint64(zero)) + `}, "type": "intel-pt", ` + cpuInfo
	dir := folderOf(t, "lib", l.data,
		"trace.json", fmt.Sprintf(`{%s, "processes": [{"pid": 7, "threads": [], "modules": [{"systemPath": "lib", "loadAddress": %d}]},
			{"pid": 20, "threads": [{"tid": 20}], "modules": [{"systemPath": "lib", "loadAddress": %d, "uuid": "1A2B3C4D"}]}]}`, cpus, base, otherBase),
		"45.pt", packetsOf("%s", run(50, base+l.one)+run(150, otherBase+l.two)+run(450, base+l.two)),
		"45.sw", contextSwitch(true, 100, 7, 7, 20, 20)+contextSwitch(false, 101, 20, 20, 7, 7)+contextSwitch(true, 200, 20, 20, 0, 0)+
			contextSwitch(false, 400, 7, 8, 0, 0)+string(make([]byte, 64)),
		"51.pt", packetsOf("%s", run(310, base+l.one)), "51.sw", contextSwitch(false, 300, 7, 7, 0, 0),
		"kernel.json", fmt.Sprintf(`{%s, "kernel": {"file": "lib", "loadAddress": "%#x"}}`, cpus, base))
	wantThreads(t, map[string]int{"7/7 one": 4, "20/20 two": 3, "7/8 two": 3}, dir)
	if stdout, _ := outputOf(t, "decode", dir, "--show", "branches", "--json"); !strings.Contains(stdout, `"time":310`) {
		t.Errorf("the times are wrong:\n%s", stdout)
	}
	if got, _ := threadsOf(t, filepath.Join(dir, "kernel.json")); got["0/0 one"] != 4 || got["0/0 two"] != 3 {
		t.Errorf("as a kernel: %v", got)
	}
}

func TestSimplePT(t *testing.T) {
	l := newTinyLibrary(t)
	const old, young, shared = 0x7f0000005000, 0x7f1111115000, 0xffffffff81000000
	// As sptsideband.py writes them: the offset of a new mapping and the length of an old one are decimal.
	sideband := fmt.Sprintf("meta family 6\nmeta model 94\nmeta stepping 3\nmeta tsc_ratio 2 284\nmeta nom_freq 20\nmeta mtc_freq 0\n"+
		"1302.5 31 1a2000 %x %d 1000\t/absent/lib tiny.so\n0.0 30 5b000 %x %08x 4096 \t%s\n0.0 0 0 %x 0\t%[5]s\n",
		young, l.text.Offset, old, l.text.Offset, l.path, uint64(shared))
	files := []string{
		"absent/lib tiny.so", l.data,
		// The second CR3 has a PCID, and the bit of page table isolation.
		"ptout.0", packetsOf("tsc:7d0 pip:5b000 tip_pge:%x tip_pgd pip:1a3820 tip_pge:%x tip_pgd", old, young+3),
		"ptout.1", packetsOf("pip:99000 tip_pge:%x tip_pgd", shared+l.two),
		"ptout.2", packetsOf("tip_pge:%x tip_pgd", young),
	}
	for _, text := range append(resaved(strings.ReplaceAll(sideband, "\n", "\r\n")), sideband) {
		dir := folderOf(t, append(files, "ptout.sideband", text)...)
		wantThreads(t, map[string]int{"30/0 one": 2, "31/0 two": 3}, filepath.Join(dir, "ptout.0"))
		wantThreads(t, map[string]int{"31/0 two": 3}, dir, "--pid", "31")
		for _, name := range []string{"", "ptout.sideband"} {
			wantThreads(t, map[string]int{"30/0 one": 2, "31/0 two": 3, "0/0 two": 3, "0/0 one": 2}, filepath.Join(dir, name))
		}
		if stdout, _ := outputOf(t, "decode", dir, "--show", "branches", "--json"); !strings.Contains(stdout, `"time":1000`) {
			t.Errorf("2000 ticks at 2 GHz are not a microsecond:\n%s", stdout)
		}
	}
}

func TestFilesThatWeDoNotRead(t *testing.T) {
	elf := func(kind string) string {
		return "\x7fELF\x02\x01\x01" + strings.Repeat("\x00", 9) + kind + "\x3e\x00" + strings.Repeat("\x00", 44)
	}
	// A perf.data in the pipe format, with only the record that names the kind of trace.
	aux := func(kind string) string {
		return "PERFILE2\x10\x00\x00\x00\x00\x00\x00\x00" + "\x46\x00\x00\x00\x00\x00\x10\x00" + kind + strings.Repeat("\x00", 7)
	}
	psb := packetsOf("")
	for _, c := range []struct{ command, name, contents, want string }{
		{"decode", "f", "", "is empty"},
		{"decode", "f", aux("\x02"), "Intel BTS; only Intel PT can be decoded, so read it with 'perf script'"},
		{"decode", "f", aux("\x03"), "ARM CoreSight"},
		{"report", "f", aux("\x04"), "ARM SPE"},
		{"report", "f", aux("\x05"), "s390"},
		{"decode", "f", elf("\x04\x00") + psb, "a core dump, not a trace; 'backtrail stack'"},
		{"report", "f", elf("\x03\x00") + psb, "an ELF program or library, not a trace; 'backtrail run'"},
		{"decode", "f", "MZ" + strings.Repeat("\x00", 58) + "\x40\x00\x00\x00PE\x00\x00", "a Windows (PE) program"},
		{"decode", "f", "MDMP\x93\xa7\x00\x00", "a minidump"},
		{"decode", "f", "\x00\x00\x01\x00" + strings.Repeat("\x00", 68) + "\x02\x00\x02\xc0\x00\x01\x00\x00", "(ETL)"},
		{"decode", "f", "PK\x03\x04" + psb, "a zip archive, not a trace; unpack"},
		{"decode", "f", "main;work 12\n", "folded stacks"},
		{"decode", "f", "DRCOV VERSION: 2\n", "drcov"},
		{"decode", "f", "héllo\n", "this is text"},
		{"decode", "f", "\x01\x02\x03\x04", "no PSB packet"},
		{"decode", "f", `{"traceEvents": []}`, "JSON text"},
		{"decode", "f", `{"type": "arm-etm"}`, `type "arm-etm"`},
		{"decode", "f", `{"type": "intel-pt", "processes": [{"pid": "x"}]}`, `PID can't be "x"`},
		{"decode", "f", `{"type": "intel-pt", "processes": [{"pid": 1, "threads": [{"tid": 1, "iptTrace": "."}]}]}`, "is a directory"},
		{"decode", "f", "{\"type\": \"intel-pt\",\n", "line 2 is not valid JSON"},
		{"decode", "cpu00_text.log", windowsLog("a.exe", 0x1000, 0x1000), "put the cpuNN_bin.bin"},
		{"decode", "cpu00_bin.bin", "\x00\x00", "the trace is empty"},
		{"decode", "ptout.sideband", "meta family 6\n", "put ptout.0"},
		{"stack", "f", psb, "a raw Intel PT trace, not a core; 'backtrail decode'"},
		{"stack", "f", "MDMP\x93\xa7\x00\x00", "a minidump, not a core"},
		{"regs", "f", "", "an empty file, not a core"},
		{"funcs", "f", "PERFILE2", "a perf.data recording, not an ELF or PE file"},
		{"disasm", "f", "PERFILE2", "a perf.data recording, not code"},
		{"decode", "", "", "an empty folder"},
		{"stack", "", "", "is a folder"},
	} {
		path := t.TempDir()
		if c.name != "" {
			path = filepath.Join(folderOf(t, c.name, c.contents), c.name)
		}
		wantRefusal(t, c.want, c.command, path)
	}
}

func wantRefusal(t *testing.T, want string, args ...string) {
	t.Helper()
	var stdout, stderr bytes.Buffer
	status := execute(args, &stdout, &stderr)
	if line := stderr.String(); status != 1 || stdout.Len() > 0 || strings.Count(line, "\n") != 1 || !strings.Contains(line, want) {
		t.Errorf("%q: status %d, %q; want one line with %q", args, status, line, want)
	}
}
