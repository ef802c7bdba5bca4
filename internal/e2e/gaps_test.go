//go:build linux && amd64

package e2e

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/pt/packet"
)

// A placedPacket is a packet and its bytes in a recording.
type placedPacket struct {
	kind  packet.Kind
	bytes []byte
}

// betweenSystemCalls returns the packets of a single thread, divided at its system calls.
func betweenSystemCalls(t *testing.T, file []byte) (spans [][]placedPacket) {
	reader := must(perfdata.NewReader(bytes.NewReader(file), int64(len(file))))(t)
	for {
		record, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return spans
		}
		check(t, err)
		piece, ok := record.(*perfdata.Auxtrace)
		if !ok {
			continue
		}
		var p packet.Packet
		for data := file[piece.DataOffset:][:piece.DataSize]; len(data) > 0; data = data[p.Size:] {
			check(t, new(packet.Decoder).Decode(data, &p))
			if n := len(spans); p.Kind == packet.TIPPGE {
				spans = append(spans, nil)
			} else if n > 0 {
				spans[n-1] = append(spans[n-1], placedPacket{p.Kind, data[:p.Size]})
			}
		}
	}
}

// overflow does to a span what a full buffer does in a processor: from one
// branch on the packets are lost, and a FUP gives the target of a later one.
func overflow(t *testing.T, span []placedPacket, random *rand.Rand) {
	var branches []int
	for i, p := range span {
		if p.kind == packet.TIP {
			branches = append(branches, i)
		}
	}
	// The last is the marker's own, and its call must be seen.
	chosen := random.Perm(len(branches) - 1)[:2]
	first, last := branches[slices.Min(chosen)], branches[slices.Max(chosen)]
	for _, p := range span[first:last] {
		clear(p.bytes)
	}
	copy(span[first].bytes, must(packet.Append(nil, packet.Packet{Kind: packet.OVF}))(t))
	const fupOpcode = 0x1d
	span[last].bytes[0] |= fupOpcode
}

// Each round but the first loses a random part of its trace before the first of its two markers.
func TestStacksAcrossOverflows(t *testing.T) {
	c, path := commandOf(buildConstructs(t, "g++", "-Wl,-z,now"), "gaps", strconv.Itoa(1+rounds)), recordingPath(t)
	want := c.unwoundStacks(t)
	c.recordedTo(path).succeed(t)
	file := must(os.ReadFile(path))(t)

	// A marker makes three system calls, and exit makes the last of all.
	spans, random := betweenSystemCalls(t, file), rand.New(rand.NewPCG(1, 2))
	spans = spans[len(spans)-1-3*len(want):]
	for round := range rounds {
		overflow(t, spans[6*(1+round)], random)
	}
	check(t, os.WriteFile(path, file, 0o600))
	expectMatch(t, commandOf(backtrail, "report", path).succeed(t).stderr, `1,000 × overflow`)

	for _, remarks := range []bool{true, false} {
		got, marked := tracedStacks(t, path, remarks), 0
		if len(got) != len(want) {
			t.Fatalf("%d markers, and natively %d", len(got), len(want))
		}
		for i := range got {
			// Until a known frame is back, the callers that the gap hid can only be marked as such.
			_, seen, isMarked := strings.Cut(got[i], calls.GapName)
			if isMarked && i%2 == 0 && strings.HasSuffix(want[i], seen) && strings.Count(got[i], ";") < 40 {
				marked++
			} else if got[i] != want[i] {
				t.Fatalf("remarks %v, marker %d:\n got %s\nwant %s", remarks, i, got[i], want[i])
			}
		}
		t.Logf("remarks %v: %d of %d stacks are marked", remarks, marked, len(got))
	}
}

// Each snapshot is too short to reach back to the one before.
func TestStacksAcrossSnapshots(t *testing.T) {
	c, path := commandOf(buildConstructs(t, "g++"), "far_apart", strconv.Itoa(rounds)), recordingPath(t)
	want := c.unwoundStacks(t)
	c.under("record", "--engine", "soft", "-o", path, "--trigger", "marker", "--last", "16K", "--snapshots", strconv.Itoa(len(want))).succeed(t)
	expectMatch(t, commandOf(backtrail, "report", path).succeed(t).stderr, `1,000 × lost`)
	expectSame(t, "stacks", tracedStacks(t, path, true), want)
}
