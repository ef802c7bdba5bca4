package hardware

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/pt/packet"
	"github.com/backtrail/backtrail/trace"
)

// A realTrace is one that Intel hardware wrote.
type realTrace struct {
	packets []byte
	images  trace.Options
	want    pt.Totals
}

func loadTrace(t *testing.T, name string) (r realTrace) {
	dir := testenv.Traces(t, name)
	expected, err := os.ReadFile(filepath.Join(dir, "expected.json"))
	must(t, err)
	must(t, json.Unmarshal(expected, &r.want))
	r.packets, err = os.ReadFile(filepath.Join(dir, "trace.pt"))
	must(t, err)
	paths, _ := filepath.Glob(filepath.Join(dir, "*.bin"))
	for _, path := range paths {
		addr, _ := strconv.ParseUint(strings.TrimSuffix(filepath.Base(path), ".bin"), 16, 64)
		r.images.Images = append(r.images.Images, trace.Image{Path: path, Addr: addr})
	}
	return r
}

// totalsOf decodes parts of the trace, each by itself and through no file of ours.
func (r realTrace) totalsOf(t *testing.T, parts ...[]byte) (totals pt.Totals) {
	for _, part := range parts {
		if packet.IndexPSB(part) >= 0 {
			raw, err := trace.New(bytes.NewReader(part), int64(len(part)), r.images)
			must(t, err)
			totals.Add(summarise(t, raw).Totals)
		}
	}
	return totals
}

// A rig is a session that the test moves on by hand, with the buffer that it fills.
type rig struct {
	*session
	ring   *simulatedRing
	buffer *buffer
}

// newRig makes a buffer of one page or more, which is less than the engine would.
func newRig(t *testing.T, k *simulator, size int, options Options) rig {
	options.Output, options.PID = optionsFor(t).Output, startProcess(t, testenv.Tool(t, "sleep"), "100")
	s, err := k.newSession(options)
	must(t, err)
	s.plan.leastSize, s.plan.mostSize = size, size
	must(t, s.followRunning(options.PID))
	return rig{s, k.rings[0], s.buffers[slices.IndexFunc(s.buffers, func(b *buffer) bool { return b.trace != nil })]}
}

func (r rig) end(t *testing.T) Result {
	must(t, r.disable())
	r.finishBuffers()
	result, err := r.finish(Result{})
	must(t, err)
	return result
}

// lostAt returns the totals of a recording, and the offsets of its gaps for lost data.
func lostAt(t *testing.T, recording *trace.Trace) (totals pt.Totals, offsets []int64) {
	summary, err := recording.Read(pt.Counts, func(s *trace.Stretch) error {
		for _, event := range s.Events {
			if event.Kind == pt.Gap && event.Cause == pt.DataLost {
				offsets = append(offsets, event.Offset)
			}
		}
		return nil
	})
	must(t, err)
	return summary.Totals, offsets
}

func forTracesAndModes(t *testing.T, names string, test func(*testing.T, realTrace, Options, *rand.Rand)) {
	for name := range strings.FieldsSeq(names) {
		for seed := range uint64(4) {
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				test(t, loadTrace(t, name), Options{Settings: Settings{PerThread: seed%2 == 1}}, rand.New(rand.NewPCG(seed, 1)))
			})
		}
	}
}

func TestRealTracesWrapAround(t *testing.T) {
	forTracesAndModes(t, "mruby libxml2 unzip cycles icelake-kernel", func(t *testing.T, hw realTrace, options Options, random *rand.Rand) {
		r := newRig(t, simulate(t, nil), 8<<10, options)
		for rest := hw.packets; len(rest) > 0; r.pass() {
			rest = rest[r.ring.write(rest[:min(len(rest), 1+random.IntN(min(4000, len(hw.packets)/3)))]):]
			if len(rest) > 0 { // the end shows only when tracing is disabled
				r.ring.publish(0)
			}
		}
		result := r.end(t)
		summary := summarise(t, openRecording(t, r.options.Output, hw.images))
		if _, errs := summary.Count(); summary.Totals != hw.want || errs != 0 || len(result.Warnings) > 0 {
			t.Errorf("%+v with %d errors and the warnings %q, not %+v", summary.Totals, errs, result.Warnings, hw.want)
		}
	})
}

func TestRealTracesLoseData(t *testing.T) {
	forTracesAndModes(t, "mruby libxml2 unzip", func(t *testing.T, hw realTrace, options Options, random *rand.Rand) {
		r := newRig(t, simulate(t, nil), 8<<10, options)
		kept, size, wantLost := [][]byte{nil}, int64(0), []int64(nil)
		for rest := hw.packets; len(rest) > 0; r.pass() {
			if !r.ring.enabled {
				t.Fatal("tracing stays off after a loss")
			}
			burst := rest[:min(len(rest), random.IntN(3000)+9000*random.IntN(2))]
			if size == 0 {
				burst = rest[:9000]
			}
			n := r.ring.write(burst)
			r.ring.publish(0)
			kept[len(kept)-1], size, rest = append(kept[len(kept)-1], burst[:n]...), size+int64(n), rest[len(burst):]
			if n < len(burst) {
				kept, wantLost = append(kept, nil), append(wantLost, size)
			}
		}
		result := r.end(t)
		totals, lost := lostAt(t, openRecording(t, r.options.Output, hw.images))
		if want := hw.totalsOf(t, kept...); totals != want || totals.Instructions == 0 || !slices.Equal(lost, wantLost) || !hasWarning(result, "raise --buffer") {
			t.Errorf("%+v with losses at %v and the warnings %q, not %+v with losses at %v", totals, lost, result.Warnings, want, wantLost)
		}
	})
}

