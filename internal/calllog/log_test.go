package calllog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/base/spool"
	_ "github.com/backtrail/backtrail/internal/testenv" // keeps the user's debuginfod servers out
	"github.com/backtrail/backtrail/probe"
)

var (
	minusOne = abi.Value{Type: abi.Int, Bits: ^uint64(0)}
	calls    = []probe.Call{
		{
			Function: "f", Module: "a", PID: 1, TID: 2, Start: 7, Duration: 1234, Outcome: probe.Returned,
			Args: []abi.Value{{Type: abi.Str, Text: "x\n"}, minusOne}, Results: []abi.Value{minusOne},
			Stack: []probe.Frame{{PC: 16, Function: "f", Module: "a"}, {PC: 32, Function: "a+0x20", Module: "a"}, {PC: 48, Function: "g", Module: "b"}},
		},
		{Function: "f", Module: "a", Duration: 5000, Outcome: probe.Returned, Results: []abi.Value{minusOne, minusOne}},
		{Function: "f", Module: "a", Outcome: probe.Abandoned},
	}
)

func TestForms(t *testing.T) {
	for options, want := range map[Options]string{
		{}: `[2] f("x\n", -1) = -1  <1.23 µs>
    0x20 a+0x20
    0x30 g in b
    (the stack is incomplete)
[0] f() = -1, -1  <5.00 µs>
[0] f() never returned
`,
		{JSON: true}: `{"function":"f","module":"a","pid":1,"tid":2,"args":["x\n",-1],"return":-1,"outcome":"returned","start_ns":7,"duration_ns":1234,` +
			`"complete":false,"stack":[{"pc":"0x10","function":"f","module":"a"},{"pc":"0x20","function":"a+0x20","module":"a"},{"pc":"0x30","function":"g","module":"b"}]}
{"function":"f","module":"a","pid":0,"tid":0,"args":[],"return":[-1,-1],"outcome":"returned","start_ns":0,"duration_ns":5000}
{"function":"f","module":"a","pid":0,"tid":0,"args":[],"return":null,"outcome":"abandoned","start_ns":0}
`,
		{Summary: true}: `       calls     returned      total       mean      least       most  function
           3            2    6.23 µs    3.11 µs    1.23 µs    5.00 µs  f in a

f in a
   1.02 µs to 2.04 µs             1  ########################################
   2.04 µs to 4.09 µs             0
   4.09 µs to 8.19 µs             1  ########################################
`,
		{JSON: true, Summary: true}: `{"function":"f","module":"a","calls":3,"returned":2,"total_ns":6234,"min_ns":1234,"max_ns":5000,"histogram":[` +
			`{"from_ns":1024,"below_ns":2048,"count":1},{"from_ns":2048,"below_ns":4096,"count":0},{"from_ns":4096,"below_ns":8192,"count":1}]}
`,
	} {
		var out strings.Builder
		log := New(spool.New(&out), options)
		for _, c := range calls {
			if err := log.Add(&c); err != nil {
				t.Fatal(err)
			}
		}
		if left, err := log.Close(t.Context()); left != 0 || err != nil || out.String() != want {
			t.Errorf("%+v gave %v and\n%swant\n%s", options, err, &out, want)
		}
	}
}

func TestAStalledReaderHoldsUpOnlyUntilTheEnd(t *testing.T) {
	reader, writer := io.Pipe()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	log := New(spool.NewWaiting(ctx, writer), Options{})
	for range 100_000 {
		if err := log.Add(&calls[2]); err != nil {
			t.Fatal(err)
		}
	}
	if ctx.Err() == nil {
		t.Error("the output was not held up")
	}
	reader.CloseWithError(io.ErrShortWrite)
	if _, err := log.Close(t.Context()); !errors.Is(err, io.ErrShortWrite) {
		t.Errorf("closing gave %v", err)
	}
}

func TestCallsThatAreNotReadAreCounted(t *testing.T) {
	const total = 2 * spool.Limit / 100
	reader, writer := io.Pipe()
	log := New(spool.New(writer), Options{JSON: true})
	for range total {
		if err := log.Add(&calls[2]); err != nil {
			t.Fatal(err)
		}
	}
	output := make(chan []byte)
	go func() {
		all, _ := io.ReadAll(reader)
		output <- all
	}()
	notWritten, err := log.Close(t.Context())
	writer.Close()
	all := string(<-output)
	written := strings.Count(all, `"function"`)
	if err != nil || written+notWritten != total || len(all) < spool.Limit || len(all) > spool.Limit+200 ||
		!strings.HasSuffix(all, fmt.Sprintf("}\n{\"not_written\":%d}\n", notWritten)) {
		t.Errorf("%v; of %d calls, %d were written in %d bytes and %d not; the end is %q", err, total, written, len(all), notWritten, all[len(all)-50:])
	}
}
