package hardware

import (
	"bytes"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/trace"
)

// tailOf returns the trace that a recorder would leave if it were killed now.
func tailOf(t *testing.T, r rig) (packets []byte) {
	file, err := os.ReadFile(r.options.Output)
	must(t, err)
	for _, piece := range recordsOf[*perfdata.Auxtrace](t, r.options.Output) {
		packets = append(packets, file[piece.DataOffset:][:piece.DataSize]...)
	}
	return packets
}

func TestKilledRecorderLeavesATail(t *testing.T) {
	forTracesAndModes(t, "mruby unzip", func(t *testing.T, hw realTrace, options Options, random *rand.Rand) {
		options.Last = minArea
		k := simulate(t, nil)
		r := newRig(t, k, minArea, options)
		k.onStop = func(*simulatedRing) { t.Error("tracing was paused") }
		for chunk := range slices.Chunk(hw.packets, 20000+random.IntN(200000)) {
			r.ring.write(chunk) // by a thread that never leaves its CPU
			r.renewTail()
		}
		killed, err := trace.Open(r.options.Output, hw.images)
		must(t, err)
		defer killed.Close()
		got, gotLost := lostAt(t, killed)
		k.onStop = nil
		r.end(t)
		want, wantLost := lostAt(t, openRecording(t, r.options.Output, hw.images))
		if got != want || got.Instructions == 0 || !slices.Equal(gotLost, wantLost) {
			t.Errorf("the tail has %+v with losses at %v, and the finished file %+v with %v", got, gotLost, want, wantLost)
		}
	})
}

func TestTailIsNotTornByTheProcessor(t *testing.T) {
	var packets []byte
	for len(packets) < 1<<20 {
		packets = append(append(packets, timed(uint64(len(packets)+1), "")...), make([]byte, 1000)...)
	}
	for _, meanwhile := range []int{0, 5000, minArea - 9000, minArea, minArea + 5000} {
		k := simulate(t, nil)
		r := newRig(t, k, minArea, Options{Last: minArea})
		r.ring.write(packets[:100000])
		k.onRestart = func(ring *simulatedRing) {
			ring.write(packets[r.ring.written:][:meanwhile*int(flag(ring == r.ring, 1))])
		}
		r.renewTail()
		tail := bytes.TrimRight(tailOf(t, r), "\x00")
		if least := minArea - meanwhile - 2000; !bytes.Contains(packets, tail) || len(tail) < least || least < 0 && len(tail) > 0 {
			t.Errorf("with %d bytes written during the copy, the tail has %d", meanwhile, len(tail))
		}
		r.end(t)
	}
}