func TestUnreportedLosses(t *testing.T) {
	hw := loadTrace(t, "unzip")
	r := newRig(t, simulate(t, nil), 8<<10, Options{})
	// A tracer that starts with the buffer full is disabled with no record.
	r.ring.write(hw.packets[:8191])
	r.ring.publish(0)
	r.ring.enabled = false
	r.pass()
	// The kernel can also disable one after we have enabled it.
	r.ring.enabled = false
	r.pass()
	r.ring.write(hw.packets[9000:12000])
	r.ring.publish(unix.PERF_AUX_FLAG_PARTIAL)
	result := r.end(t)
	if _, lost := lostAt(t, openRecording(t, r.options.Output, hw.images)); !slices.Equal(lost, []int64{8191, 11191}) || !hasWarning(result, "KVM") {
		t.Errorf("losses at %v, and the warnings %q", lost, result.Warnings)
	}
}

func TestPerfSeesLoss(t *testing.T) {
	k := simulate(t, nil)
	r := newRig(t, k, 8<<10, Options{})
	for range 2 {
		r.ring.write(append(timed(k.counter(), ""), make([]byte, 9000)...))
		r.pass()
	}
	r.end(t)
	if out := testenv.Output(t, "perf", "script", "-i", r.options.Output, "--itrace=e"); bytes.Count(out, []byte("Lost trace data")) != 2 {
		t.Errorf("perf says:\n%s", out)
	}
}

func TestRealTracesAreOverwritten(t *testing.T) {
	forTracesAndModes(t, "mruby libxml2 unzip cycles", func(t *testing.T, hw realTrace, options Options, random *rand.Rand) {
		options.Last = []uint64{16 << 10, 20000, 64 << 10, 1 << 20}[random.IntN(4)]
		k := simulate(t, nil)
		s, err := k.newSession(options)
		must(t, err)
		r := newRig(t, k, s.plan.mostSize, options)
		for chunk := range slices.Chunk(hw.packets, 1+random.IntN(50000)) {
			r.ring.publish(0)
			r.pass()
			r.ring.write(chunk)
		}
		r.end(t)
		want, wantLost := hw.want, []int64(nil)
		if from := len(hw.packets) - int(options.Last); from > 0 {
			want, wantLost = hw.totalsOf(t, hw.packets[from:]), []int64{0}
		}
		recording := openRecording(t, r.options.Output, hw.images)
		if totals, lost := lostAt(t, recording); totals != want || !slices.Equal(lost, wantLost) || recording.Size() > options.Last+7 {
			t.Errorf("the last %d bytes: %+v in %d bytes with losses at %v, not %+v", options.Last, totals, recording.Size(), lost, want)
		}
	})
}

// Each PSB of a made-up trace has its offset for a time, so a snapshot tells where it is from.
func TestSnapshotsEndAtTheTrigger(t *testing.T) {
	const period, size, last = 1000, 64 << 10, 20000
	var packets []byte
	for len(packets) < 1<<20 {
		segment := timed(uint64(len(packets)+1), "")
		packets = append(append(packets, segment...), make([]byte, period-len(segment))...)
	}
	steps := []struct {
		name             string
		hit, stop        int
		wantFrom, wantTo int
		afterGap         bool
	}{
		{"from the start", 5500, 9100, 0, 6000, false},
		{"after the pause", 12500, 12600, 10000, 12600, true},
		{"before another PSB", 12700, 12800, 12600, 12800, false},
		{"across the buffer's end", 70500, 75000, 51000, 71000, true},
		{"exactly once round", 130500, 75000 + size, 111000, 131000, true},
		{"many times round", 600500, 610000, 581000, 601000, true},
		{"too late", 620000, 700000, 680000, 700000, true},
	}
	r := newRig(t, simulate(t, nil), size, Options{Last: last, Trigger: &Trigger{Function: "none", Snapshots: 99}})
	r.trigger.found = true // the test fires it
	for _, step := range steps {
		r.ring.write(packets[r.ring.written:step.stop])
		r.trigger.fire(&hit{time: uint64(step.hit), cpu: int32(r.buffer.cpu)}, 0)
		if warned := hasWarning(Result{Warnings: r.out.warnings}, "overwritten"); !r.ring.enabled || warned != (step.name == "too late") {
			t.Errorf("%s: tracing is on: %t; the warnings are %q", step.name, r.ring.enabled, r.out.warnings)
		}
	}
	r.trigger.fired = r.trigger.Snapshots
	r.end(t)
	file, _ := os.ReadFile(r.options.Output)
	pieces, next, gaps := recordsOf[*perfdata.Auxtrace](t, r.options.Output), uint64(0), 0
	if len(pieces) != len(steps) {
		t.Fatalf("there are %d snapshots", len(pieces))
	}
	for i, step := range steps {
		got := file[pieces[i].DataOffset:][:pieces[i].DataSize]
		if !bytes.Equal(got, packets[step.wantFrom:step.wantTo]) || step.afterGap != (pieces[i].AuxOffset != next) {
			t.Errorf("%s: %d bytes from %d, at %d after %d", step.name, len(got), psbTime(got)-1, pieces[i].AuxOffset, next)
		}
		if next = pieces[i].AuxOffset + uint64(len(got)); step.afterGap {
			gaps++
		}
	}
	if _, lost := lostAt(t, openRecording(t, r.options.Output, trace.Options{})); len(lost) != gaps {
		t.Errorf("there are gaps at %v, and should be %d", lost, gaps)
	}
}

