package debuginfod

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// These are elfutils' defaults, but for the size, which it does not limit.
const (
	defaultTimeout = 90 // seconds to connect, and for each progressStep
	defaultRetries = 2
	progressStep   = 100_000 // bytes
	defaultMaxSize = 8 << 30

	unlimited = 1 << 62
)

var errNotThere = errors.New("the server lacks it")

// A serverError would come again for any file, and a cacheError from any server.
type (
	serverError struct{ error }
	cacheError  struct{ error }
)

// A passingError may not come again at another try.
type passingError struct{ error }

func (e passingError) Unwrap() error { return e.error }

// request is a file to be fetched to path.
type request struct {
	kind           Kind
	id, name, path string
	check          func(path string) error
}

func (r *request) what() string {
	if r.kind == DebugInfo {
		return "the debug file of " + r.name
	}
	return r.name
}

// setting returns a number from the environment. It reads as C's atol does, so "5s" is 5 and "none" is 0.
func setting(name string, otherwise int64) (n int64) {
	text, ok := os.LookupEnv(name)
	if !ok {
		return otherwise
	}
	n, _ = strconv.ParseInt(leadingNumber.FindString(strings.TrimSpace(text)), 10, 64)
	return n
}

var leadingNumber = regexp.MustCompile(`^[+-]?[0-9]+`)

// limit is a setting that means no limit unless it is above 0.
func limit(name string, otherwise int64) int64 {
	if n := setting(name, otherwise); n > 0 {
		return min(n, unlimited)
	}
	return unlimited
}

func seconds(n int64) time.Duration { return time.Duration(min(n, 1<<31)) * time.Second }

func (r *request) fetch(server string) error {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	patience := seconds(limit("DEBUGINFOD_TIMEOUT", defaultTimeout))
	stalled := time.AfterFunc(patience, func() {
		cancel(passingError{serverError{fmt.Errorf("it sent too little in %v; DEBUGINFOD_TIMEOUT allows more seconds", patience)}})
	})
	defer stalled.Stop()
	overdue := time.AfterFunc(seconds(limit("DEBUGINFOD_MAXTIME", 0)), func() { cancel(errors.New("takes longer than DEBUGINFOD_MAXTIME")) })
	defer overdue.Stop()
	told := make(chan struct{})
	slow := time.AfterFunc(2*time.Second, func() {
		logf("fetching %s from %s", r.what(), shown(server))
		close(told)
	})
	defer func() {
		if !slow.Stop() {
			<-told
		}
	}()

	err := r.download(ctx, server, func() { stalled.Reset(patience) })
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (r *request) download(ctx context.Context, server string, progressed func()) error {
	maxSize := limit("DEBUGINFOD_MAXSIZE", defaultMaxSize)
	response, err := get(ctx, strings.TrimSuffix(server, "/buildid")+"/buildid/"+r.id+"/"+string(r.kind), maxSize)
	if err != nil {
		if wrapped, ok := errors.AsType[*url.Error](err); ok {
			return passingError{serverError{wrapped.Err}} // the address may hold a password
		}
		return serverError{err}
	}
	defer response.Body.Close()
	tooLarge := fmt.Errorf("is larger than DEBUGINFOD_MAXSIZE, %d bytes", maxSize)
	status := response.StatusCode
	refusal := serverError{fmt.Errorf("it answers %d %s", status, http.StatusText(status))}
	switch {
	case status == http.StatusNotFound:
		return errNotThere
	case status == http.StatusNotAcceptable || status == http.StatusOK && response.ContentLength > maxSize:
		return tooLarge
	case status >= http.StatusInternalServerError || status == http.StatusRequestTimeout || status == http.StatusTooManyRequests:
		return passingError{refusal}
	case status != http.StatusOK:
		return refusal
	}
	return r.store(func(to io.Writer) error {
		for size := int64(0); size <= maxSize; progressed() {
			n, err := io.CopyN(to, response.Body, min(progressStep, maxSize+1-size))
			if size += n; errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return passingError{err}
			}
		}
		return tooLarge
	})
}

// store puts a file in the cache only once it is whole and checked.
func (r *request) store(write func(io.Writer) error) error {
	dir := filepath.Dir(r.path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return cacheError{err}
	}
	file, err := os.CreateTemp(dir, string(r.kind)+".*")
	if err != nil {
		return cacheError{err}
	}
	defer os.Remove(file.Name())
	err = errors.Join(write(file), file.Close())
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return cacheError{err}
	} else if err != nil {
		return err
	}
	if err := r.check(file.Name()); err != nil {
		return errors.New("what it sent " + strings.TrimPrefix(err.Error(), file.Name()+": "))
	}
	_ = os.Remove(r.path) // Windows won't replace the read-only note of a miss
	if err := os.Rename(file.Name(), r.path); err != nil {
		return cacheError{err}
	}
	return nil
}

var web = &http.Client{Transport: &http.Transport{
	Proxy:             http.ProxyFromEnvironment,
	ForceAttemptHTTP2: true,
	IdleConnTimeout:   10 * time.Second,
}}

func get(ctx context.Context, address string, maxSize int64) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	// Only the user can name a folder: the web client follows no redirect to one.
	if request.URL.Scheme == "file" {
		return http.NewFileTransport(http.Dir("/")).RoundTrip(request)
	}
	request.Header.Set("User-Agent", "backtrail")
	if maxSize != unlimited {
		// Header.Set would change the case, which elfutils' client keeps.
		request.Header["X-DEBUGINFOD-MAXSIZE"] = []string{strconv.FormatInt(maxSize, 10)}
	}
	if path := os.Getenv("DEBUGINFOD_HEADERS_FILE"); path != "" {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("DEBUGINFOD_HEADERS_FILE: %w", err)
		}
		for line := range strings.Lines(string(data)) {
			if name, value, ok := strings.Cut(line, ":"); ok {
				request.Header.Set(strings.TrimSpace(name), strings.TrimSpace(value))
			}
		}
	}
	return web.Do(request)
}

// shown returns a server's address without its user and password.
func shown(server string) string {
	if scheme, rest, ok := strings.Cut(server, "://"); ok {
		return scheme + "://" + rest[strings.LastIndexByte(rest, '@')+1:]
	}
	return server
}
