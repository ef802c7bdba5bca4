package debuginfod

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	_ "github.com/backtrail/backtrail/internal/testenv" // clears the user's settings
)

const contents = "the file"

func send(w http.ResponseWriter, _ *http.Request)  { fmt.Fprint(w, contents) }
func drop(http.ResponseWriter, *http.Request)      { panic(http.ErrAbortHandler) }
func stall(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func breakOff(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Length", "100")
	fmt.Fprint(w, "the")
}

func endless(w http.ResponseWriter, _ *http.Request) {
	for err := error(nil); err == nil; {
		_, err = w.Write(make([]byte, 4096))
	}
}

func answer(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }
}

// serve starts a server on loopback that gives these answers in turn, and then the last again.
func serve(t *testing.T, answers ...http.HandlerFunc) (url string, asked *atomic.Int32) {
	asked = new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close") // or the transport would do its own retrying
		answers[min(int(asked.Add(1)), len(answers))-1](w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL, asked
}

// find asks the servers as a new process with an empty cache would.
func find(t *testing.T, urls ...string) (found bool, warnings string) {
	t.Setenv("DEBUGINFOD_URLS", strings.Join(urls, " "))
	t.Setenv("DEBUGINFOD_CACHE_PATH", t.TempDir())
	fetching.hopeless = nil
	SetLog(func(line string) {
		if strings.HasPrefix(line, "warning") {
			warnings += line + "\n"
		}
	})
	found = Find(Executable, []byte("some ID"), "prog", func(path string) error {
		if data, _ := os.ReadFile(path); string(data) != contents {
			return errors.New("is another file")
		}
		return nil
	}) != ""
	return found, warnings
}

func TestRetries(t *testing.T) {
	type answers = []http.HandlerFunc
	for name, c := range map[string]struct {
		answers answers
		setting string
		asked   int32
		warning string // "" if the file comes
	}{
		"busy":             {answers: answers{answer(503), answer(429), send}, asked: 3},
		"broken":           {answers: answers{drop, breakOff, send}, asked: 3},
		"stalled once":     {answers: answers{stall, send}, setting: "TIMEOUT=1", asked: 2},
		"stalled":          {answers: answers{stall}, setting: "TIMEOUT=1 RETRY_LIMIT=0", asked: 1, warning: "DEBUGINFOD_TIMEOUT"},
		"always busy":      {answers: answers{answer(503)}, asked: 3, warning: "not asked again: it answers 503"},
		"always dropped":   {answers: answers{drop}, asked: 3, warning: "not asked again: EOF"},
		"always cut":       {answers: answers{breakOff}, asked: 3, warning: "prog: unexpected EOF"},
		"more tries":       {answers: answers{answer(500)}, setting: "RETRY_LIMIT=4", asked: 5, warning: "500"},
		"forbidden":        {answers: answers{answer(403)}, asked: 1, warning: "403"},
		"another file":     {answers: answers{answer(200)}, asked: 1, warning: "is another file"},
		"refused as large": {answers: answers{answer(406)}, asked: 1, warning: "DEBUGINFOD_MAXSIZE"},
		"endless":          {answers: answers{endless}, setting: "MAXSIZE=300000", asked: 1, warning: "DEBUGINFOD_MAXSIZE"},
	} {
		t.Run(name, func(t *testing.T) {
			for setting := range strings.FieldsSeq(c.setting) {
				name, value, _ := strings.Cut(setting, "=")
				t.Setenv("DEBUGINFOD_"+name, value)
			}
			url, asked := serve(t, c.answers...)
			found, warnings := find(t, strings.Replace(url, "//", "//user:secret@", 1))
			if found != (c.warning == "") || asked.Load() != c.asked || strings.Count(warnings, "\n") != min(len(c.warning), 1) ||
				!strings.Contains(warnings, c.warning) || strings.Contains(warnings, "secret") {
				t.Errorf("found: %v, after %d requests, with the warnings %q", found, asked.Load(), warnings)
			}
		})
	}
}

func TestOtherServersComeBeforeARetry(t *testing.T) {
	lacking, askedLacking := serve(t, answer(404))
	busy, askedBusy := serve(t, answer(503))
	slow, askedSlow := serve(t, drop, send)
	found, warnings := find(t, lacking, busy, slow)
	if got := fmt.Sprint(askedLacking.Load(), askedBusy.Load(), askedSlow.Load()); !found || warnings != "" || got != "1 2 2" {
		t.Errorf("found: %v, after %s requests, with the warnings %q", found, got, warnings)
	}
}

func TestServersAreToldTheSizeLimit(t *testing.T) {
	told := make(chan string, 1)
	url, _ := serve(t, func(w http.ResponseWriter, r *http.Request) {
		told <- r.Header.Get("X-Debuginfod-Maxsize")
		send(w, r)
	})
	for _, c := range [][2]string{{"unset", "8589934592"}, {"1000", "1000"}, {"0", ""}} {
		if c[0] != "unset" {
			t.Setenv("DEBUGINFOD_MAXSIZE", c[0])
		}
		if found, _ := find(t, url); !found {
			t.Fatalf("with the limit %s, the file is not found", c[0])
		} else if got := <-told; got != c[1] {
			t.Errorf("with the limit %s, the server is told %q", c[0], got)
		}
	}
}

func TestSettingsAreReadAsInC(t *testing.T) {
	if got := limit("DEBUGINFOD_TIMEOUT", defaultTimeout); got != 90 {
		t.Errorf("the timeout is %d s", got)
	}
	for text, want := range map[string]int64{
		"5": 5, "+5s": 5, "010": 10, "1.9": 1, "0": unlimited, "-1": unlimited, "": unlimited, "none": unlimited, "99999999999999999999": unlimited,
	} {
		t.Setenv("DEBUGINFOD_TIMEOUT", text)
		if got := limit("DEBUGINFOD_TIMEOUT", defaultTimeout); got != want {
			t.Errorf("%q gives %d, not %d", text, got, want)
		}
	}
}