// writeKcore makes an ELF core of some images.
func writeKcore(t *testing.T, path string, images []trace.Image) {
	header := elf.Header64{Type: uint16(elf.ET_CORE), Machine: uint16(elf.EM_X86_64), Version: 1, Phoff: 64, Ehsize: 64, Phentsize: 56, Phnum: uint16(len(images))}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	headers, _ := binary.Append(nil, binary.LittleEndian, header)
	var contents []byte
	for _, img := range images {
		code, err := os.ReadFile(img.Path)
		must(t, err)
		segment := elf.Prog64{Type: uint32(elf.PT_LOAD), Off: uint64(64 + 56*len(images) + len(contents)), Vaddr: img.Addr, Filesz: uint64(len(code)), Memsz: uint64(len(code))}
		headers, _ = binary.Append(headers, binary.LittleEndian, segment)
		contents = append(contents, code...)
	}
	writeFile(t, path, string(headers)+string(contents))
}

func TestKernelCodeIsCarried(t *testing.T) {
	hw, k := loadTrace(t, "icelake-kernel"), simulate(t, nil)
	var path string
	record := func() (Result, *trace.Trace) {
		k.rings = nil
		r := newRig(t, k, minArea, Options{Settings: Settings{Kernel: true}})
		r.ring.write(timed(k.counter(), "")) // perf crashes on a trace that lacks the promised time
		r.ring.write(hw.packets)
		path = r.options.Output
		return r.end(t), openRecording(t, r.options.Output, trace.Options{})
	}
	writeFile(t, k.procDir+"/kallsyms", "0000000000000000 T _text\n0000000000000000 T _etext\n")
	if result, _ := record(); !hasWarning(result, "kptr_restrict") {
		t.Errorf("with hidden addresses: %q", result.Warnings)
	}
	writeFile(t, k.procDir+"/kallsyms", `ffffffff8111d000 T _text
ffffffff8111d000 T in_kernel
ffffffff8111f000 T _etext
ffffffff8111f000 D data
ffffffffc0381000 t in_module	[driver]
ffffffffc0500000 t bpf_prog_1	[bpf]
`)
	writeFile(t, k.procDir+"/modules", "driver 16384 0 - Live 0xffffffffc0381000 (O)\n")
	if result, _ := record(); !hasWarning(result, "kcore") {
		t.Errorf("without kcore: %q", result.Warnings)
	}
	writeKcore(t, k.procDir+"/kcore", hw.images.Images)
	result, recording := record()
	if totals := summarise(t, recording).Totals; totals != hw.want || len(result.Warnings) > 0 {
		t.Errorf("%+v with the warnings %q, not %+v", totals, result.Warnings, hw.want)
	}
	_, err := recording.Read(pt.Flow, func(s *trace.Stretch) error {
		for addr, want := range map[uint64]string{0xffffffff8111d010: "in_kernel", 0xffffffffc0381010: "in_module"} {
			if name, offset := s.Space.Find(addr).Describe(addr); name != want || offset != 0x10 {
				t.Errorf("%#x is %s+%#x", addr, name, offset)
			}
		}
		return nil
	})
	must(t, err)
	s, err := k.newSession(Options{Settings: Settings{Kernel: true, Filters: []string{"in_kernel", "0xffffffff81000000-0xffffffff81000100"}}})
	must(t, err)
	if got, err := s.resolveFilters(nil); got != "filter 0xffffffff8111d000/0x2000,filter 0xffffffff81000000/0x100" {
		t.Errorf("the filter is %q, %v", got, err)
	}
	if out := testenv.Output(t, "perf", "script", "-i", path, "--show-mmap-events"); !bytes.Contains(out, []byte(kernelName)) {
		t.Errorf("perf lists no mapping of the kernel:\n%s", out)
	}
}
