package foreign

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/backtrail/backtrail/pt"
)

// Sideband is what simple-pt's sptcmd saved: PREFIX.N for each CPU, and PREFIX.sideband.
type Sideband struct {
	Dir      string
	Buffers  []Buffer
	CPU      pt.CPU
	Clock    pt.Clock
	Maps     []Map // oldest first
	Warnings []string
}

// Map is code that a process mapped.
type Map struct {
	Time               float64 // 0 if it was there before tracing began
	PID                int32
	CR3                uint64 // 0 for code that all processes have
	Addr, Offset, Size uint64 // a size of 0 means all of the file, and then an address of 0 its own
	Path               string
}

const sidebandSuffix = ".sideband"

// SidebandsIn lists the sideband files in a folder.
func SidebandsIn(dir string) (list []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), sidebandSuffix) {
			list = append(list, filepath.Join(dir, entry.Name()))
		}
	}
	return list
}

// IsSimplePT reports whether path is a sideband, or a CPU's packets beside one.
func IsSimplePT(path string) bool {
	prefix, _, ok := splitCPU(path)
	if !ok {
		return strings.HasSuffix(path, sidebandSuffix)
	}
	_, err := os.Stat(prefix + sidebandSuffix)
	return err == nil
}

func splitCPU(path string) (prefix string, cpu int32, ok bool) {
	suffix := filepath.Ext(path)
	cpu, ok = cpuNumber(strings.TrimPrefix(suffix, "."))
	return strings.TrimSuffix(path, suffix), cpu, ok
}

// ReadSimplePT reads a sideband, for all CPUs if path is that file and for one if it is PREFIX.N.
func ReadSimplePT(path string) (*Sideband, error) {
	prefix, cpu, one := splitCPU(path)
	text, err := readText(prefix + sidebandSuffix)
	if err != nil {
		return nil, err
	}
	cpuid, _ := readText(prefix + ".cpuid") // the sideband normally repeats it
	s, err := ParseSideband(text, cpuid)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Base(prefix+sidebandSuffix), err)
	}
	if s.Dir = filepath.Dir(path); one {
		s.Buffers = []Buffer{cpuBuffer(path, cpu)}
		return s, nil
	}
	entries, _ := os.ReadDir(s.Dir)
	for _, entry := range entries {
		if stem, cpu, ok := splitCPU(entry.Name()); ok && stem+sidebandSuffix == filepath.Base(path) {
			s.Buffers = append(s.Buffers, cpuBuffer(filepath.Join(s.Dir, entry.Name()), cpu))
		}
	}
	if len(s.Buffers) == 0 {
		return nil, fmt.Errorf("simple-pt's sideband holds no packets; put %s.0 and the other CPUs' files beside it", filepath.Base(prefix))
	}
	slices.SortStableFunc(s.Buffers, func(a, b Buffer) int { return cmp.Compare(a.CPU, b.CPU) })
	return s, nil
}

// cpuidKeys gives the sideband's names for the lines of ptfeature's output.
var cpuidKeys = map[string]string{
	"family": "family", "model": "model", "stepping": "stepping", "tsc ratio": "tsc_ratio", "max non turbo ratio": "nom_freq",
}

