package profile

import (
	"encoding/binary"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/explain"
	"github.com/backtrail/backtrail/internal/perfwire"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/report"
)

const contextUserDeferred = 1<<64 - 640

func rawRecord(kind perfdata.Type, misc uint64, words ...uint64) []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, append([]uint64{uint64(kind) | misc<<32 | uint64(8+8*len(words))<<48}, words...))
	return data
}

// deferredSample is a sample of writeProfile's event, whose stack ends completely.
func deferredSample(tid, ip uint64, chain ...uint64) []byte {
	misc := uint64(perfwire.MiscUser)
	if int64(ip) < 0 {
		misc = perfwire.MiscKernel
	}
	return rawRecord(perfdata.TypeSample, misc, slices.Concat([]uint64{1, ip, tid << 32, 5, 1, uint64(len(chain))}, chain, []uint64{4 | 1<<32})...)
}

func deferredStack(tid, cookie uint64, chain ...uint64) []byte {
	return rawRecord(perfdata.TypeCallchainDeferred, perfwire.MiscUser, slices.Concat([]uint64{cookie, uint64(len(chain))}, chain, []uint64{tid << 32, 6, 1})...)
}

// foldedWith adds records to an empty profile, and reports on it.
func foldedWith(t *testing.T, records ...[]byte) string {
	const dataAt, featuresAt = 40, 72
	path := writeProfile(t)
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	le := binary.LittleEndian
	start := le.Uint64(data[dataAt:])
	data = append(data[:start+le.Uint64(data[dataAt+8:])], slices.Concat(records...)...)
	le.PutUint64(data[dataAt+8:], uint64(len(data))-start)
	le.PutUint64(data[featuresAt:], 0)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	opened := open(t, path)
	tree, _, err := Build(opened.Profile)
	if err != nil || len(opened.Warnings) > 0 {
		t.Fatal(err, opened.Warnings)
	}
	var out strings.Builder
	_, ends, _ := strings.Cut(explain.Sampling(tree), "\n")
	out.WriteString(ends)
	if err := report.Write(&out, tree, report.Folded, report.Options{}); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestDeferredStacksAreJoined(t *testing.T) {
	const a, b, inKernel = 0x1002, 0x1012, 0xffffffff81000000
	kernelSample := deferredSample(1, inKernel, perfdata.ContextKernel, inKernel, contextUserDeferred, 7)
	got := foldedWith(t,
		kernelSample, deferredSample(2, a, contextUserDeferred, 7), kernelSample,
		deferredStack(2, 7, a, b), deferredStack(1, 7, b, a),
		deferredStack(1, 8, b, b), deferredSample(1, b, contextUserDeferred, 8), // from the ring of another CPU
		deferredSample(1, b, contextUserDeferred, b, a, a), // joined by perf
		deferredSample(1, a, contextUserDeferred, 9), deferredStack(1, 10, b, b, b),
	)
	const want = `5 stacks complete (83.3%)
1 stack: the kernel deferred the user stack, and the file lacks it
a;b;[kernel] 2
a;a;b 1
b;a 1
b;b 1
[incomplete];a 1
`
	if lines := func(s string) []string { return slices.Sorted(strings.Lines(s)) }; !slices.Equal(lines(got), lines(want)) {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestMoreDeferredSamplesThanCanWait(t *testing.T) {
	const a, b = 0x1002, 0x1012
	sample := deferredSample(1, a, slices.Concat([]uint64{perfdata.ContextKernel}, make([]uint64, 7000), []uint64{contextUserDeferred, 7})...)
	if got := foldedWith(t, slices.Repeat(sample, 700), deferredStack(1, 7, a, b)); !strings.HasSuffix(got, "(100.0%)\nb;a 700\n") {
		t.Errorf("got\n%s", got)
	}
}
