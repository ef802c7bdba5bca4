package perfdata

import (
	"bytes"
	"encoding/hex"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func runPerf(t *testing.T, stdin []byte, args ...string) (stdout []byte, stderr string, err error) {
	t.Helper()
	var messages bytes.Buffer
	cmd := exec.Command(testenv.Tool(t, "perf"), args...)
	cmd.Env = append(os.Environ(), "HOME="+t.TempDir(), "DEBUGINFOD_URLS=")
	cmd.Stdin, cmd.Stderr = bytes.NewReader(stdin), &messages
	stdout, err = cmd.Output()
	return stdout, messages.String(), err
}

// checkCounts compares the number of records of each type with perf's.
func checkCounts(t *testing.T, path string, got contents) {
	t.Helper()
	data := readFile(t, path)
	if data[8] == pipeHeaderSize {
		path = "-" // perf reads some piped files only from a pipe
	}
	out, stderr, err := runPerf(t, data, "report", "--stats", "--force", "-i", path)
	if err != nil {
		t.Fatalf("perf report: %v\n%s", err, stderr)
	}
	want := map[string]int{}
	for _, m := range regexp.MustCompile(`(\w+) events: +(\d+) +\(`).FindAllStringSubmatch(string(out), -1) {
		want[m[1]], _ = strconv.Atoi(m[2])
	}
	counts := map[string]int{}
	for _, record := range got.records {
		counts[record.Common().Type.String()]++
	}
	if !maps.Equal(counts, want) || len(got.Warnings()) > 0 {
		t.Errorf("counted %v with warnings %q\nperf:   %v", counts, got.Warnings(), want)
	}
}

func TestHardwareRecordings(t *testing.T) {
	for _, c := range []struct {
		name       string
		records    int
		traceSizes map[int32]int64
	}{
		{"perf.data", 257, map[int32]int64{0: 12240, 3: 137728}},
		{"piped.data", 667, map[int32]int64{0: 76400, 3: 68192}},
	} {
		t.Run(c.name, func(t *testing.T) {
			path := testenv.Traces(t, "perf-4.14", c.name)
			data := readFile(t, path)
			got := read(t, data)
			sizes := map[int32]int64{}
			for _, a := range only[*Auxtrace](got) {
				sizes[a.CPU] += a.DataSize
				if !bytes.HasPrefix(data[a.DataOffset:], []byte{2, 0x82, 2, 0x82}) {
					t.Errorf("no PSB at the start of %+v", a)
				}
			}
			if len(got.records) != c.records || !maps.Equal(sizes, c.traceSizes) {
				t.Errorf("%d records, traces of %v bytes", len(got.records), sizes)
			}
			if f := got.Features(); f.Arch != "x86_64" || f.CPUID != "GenuineIntel,6,78,3" || !slices.Contains(f.Cmdline, "record") {
				t.Errorf("features %+v", f)
			}
			for _, s := range only[*Switch](got) {
				if s.Attr != got.Attrs()[2] || s.CPU < 0 || s.CPU > 3 || s.Time == 0 {
					t.Fatalf("wrong trailer in %+v", s)
				}
			}
			for _, s := range only[*Sample](got) {
				if s.Attr.Name != "cycles" || s.CPU != -1 || s.Period == 0 {
					t.Fatalf("wrong layout in %+v of %+v", s, s.Attr)
				}
			}
			checkCounts(t, path, got)
		})
	}
}

func TestHardwareRecordingDetails(t *testing.T) {
	got := read(t, readFile(t, testenv.Traces(t, "perf-4.14", "perf.data")))
	want := IntelPT{
		PMUType: 6, Clock: Clock{Valid: true, Shift: 31, Mult: 1789569706, Zero: 18446744041015200657},
		TSCBit: 0x400, NoRetCompBit: 0x800, MTCBit: 0x200, MTCFreqBits: 0x3c000, CYCBit: 2,
		SchedSwitch: 3, PerCPU: true, TSCCTCNumerator: 100, TSCCTCDenominator: 2, MaxNonTurboRatio: 12,
	}
	equal(t, *only[*AuxtraceInfo](got)[0].IntelPT, want)
	equal(t, only[*TimeConv](got)[0].Clock, want.Clock)
	if a := got.Attrs()[0]; a.Name != "intel_pt//" || a.Type != 6 || a.Config != 0x300e601 {
		t.Errorf("first event %+v", a)
	}
	id := got.Features().BuildIDs[0]
	if id.Filename != "[kernel.kallsyms]" || !id.Kernel || hex.EncodeToString(id.ID) != "672679ceaecf17b7a879e56c56802afc568aa242" {
		t.Errorf("first build ID %+v", id)
	}
	saved, exited := want.Clock.Time(only[*Auxtrace](got)[1].Reference), only[*Exit](got)[0].Time
	if saved < exited || saved-exited > 1e9 {
		t.Errorf("the trace was saved at %d, and the program ended at %d", saved, exited)
	}
}

func TestFreshRecordings(t *testing.T) {
	testenv.LinuxAMD64(t)
	for _, flags := range []string{"-g", "-z --call-graph dwarf", "-o -", "-z -o -", "--buildid-mmap --sample-cpu -e task-clock/time=0/u"} {
		t.Run(flags, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "perf.data")
			args := append([]string{"record", "-N", "-o", path, "-e", "cpu-clock:u"}, strings.Fields(flags)...)
			out, stderr, err := runPerf(t, nil, append(args, "--", "sh", "-c", "i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done")...)
			if err != nil {
				testenv.Missing(t, "a perf that can record: "+stderr)
			}
			if len(out) > 0 {
				if err := os.WriteFile(path, out, 0o600); err != nil {
					t.Fatal(err)
				}
			}
			got := read(t, readFile(t, path))
			if flags == "-z -o -" { // perf 6.1 cannot read this back
				if len(only[*Sample](got)) == 0 || len(only[*Exit](got)) != 1 || len(got.Warnings()) > 0 {
					t.Errorf("%d records, warnings %q", len(got.records), got.Warnings())
				}
				return
			}
			checkCounts(t, path, got)

			printed, _, _ := runPerf(t, nil, "script", "-i", path, "-G", "-F", "tid,ip")
			var ours, theirs []string
			for line := range strings.Lines(string(printed)) {
				theirs = append(theirs, strings.Join(strings.Fields(line), " "))
			}
			for _, s := range only[*Sample](got) {
				ours = append(ours, strconv.Itoa(int(s.TID))+" "+strconv.FormatUint(s.IP, 16))
			}
			slices.Sort(ours)
			slices.Sort(theirs)
			if len(ours) == 0 || !slices.Equal(ours, theirs) {
				t.Errorf("our %d samples differ from perf's %d", len(ours), len(theirs))
			}
			if name := got.Attrs()[0].Name; name != "cpu-clock:u" {
				t.Errorf("the event is named %q", name)
			}
			if strings.Contains(flags, "--buildid-mmap") && only[*Mmap](got)[0].BuildID == nil {
				t.Errorf("no build ID in %+v", only[*Mmap](got)[0])
			}
		})
	}
}
