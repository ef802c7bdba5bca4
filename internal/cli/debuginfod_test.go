package cli

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/backtrail/backtrail/internal/debuginfod"
	"github.com/backtrail/backtrail/internal/testenv"
)

// symbolServer is a debuginfod server on loopback that notes what it is asked for.
type symbolServer struct {
	*httptest.Server
	mu    sync.Mutex
	asked []string
}

// serveSymbols names a new server and an empty cache in the environment. The
// server stays open, since a later one on its port could count as dead.
func serveSymbols(t *testing.T, handle http.HandlerFunc) *symbolServer {
	s := &symbolServer{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.asked = append(s.asked, r.URL.Path)
		s.mu.Unlock()
		handle(w, r)
	}))
	t.Setenv("DEBUGINFOD_URLS", s.URL+"/")
	t.Setenv("DEBUGINFOD_CACHE_PATH", t.TempDir())
	return s
}

func (s *symbolServer) wantAsked(t *testing.T, want ...string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.asked, want) {
		t.Errorf("the server was asked for %q, want %q", s.asked, want)
	}
	s.asked = nil
}

func filesServer(files map[string]string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if data, ok := files[r.URL.Path]; ok {
			fmt.Fprint(w, data)
		} else {
			http.NotFound(w, r)
		}
	}
}

func TestDebuginfod(t *testing.T) {
	l := newTinyLibrary(t)
	stripped, debug := l.path+".stripped", l.path+".debug"
	testenv.Output(t, "objcopy", "--only-keep-debug", l.path, debug)
	testenv.Output(t, "objcopy", "--strip-all", l.path, stripped)
	exePath, debugPath := fmt.Sprintf("/buildid/%x/executable", l.id), fmt.Sprintf("/buildid/%x/debuginfo", l.id)
	files := map[string]string{exePath: contentsOf(t, stripped), debugPath: contentsOf(t, debug)}
	// The second module never ran, and the third is on no server.
	bundle := func(packets string) string {
		return folderOf(t, "t", packets, "trace.json", fmt.Sprintf(`{"type": "intel-pt", "processes": [{"pid": 1, "threads": [{"tid": 1, "iptTrace": "t"}], "modules": [
			{"systemPath": "/absent/libtiny.so", "loadAddress": "0x100000", "uuid": %q},
			{"systemPath": "/absent/idle.so", "loadAddress": "0x200000", "uuid": "1111111111111111"},
			{"systemPath": "/absent/lost.so", "loadAddress": "0x300000", "uuid": "2222222222222222"}]}]}`, l.uuid()))
	}
	whole := bundle(packetsOf("tip_pge:%x tip_pgd", 0x100000+l.two))
	partial := bundle(packetsOf("tip_pge:%x tip_pgd tip_pge:300000 tip_pgd", 0x100000+l.two))
	named := map[string]int{"1/1 two": 3}
	wantWarning := func(t *testing.T, want string, args ...string) {
		t.Helper()
		if _, stderr := outputOf(t, args...); strings.Count(stderr, "warning") != 1 || !strings.Contains(stderr, want) || strings.Contains(stderr, "secret") {
			t.Errorf("want one warning with %q:\n%s", want, stderr)
		}
	}

	t.Run("only what is needed, once", func(t *testing.T) {
		s := serveSymbols(t, filesServer(files))
		outputOf(t, "decode", whole, "--show", "packets")
		outputOf(t, "funcs", l.path)
		wantThreads(t, named, whole, "--binaries", filepath.Dir(l.path))
		s.wantAsked(t)
		outputOf(t, "decode", whole)
		s.wantAsked(t, exePath)
		wantThreads(t, named, whole)
		s.wantAsked(t, debugPath)
		outputOf(t, "decode", partial)
		outputOf(t, "report", partial)
		s.wantAsked(t, "/buildid/2222222222222222/executable")
		if err := os.WriteFile(filepath.Join(os.Getenv("DEBUGINFOD_CACHE_PATH"), "cache_miss_s"), []byte("0\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		outputOf(t, "decode", partial)
		s.wantAsked(t, "/buildid/2222222222222222/executable")

		t.Setenv("DEBUGINFOD_URLS", "")
		wantThreads(t, map[string]int{"1/1 gap": 1}, whole)
		s.wantAsked(t)
	})
	t.Run("not while a program is watched", func(t *testing.T) {
		s := serveSymbols(t, filesServer(files))
		resume := debuginfod.Pause()
		disasmText(t, stripped)
		s.wantAsked(t)
		resume()
		disasmText(t, stripped, "--at", "two")
		s.wantAsked(t, debugPath)
	})
	t.Run("another file", func(t *testing.T) {
		for data, want := range map[string]string{
			"<html>": "has no build ID", strings.Replace(files[exePath], string(l.id), strings.Repeat("x", len(l.id)), 1): "has build ID 7878",
			files[exePath][:len(files[exePath])/2+1]: "cut short",
		} {
			serveSymbols(t, filesServer(map[string]string{exePath: data}))
			wantWarning(t, want, "decode", whole)
			if kept, _ := filepath.Glob(os.Getenv("DEBUGINFOD_CACHE_PATH") + "/*/*"); kept != nil {
				t.Errorf("the cache keeps %q", kept)
			}
		}
	})
	t.Run("a dead server", func(t *testing.T) {
		dead := serveSymbols(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) })
		t.Setenv("DEBUGINFOD_URLS", strings.Replace(dead.URL, "//", "//user:secret@", 1))
		wantWarning(t, "403", "report", partial)
		first := os.Getenv("DEBUGINFOD_URLS")
		t.Setenv("DEBUGINFOD_URLS", first+" "+serveSymbols(t, filesServer(files)).URL)
		wantThreads(t, named, whole)
		dead.wantAsked(t, exePath)
	})
}

// A recording carries its code, so only names are fetched, and only by the report.
func TestDebuginfodNamesOurRecording(t *testing.T) {
	source := folderOf(t, "main.s", ".text\n.globl _start\n.type _start,@function\n_start: call hidden\nmov $60,%eax\nxor %edi,%edi\nsyscall\n.size _start,.-_start\n"+
		".type hidden,@function\nhidden: ret\n.size hidden,.-hidden\n")
	program := testenv.Compile(t, "gcc", "main", filepath.Join(source, "main.s"), "-static", "-nostdlib", "-Wl,-z,noexecstack,--build-id=0x0102030405060708")
	const debugPath = "/buildid/0102030405060708/debuginfo"
	s := serveSymbols(t, filesServer(map[string]string{debugPath: contentsOf(t, program)}))
	testenv.Output(t, "strip", program)
	recording := filepath.Join(source, "main.data")
	outputOf(t, "record", "--engine", "soft", "-o", recording, "--", program)
	outputOf(t, "decode", recording)
	s.wantAsked(t)
	if counts := callCounts(t, recording); counts["hidden"] != 1 {
		t.Errorf("calls: %v", counts)
	}
	s.wantAsked(t, debugPath)
}
