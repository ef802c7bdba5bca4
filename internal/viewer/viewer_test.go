//go:build linux && amd64

package viewer_test

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/cli"
	"github.com/backtrail/backtrail/internal/testenv"
)

// asProgram makes the test binary stand in for backtrail, which saves building that.
const asProgram = "BACKTRAIL_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		os.Exit(cli.Main(os.Args[1:]))
	}
	os.Exit(m.Run())
}

func check(t *testing.T, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

func backtrail(t *testing.T, args ...string) *exec.Cmd {
	self, err := os.Executable()
	check(t, err)
	cmd := exec.CommandContext(t.Context(), self, args...)
	cmd.Env = append(os.Environ(), asProgram+"=1")
	return cmd
}

// oddName would run a script if it ever became markup, or end the one that holds it.
const oddName = `</script><img src=x onerror="document.title='run'"><!--&amp;` + "\x1b[31m\xff"

func TestViewer(t *testing.T) {
	program := testenv.Compile(t, "gcc", "work", "-g", "-O1", "-static", "-pthread", "testdata/work.c")
	testenv.Output(t, "objcopy", "--redefine-sym", "odd_name="+oddName, program)
	dir := filepath.Dir(program)
	for name, args := range map[string][]string{
		"mix.data":   {"--probe", "step(int, str) long", "--", program, "mix"},
		"crash.data": {"--last", "64k", "--", program, "crash"},
	} {
		path := filepath.Join(dir, name)
		out, _ := backtrail(t, append([]string{"record", "--engine", "soft", "-o", path}, args...)...).CombinedOutput()
		if _, err := os.Stat(path); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
	}
	t.Run("server", func(t *testing.T) { testServer(t, filepath.Join(dir, "crash.data")) })
	t.Run("browser", func(t *testing.T) {
		node, chromium := testenv.Tool(t, "node"), testenv.Tool(t, "chromium")
		if _, err := os.Stat("../../node_modules/playwright-core"); err != nil {
			testenv.Missing(t, "playwright-core (run 'npm ci')")
		}
		// Where sampling is not allowed, the one test that needs it is skipped.
		if err := backtrail(t, "profile", "-o", filepath.Join(dir, "profile.data"), "--", program, "spin").Run(); err != nil {
			t.Logf("no sampled profile: %v", err)
			_ = os.Remove(filepath.Join(dir, "profile.data"))
		}
		self := backtrail(t)
		cmd := exec.CommandContext(t.Context(), node, "--test-reporter=spec", "browser/viewer.test.js")
		cmd.Env = append(self.Environ(), "BACKTRAIL="+self.Path, "CHROMIUM="+chromium, "RECORDINGS="+dir)
		out, err := cmd.CombinedOutput()
		t.Logf("%s", out)
		check(t, err)
	})
}

func testServer(t *testing.T, recording string) {
	server := backtrail(t, "view", recording)
	stdout, err := server.StdoutPipe()
	check(t, err)
	check(t, server.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	check(t, err)
	url := strings.TrimSpace(line)
	parts := strings.Split(url, "/")
	host, token := parts[2], parts[3]
	port, onLoopback := strings.CutPrefix(host, "127.0.0.1:")
	if !onLoopback || len(token) < 26 {
		t.Fatalf("the address is %s", url)
	}
	root := "http://" + host + "/"
	for _, c := range []struct {
		method, url, host string
		status            int
		holds             string
	}{
		{"GET", url, host, 200, "main.js"},
		{"GET", strings.TrimSuffix(url, "/"), host, 200, "main.js"},
		{"GET", url + "api/overview", "localhost:8080", 200, `"title":"crash.data"`},
		{"GET", url + "api/overview", "example.test:" + port, 403, "only as 127.0.0.1"},
		{"GET", url, "localhost.example.test", 403, "only as 127.0.0.1"},
		{"GET", root, host, 403, "whole address"},
		{"GET", root + "api/overview", host, 403, "whole address"},
		{"GET", root + token[1:] + "/main.js", host, 403, "whole address"},
		{"POST", url + "api/overview", host, 405, ""},
		{"GET", url + "%2e%2e/server.go", host, 404, ""},
		{"GET", url + "api/other", host, 400, "has no"},
		{"GET", url + "api/draw?axis=time&from=0&to=1e9&width=100&track=1,0,10", host, 400, "thread must"},
		{"GET", url + "api/draw?axis=time&from=NaN&to=1&width=100&track=0,0,10", host, 400, "from and to"},
		{"GET", url + "api/draw?axis=time&from=0&to=1&width=99999999&track=0,0,10", host, 400, "width must"},
		{"GET", url + "api/draw?axis=time&from=-1e19&to=1e19&width=1&track=0,999999,0", host, 200, `"calls":[]`},
		{"GET", url + "api/call?thread=0&at=99999999999&depth=99", host, 200, "{}"},
		{"GET", url + "api/code?thread=0&at=5&depth=0", host, 400, "start must"},
		{"GET", url + "api/search?axis=time&function=-1", host, 400, "function must"},
		{"GET", url + "api/profile?axis=time&from=1e18&to=2e18", host, 200, `"total":0`},
	} {
		request, err := http.NewRequestWithContext(t.Context(), c.method, c.url, nil)
		check(t, err)
		request.Host = c.host
		response, err := http.DefaultClient.Do(request)
		check(t, err)
		body, err := io.ReadAll(response.Body)
		check(t, err)
		check(t, response.Body.Close())
		// An answer that had to wait for the index has begun already, with progress.
		hasWaited := strings.HasPrefix(string(body), `{"progress"`)
		if response.StatusCode != c.status && !hasWaited || !strings.Contains(string(body), c.holds) ||
			!strings.HasPrefix(response.Header.Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%s %s as %s: %s, %.200s", c.method, c.url, c.host, response.Status, body)
		}
	}
	if out, err := backtrail(t, "view", recording, "--port", port).CombinedOutput(); err == nil || !strings.Contains(string(out), "address already in use") {
		t.Errorf("on a port that is taken: %v, %s", err, out)
	}
	check(t, server.Process.Signal(os.Interrupt))
	check(t, server.Wait())
}
