// Package viewer shows a recording in a browser: from a server on this machine, or as one HTML file.
package viewer

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"embed"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/backtrail/backtrail/trace"
)

//go:embed page
var page embed.FS

// policy lets the page load nothing but its own files, and run no script that a name could hold.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// Windows may have other types on record, and browsers refuse modules of those.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8", ".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml",
}

// Server serves the page for one recording.
type Server struct {
	listener net.Listener
	token    string
	subject  *subject
	// using is held by each request, so that the recording is not closed under it.
	using sync.RWMutex
}

// Listen returns a server on a port of the loopback interface, or on any free one if that is 0.
func Listen(t *trace.Trace, title string, port uint16) (*Server, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(int(port))))
	if err != nil {
		return nil, err
	}
	return &Server{listener: listener, token: strings.ToLower(rand.Text()), subject: newSubject(t, title)}, nil
}

// URL returns the page's address. Whoever knows it can read the recording.
func (s *Server) URL() string { return fmt.Sprintf("http://%s/%s/", s.listener.Addr(), s.token) }

// Serve reads the recording and serves the page, until ctx ends or either fails. Once the
// recording is read, it gives ready the text that says what it lacks.
func (s *Server) Serve(ctx context.Context, ready func(notes string)) error {
	serving, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	server := &http.Server{Handler: s, ReadHeaderTimeout: 10 * time.Second, BaseContext: func(net.Listener) context.Context { return serving }}
	var running sync.WaitGroup
	running.Go(func() { fail(server.Serve(s.listener)) })
	if err := s.subject.load(serving); err != nil {
		fail(err)
	} else {
		ready(s.subject.overview.Notes)
	}
	<-serving.Done()
	err := server.Close()
	running.Wait()
	s.using.Lock() // for good
	if ctx.Err() != nil {
		return nil
	}
	return errors.Join(context.Cause(serving), err)
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
	token, name, hasSlash := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	switch question, isQuestion := strings.CutPrefix(name, "api/"); {
	case !isLoopbackName(r.Host):
		http.Error(w, "backtrail answers only as 127.0.0.1 or localhost.", http.StatusForbidden)
	case subtle.ConstantTimeCompare([]byte(token), []byte(s.token)) != 1:
		http.Error(w, "Open the whole address that 'backtrail view' printed. It is a new one each time.", http.StatusForbidden)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "Nothing here can be changed.", http.StatusMethodNotAllowed)
	case !hasSlash:
		http.Redirect(w, r, "/"+s.token+"/", http.StatusFound)
	case !isQuestion:
		serveFile(w, r, name)
	case s.using.TryRLock():
		defer s.using.RUnlock()
		s.subject.answer(w, r, question)
	}
}

// isLoopbackName tells us from a site whose name has been pointed at this machine.
// Any port will do, since a tunnel has one of its own.
func isLoopbackName(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	return host == "127.0.0.1" || host == "::1" || host == "[::1]" || strings.EqualFold(host, "localhost")
}

func serveFile(w http.ResponseWriter, r *http.Request, name string) {
	if name == "" {
		name = "index.html"
	}
	content, err := page.ReadFile("page/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", contentTypes[path.Ext(name)])
	_, _ = w.Write(content) // the browser may have left
}
