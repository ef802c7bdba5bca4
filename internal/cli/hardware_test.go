package cli

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

func succeed(t *testing.T, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, errs bytes.Buffer
	if status := execute(args, &out, &errs); status != 0 {
		t.Fatalf("%q: status %d: %s", args, status, &errs)
	}
	return out.String(), errs.String()
}

func jsonLines[T any](t *testing.T, args ...string) (rows []T) {
	t.Helper()
	stdout, _ := succeed(t, append(args, "--json")...)
	for line := range strings.Lines(stdout) {
		var row T
		if err := json.Unmarshal([]byte(line), &row); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		rows = append(rows, row)
	}
	return rows
}

func readExpected(t *testing.T, dir string, into any) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, "expected.json"))
	if err == nil {
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		t.Fatal(err)
	}
}

type stats struct{ Instructions, Conditionals, Calls, Returns, Errors uint64 }

func TestHardwareTraces(t *testing.T) {
	traces, _ := filepath.Glob(filepath.Join(testenv.Traces(t), "*", "trace.pt"))
	if len(traces) == 0 {
		t.Fatal("BACKTRAIL_TRACES holds no */trace.pt")
	}
	for _, path := range traces {
		dir := filepath.Dir(path)
		t.Run(filepath.Base(dir), func(t *testing.T) {
			var want struct {
				stats
				Hash    string `json:"addresses_sha256"`
				Packets map[string]uint64
			}
			readExpected(t, dir, &want)
			input := []string{path}
			images, _ := filepath.Glob(filepath.Join(dir, "*.bin"))
			for _, image := range images {
				input = append(input, "--image", image+"@0x"+strings.TrimSuffix(filepath.Base(image), ".bin"))
			}
			with := func(args ...string) []string { return append(args, input...) }

			if got := jsonLines[stats](t, with("decode", "--show", "stats")...); got[0] != want.stats {
				t.Errorf("got %+v, want %+v", got, want.stats)
			}
			for _, jobs := range []string{"1", "3"} {
				addresses, _ := succeed(t, with("decode", "--show", "addresses", "-j", jobs)...)
				if got := fmt.Sprintf("%x", sha256.Sum256([]byte(addresses))); got != want.Hash {
					t.Errorf("with %s jobs, the addresses hash to %s, want %s", jobs, got, want.Hash)
				}
			}
			packets := jsonLines[map[string]uint64](t, "decode", path, "--show", "packet-counts")[0]
			if delete(packets, "bytes"); !maps.Equal(packets, want.Packets) {
				t.Errorf("got packets %v, want %v", packets, want.Packets)
			}
			var self uint64
			for _, row := range jsonLines[struct{ Self uint64 }](t, with("report")...) {
				self += row.Self
			}
			if self != want.Instructions {
				t.Errorf("the report has %d instructions, want %d", self, want.Instructions)
			}
		})
	}
}

func TestPerfRecordingsWithoutTheirPrograms(t *testing.T) {
	dir := testenv.Traces(t, "perf-4.14")
	var expected map[string]map[string]struct {
		Bytes   uint64
		Packets map[string]uint64
	}
	readExpected(t, dir, &expected)
	for name, cpus := range expected {
		rows := jsonLines[map[string]uint64](t, "decode", filepath.Join(dir, name), "--show", "packet-counts")
		for _, got := range rows {
			want := cpus[fmt.Sprint("cpu", got["cpu"])]
			want.Packets["cpu"], want.Packets["bytes"] = got["cpu"], want.Bytes
			if !maps.Equal(got, want.Packets) || len(rows) != len(cpus) {
				t.Errorf("%s: got %v, want %v", name, got, want.Packets)
			}
		}
	}
	_, stderr := succeed(t, "report", filepath.Join(dir, "perf.data"))
	for _, want := range []string{"/usr/bin/coreutils", "c0a88cf4408ddef75343a69e41602f4d3de34e68", "/lib64/ld-2.23.so", "--binaries DIR"} {
		if strings.Count(stderr, want) != 1 {
			t.Errorf("%q is not said exactly once in:\n%s", want, stderr)
		}
	}
}