// ParseSideband reads the text of a sideband, and of the cpuid file if there is one.
func ParseSideband(text, cpuid string) (*Sideband, error) {
	s, meta := &Sideband{}, map[string][]string{}
	for line := range strings.Lines(cpuid) {
		key, value, _ := strings.Cut(strings.ToLower(line), ":")
		meta[cpuidKeys[strings.TrimSpace(key)]] = strings.Fields(value)
	}
	number, good, bad, firstBad := 0, 0, 0, 0
	for line := range strings.Lines(text) {
		number++
		if words := strings.Fields(line); len(words) == 0 || words[0][0] == '#' {
			continue
		} else if words[0] == "meta" && len(words) > 2 {
			meta[words[1]], good = words[2:], good+1
		} else if m, ok := parseMap(line); ok {
			s.Maps, good = append(s.Maps, m), good+1
		} else {
			bad, firstBad = bad+1, cmp.Or(firstBad, number)
		}
	}
	if bad > 0 {
		problem := fmt.Sprintf("line %d is not TIME PID CR3 ADDRESS OFFSET LENGTH PATH", firstBad)
		if good == 0 {
			return nil, errors.New(problem)
		}
		s.Warnings = append(s.Warnings, fmt.Sprintf("sideband: %s; %d of its lines are left out", problem, bad))
	}
	if len(s.Maps) == 0 {
		s.Warnings = append(s.Warnings, "the sideband names no code")
	}
	slices.SortStableFunc(s.Maps, func(a, b Map) int { return cmp.Compare(a.Time, b.Time) })
	s.describeCPU(meta)
	return s, nil
}

func (s *Sideband) describeCPU(meta map[string][]string) {
	value := func(key string, index int, limit uint64) uint64 {
		if len(meta[key]) <= index {
			return 0
		}
		n, err := strconv.ParseUint(meta[key][index], 10, 64)
		if err != nil || n > limit {
			s.Warnings = append(s.Warnings, fmt.Sprintf("sideband: %s can't be %.40q", key, meta[key][index]))
			return 0
		}
		return n
	}
	if meta["family"] != nil && meta["model"] != nil {
		s.CPU = intelCPU(value("family", 0, math.MaxUint16), value("model", 0, math.MaxUint8), value("stepping", 0, math.MaxUint8))
	}
	s.Clock = pt.Clock{
		CrystalTicks: uint32(value("tsc_ratio", 0, math.MaxUint32)), TSCTicks: uint32(value("tsc_ratio", 1, math.MaxUint32)),
		MTCShift:     uint8(max(value("mtc_freq", 0, 16), 1) - 1), // 0 turns MTC off
		NominalRatio: uint8(value("nom_freq", 0, math.MaxUint8)),
	}
}

// parseMap reads "TIME PID CR3 ADDRESS OFFSET LENGTH PATH". Old versions give no length.
func parseMap(line string) (m Map, ok bool) {
	var words []string
	for line = strings.TrimSpace(line); len(words) < 6; {
		end := strings.IndexAny(line, " \t")
		if end < 0 {
			break
		} else if _, err := parseHex(line[:end]); err != nil && len(words) == 5 {
			break
		}
		words, line = append(words, line[:end]), strings.TrimSpace(line[end:])
	}
	if len(words) < 5 {
		return m, false
	}
	words = append(words, "0")
	var errs [6]error
	var pid uint64
	m.Time, errs[0] = strconv.ParseFloat(words[0], 64)
	pid, errs[1] = strconv.ParseUint(words[1], 10, 31)
	m.CR3, errs[2] = parseHex(words[2])
	m.Addr, errs[3] = parseHex(words[3])
	// sptsideband.py writes the offset of a new mapping, and the length of one
	// that was there before, in decimal.
	m.Offset, errs[4] = parsePages(words[4], m.Time != 0)
	m.Size, errs[5] = parsePages(words[5], m.Time == 0)
	m.PID, m.Path = int32(pid), line
	return m, errors.Join(errs[:]...) == nil && m.Time >= 0 && m.Addr+m.Size >= m.Addr
}

// parsePages reads a size in the base that makes it whole pages, since simple-pt's
// decoder, and so whoever writes for that, has hex where its script has decimal.
func parsePages(word string, likelyDecimal bool) (uint64, error) {
	const pageSize = 4096
	hex, err := parseHex(word)
	decimal, decimalErr := strconv.ParseUint(word, 10, 64)
	if decimalErr == nil && decimal%pageSize == 0 && (likelyDecimal || err != nil || hex%pageSize != 0) {
		return decimal, nil
	}
	return hex, err
}
