// Package debuginfod fetches binaries and debug files by build ID from the servers
// in $DEBUGINFOD_URLS. It shares elfutils' cache and settings, and does nothing
// at all if that variable is empty.
package debuginfod

import (
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Kind is a sort of file that servers have.
type Kind string

// The kinds.
const (
	Executable Kind = "executable"
	DebugInfo  Kind = "debuginfo"
)

// fetching lets one file be fetched at a time, so that a dead server is waited
// for only once.
var fetching struct {
	sync.Mutex
	hopeless map[string]bool // servers, caches and files that failed
}

var (
	paused atomic.Int32
	log    atomic.Pointer[func(string)]
)

// SetLog has tell called with a line for each failure and each long download.
func SetLog(tell func(line string)) { log.Store(&tell) }

func logf(format string, args ...any) {
	if tell := log.Load(); tell != nil {
		(*tell)(fmt.Sprintf(format, args...))
	}
}

// Pause limits look-ups to the cache until resume is called, so that a program
// that is being watched never waits for the network.
func Pause() (resume func()) {
	paused.Add(1)
	return sync.OnceFunc(func() { paused.Add(-1) })
}

// Enabled reports whether any server is named.
func Enabled() bool { return strings.TrimSpace(os.Getenv("DEBUGINFOD_URLS")) != "" }

// Find returns the path of a file in the cache, fetched if need be, or else "".
// check must say why a file is not the one asked for, or return nil. name is for messages.
func Find(kind Kind, buildID []byte, name string, check func(path string) error) string {
	path := cachePath(kind, buildID)
	isCached := func() bool {
		info, err := os.Stat(path)
		return err == nil && info.Size() > 0 && check(path) == nil
	}
	if path == "" || isCached() {
		return path
	} else if paused.Load() > 0 {
		return ""
	}
	fetching.Lock()
	defer fetching.Unlock()
	cache := filepath.Dir(filepath.Dir(path))
	if isCached() {
		return path
	} else if fetching.hopeless[cache] || fetching.hopeless[path] || missedLately(cache, path) {
		return ""
	}
	r := request{kind: kind, id: hex.EncodeToString(buildID), name: name, path: path, check: check}
	if r.askServers(cache) {
		return path
	}
	return ""
}

// askServers reports whether it has got the file. It tries all servers before it
// tries again those whose failure may pass.
func (r *request) askServers(cache string) bool {
	all := servers()
	asking, lacking := slices.DeleteFunc(slices.Clone(all), func(server string) bool { return fetching.hopeless[server] }), 0
	for retries := setting("DEBUGINFOD_RETRY_LIMIT", defaultRetries); len(asking) > 0; retries-- {
		var again []string
		for _, server := range asking {
			switch err := r.fetch(server); {
			case err == nil:
				return true
			case errors.Is(err, errNotThere):
				lacking++
			case is[cacheError](err):
				giveUp(cache, "debuginfod's cache can't be written, so nothing is fetched: %v", err)
				return false
			case is[passingError](err) && retries > 0:
				again = append(again, server)
			case is[serverError](err):
				giveUp(server, "debuginfod server %s is not asked again: %v", shown(server), err)
			default:
				giveUp(r.path, "debuginfod server %s: %s: %v", shown(server), r.what(), err)
			}
		}
		asking = again
	}
	if lacking == len(all) {
		noteMiss(r.path)
	}
	return false
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func giveUp(on, format string, args ...any) {
	if fetching.hopeless == nil {
		fetching.hopeless = map[string]bool{}
	}
	fetching.hopeless[on] = true
	logf("warning: "+format, args...)
}

// servers leaves out those whose signatures the user wants checked, as we can't.
func servers() (list []string) {
	enforcing := false
	for word := range strings.FieldsSeq(os.Getenv("DEBUGINFOD_URLS")) {
		if policy, ok := strings.CutPrefix(word, "ima:"); ok {
			enforcing = policy == "enforcing"
			continue
		}
		if !strings.Contains(word, "://") {
			word = "http://" + word
		}
		word = strings.TrimRight(word, "/")
		if list = append(list, word); enforcing && !fetching.hopeless[word] {
			giveUp(word, "debuginfod server %s is not asked: its IMA signatures can't be checked", shown(word))
		}
	}
	return list
}

// cachePath returns "" if no such file is to be looked for.
func cachePath(kind Kind, buildID []byte) string {
	const minID, maxID = 4, 64
	if !Enabled() || len(buildID) < minID || len(buildID) > maxID {
		return ""
	}
	return filepath.Join(cacheDir(), hex.EncodeToString(buildID), string(kind))
}

func cacheDir() string {
	if dir := os.Getenv("DEBUGINFOD_CACHE_PATH"); dir != "" {
		return dir
	}
	home, err := os.UserHomeDir()
	if err != nil {
		home = string(filepath.Separator)
	}
	old := filepath.Join(home, ".debuginfod_client_cache")
	if _, err := os.Stat(old); err == nil {
		return old
	}
	if dir := os.Getenv("XDG_CACHE_HOME"); dir != "" {
		return filepath.Join(dir, "debuginfod_client")
	}
	return filepath.Join(home, ".cache", "debuginfod_client")
}

// missedLately reports whether an empty file says that the servers lacked this one.
func missedLately(cache, path string) bool {
	seconds := 600.0
	if data, err := os.ReadFile(filepath.Join(cache, "cache_miss_s")); err == nil {
		if n, err := strconv.ParseUint(strings.TrimSpace(string(data)), 10, 32); err == nil {
			seconds = float64(n)
		}
	}
	info, err := os.Stat(path)
	return err == nil && info.Size() == 0 && time.Since(info.ModTime()).Abs().Seconds() < seconds
}

// noteMiss does its best: without the note, the servers are just asked again.
func noteMiss(path string) {
	_ = os.MkdirAll(filepath.Dir(path), 0o700)
	_ = os.Remove(path)
	if file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o400); err == nil {
		file.Close()
	}
}
