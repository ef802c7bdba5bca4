package foreign

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/innards"
)

// WindowsDump is what WindowsIntelPT saved of one run.
type WindowsDump struct {
	Dir      string
	Buffers  []Buffer
	Modules  []WindowsModule // none if tracing was not limited to one
	Warnings []string
}

// WindowsModule is the program or driver that tracing was limited to.
type WindowsModule struct {
	Name       string
	Base, Size uint64
}

const (
	packetsSuffix = "_bin.bin"
	logSuffix     = "_text.log"
)

// windowsCPU returns the number in cpuNN_bin.bin or cpuNN_text.log.
func windowsCPU(name, suffix string) (int32, bool) {
	rest, hasPrefix := strings.CutPrefix(strings.ToLower(name), "cpu")
	digits, hasSuffix := strings.CutSuffix(rest, suffix)
	cpu, ok := cpuNumber(digits)
	return cpu, ok && hasPrefix && hasSuffix
}

// windowsFiles lists the files of one sort in a folder, by CPU.
func windowsFiles(dir, suffix string) (list []Buffer) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if cpu, ok := windowsCPU(entry.Name(), suffix); ok {
			list = append(list, cpuBuffer(filepath.Join(dir, entry.Name()), cpu))
		}
	}
	slices.SortStableFunc(list, func(a, b Buffer) int { return cmp.Compare(a.CPU, b.CPU) })
	return list
}

// IsWindowsFolder reports whether dir holds a dump.
func IsWindowsFolder(dir string) bool {
	return len(windowsFiles(dir, packetsSuffix))+len(windowsFiles(dir, logSuffix)) > 0
}

// IsWindowsFile reports whether path has the name of a CPU's packets or log.
func IsWindowsFile(path string) bool {
	_, ok := cpuOfWindowsFile(path)
	return ok
}

func cpuOfWindowsFile(path string) (int32, bool) {
	if cpu, ok := windowsCPU(filepath.Base(path), packetsSuffix); ok {
		return cpu, true
	}
	return windowsCPU(filepath.Base(path), logSuffix)
}

// ReadWindowsFile reads the part of a dump that is about the CPU of one file.
func ReadWindowsFile(path string) (*WindowsDump, error) {
	cpu, _ := cpuOfWindowsFile(path)
	return readWindows(filepath.Dir(path), func(b Buffer) bool { return b.CPU != cpu })
}

// ReadWindowsFolder reads a whole dump.
func ReadWindowsFolder(dir string) (*WindowsDump, error) {
	return readWindows(dir, func(Buffer) bool { return false })
}

func readWindows(dir string, unwanted func(Buffer) bool) (*WindowsDump, error) {
	d := &WindowsDump{Dir: dir, Buffers: slices.DeleteFunc(windowsFiles(dir, packetsSuffix), unwanted)}
	if len(d.Buffers) == 0 {
		return nil, errors.New("WindowsIntelPT's text log only lists packets; put the cpuNN_bin.bin that holds them beside it")
	}
	logs := windowsFiles(dir, logSuffix)
	// All logs of a run name the same module, so another CPU's will do.
	if own := slices.DeleteFunc(slices.Clone(logs), unwanted); len(own) > 0 {
		logs = own
	}
	for _, log := range logs {
		const headerSize = 16 << 10 // the packets follow, at great length
		data, err := readStart(log.Path, headerSize)
		var module WindowsModule
		if err == nil {
			module, err = ParseWindowsLog(Text(data))
		}
		if err != nil {
			d.Warnings = append(d.Warnings, fmt.Sprintf("%s: %v", filepath.Base(log.Path), err))
		} else if module.Size > 0 && !slices.Contains(d.Modules, module) {
			d.Modules = append(d.Modules, module)
		}
	}
	return d, nil
}

// ParseWindowsLog reads the header of a text log. The size is 0 if it names no module.
func ParseWindowsLog(text string) (m WindowsModule, err error) {
	known := false
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(line, ":")
		key, value = strings.ToLower(strings.TrimSpace(key)), strings.TrimSpace(value)
		if known = known || strings.Contains(key, "intel pt trace file"); key == "begin trace dump" {
			break
		}
		switch key {
		case "executable name", "kernel driver name":
			m.Name = fromLatin1(value[strings.LastIndexAny(value, `\/`)+1:])
		case "base address":
			if m.Base, m.Size, err = parsePlacement(value); err != nil {
				return WindowsModule{}, err
			}
		}
	}
	switch {
	case (m.Name == "") != (m.Size == 0):
		return WindowsModule{}, errors.New("its header lacks the module's name or its base address")
	case !known && m.Name == "":
		return m, errors.New("is not a log of WindowsIntelPT")
	}
	return m, nil
}

func parsePlacement(value string) (base, size uint64, err error) {
	words := strings.Fields(strings.ToLower(value))
	if len(words) == 4 && words[2] == "size" {
		if base, err = parseHex(words[0]); err == nil {
			size, err = parseHex(words[3])
		}
	}
	if err != nil || size == 0 || base+size < base {
		return 0, 0, fmt.Errorf("the base address %q is not 0xADDR - Size 0xSIZE", value)
	}
	return base, size, nil
}

// systemFolders are where the root of a Windows drive has programs and drivers.
var systemFolders = []string{"", "Windows/System32", "Windows/System32/drivers", "Windows/SysWOW64", "Windows"}

// Find opens the module's file in the first of dirs that has one of its size, or
// else the first of its name.
func (m WindowsModule) Find(dirs []string) (*image.File, error) {
	var other *image.File
	var problem error
	for _, path := range m.candidates(dirs) {
		switch file, err := image.Open(path); {
		case err != nil:
			if !errors.Is(err, fs.ErrNotExist) {
				problem = cmp.Or(problem, err)
			}
		case file.Format != image.FormatPE:
			problem = cmp.Or(problem, fmt.Errorf("%s: is not a PE file", path))
		case innards.Of(file).ImageSize() == m.Size:
			return file, nil
		default:
			other = cmp.Or(other, file)
		}
	}
	if other != nil {
		return other, nil
	}
	return nil, cmp.Or(problem, error(&image.NotFoundError{Path: m.Name}))
}

// candidates allows for a program that was started without its .exe.
func (m WindowsModule) candidates(dirs []string) (list []string) {
	for _, dir := range dirs {
		for _, folder := range systemFolders {
			paths := []string{dir}
			for name := range strings.FieldsFuncSeq(folder, func(r rune) bool { return r == '/' }) {
				paths = inAnyCase(paths, name)
			}
			list = append(list, inAnyCase(paths, m.Name, m.Name+".exe")...)
		}
	}
	return list
}

// inAnyCase returns the entries of dirs that Windows would take for one of names.
func inAnyCase(dirs []string, names ...string) (list []string) {
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir)
		for _, name := range names {
			for _, entry := range entries {
				if strings.EqualFold(entry.Name(), name) {
					list = append(list, filepath.Join(dir, entry.Name()))
				}
			}
		}
	}
	return list
}
