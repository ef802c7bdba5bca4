//go:build linux && amd64

package bench

import (
	"bufio"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// BenchmarkView holds the viewer on the full sqlite workload against "report --format top": the time
// to its first picture, the 95th percentile of a zoom, and the server's memory. It asks what the page asks.
// BACKTRAIL_RECORDING names a recording to use instead.
func BenchmarkView(b *testing.B) {
	backtrail, recording := buildBacktrail(b), os.Getenv("BACKTRAIL_RECORDING")
	if recording == "" {
		w := newWorkloads(b)
		recording = w.file("sqlite.data")
		w.measure(b, new(cost), "sqlite", backtrail, "record", "--engine", "soft", "-o", recording, "--")
	}
	for b.Loop() {
		top := measure(b, 0, backtrail, "report", recording, "--format", "top")
		start := time.Now()
		server := startViewer(b, backtrail, recording)
		var overview struct {
			Threads []struct{ Instructions, To float64 }
		}
		server.ask("overview", &overview)
		server.ask("profile", new(any))
		thread := overview.Threads[0]
		server.draw("instructions", 0, thread.Instructions, "")
		first, firstCPU := time.Since(start), server.cpu()

		// Each zoom is to a new place, at any depth from the whole run to a single call, so caches seldom help.
		const zooms = 200
		random := rand.New(rand.NewPCG(1, 1))
		var walls, cpus, fines []time.Duration
		for i := range zooms {
			axis, whole := "instructions", thread.Instructions
			if i%2 == 1 {
				axis, whole = "time", thread.To
			}
			length := whole / math.Pow(thread.Instructions/50, random.Float64())
			from := random.Float64() * (whole - length)
			start, before := time.Now(), server.cpu()
			isRough := server.draw(axis, from, from+length, "")
			walls, cpus = append(walls, time.Since(start)), append(cpus, server.cpu()-before)
			// If the view then rests, the page asks for more detail.
			if isRough {
				server.draw(axis, from, from+length, "&fine")
			}
			fines = append(fines, time.Since(start))
		}
		slices.Sort(walls)
		slices.Sort(cpus)
		slices.Sort(fines)
		b.ReportMetric(top.wall.Seconds(), "top-s")
		b.ReportMetric(ratio(first, top.wall), "first-picture/top")
		b.ReportMetric(ratio(firstCPU, top.cpu), "first-picture/top-cpu")
		b.ReportMetric(1000*walls[zooms*95/100].Seconds(), "p95-zoom-ms")
		b.ReportMetric(ratio(walls[zooms*95/100], top.wall), "p95-zoom/top")
		b.ReportMetric(ratio(cpus[zooms*95/100], top.cpu), "p95-zoom/top-cpu")
		b.ReportMetric(ratio(fines[zooms*95/100], top.wall), "p95-refined/top")
		b.ReportMetric(server.stop(), "peak-MB")
	}
}

type viewer struct {
	b   *testing.B
	cmd *exec.Cmd
	url string
}

func startViewer(b *testing.B, backtrail, recording string) *viewer {
	v := &viewer{b: b, cmd: exec.CommandContext(b.Context(), backtrail, "view", recording)}
	stdout, err := v.cmd.StdoutPipe()
	v.check(err)
	v.check(v.cmd.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	v.check(err)
	v.url = strings.TrimSpace(line)
	return v
}

func (v *viewer) check(err error) {
	if v.b.Helper(); err != nil {
		v.b.Fatal(err)
	}
}

func (v *viewer) ask(question string, result any) {
	response, err := http.Get(v.url + "api/" + question)
	v.check(err)
	defer response.Body.Close()
	for decoder := json.NewDecoder(response.Body); ; {
		line := struct {
			Progress *float64
			Error    string
			Result   any
		}{Result: result}
		if v.check(decoder.Decode(&line)); line.Error != "" {
			v.b.Fatalf("%s: %s", question, line.Error)
		} else if line.Progress == nil {
			return
		}
	}
}

// draw asks for a picture that fills a screen of 1920 by 1080 pixels.
func (v *viewer) draw(axis string, from, to float64, more string) (isRough bool) {
	var pictures []struct {
		Calls []float64
		Rough bool
	}
	v.ask(fmt.Sprintf("draw?axis=%s&from=%f&to=%f&width=1920&track=0,0,70%s", axis, from, to, more), &pictures)
	if len(pictures[0].Calls) == 0 {
		v.b.Errorf("no call from %f to %f in %s", from, to, axis)
	}
	return pictures[0].Rough
}

// cpu returns the time that the server has run.
func (v *viewer) cpu() (total time.Duration) {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", v.cmd.Process.Pid))
	v.check(err)
	for _, path := range threads {
		var ran time.Duration
		text, _ := os.ReadFile(path) // the thread may have ended
		_, _ = fmt.Sscan(string(text), &ran)
		total += ran
	}
	return total
}

// stop ends the server, and returns its peak memory in MB.
func (v *viewer) stop() float64 {
	v.check(v.cmd.Process.Signal(os.Interrupt))
	v.check(v.cmd.Wait())
	return float64(v.cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
}
