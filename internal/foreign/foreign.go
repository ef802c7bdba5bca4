// Package foreign reads what other tracers save beside their Intel PT packets:
// WindowsIntelPT's logs, LLDB's bundles and simple-pt's sideband.
package foreign

import (
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/backtrail/backtrail/internal/regular"
	"github.com/backtrail/backtrail/pt"
)

// Buffer is a file of packets, from one CPU or else from one thread.
type Buffer struct {
	Path          string
	CPU, PID, TID int32  // -1 if unknown
	Switches      string // the file of the CPU's context switches, or ""
}

func cpuBuffer(path string, cpu int32) Buffer { return Buffer{Path: path, CPU: cpu, PID: -1, TID: -1} }

// cpuNumber reads the number in the name of a CPU's file.
func cpuNumber(digits string) (int32, bool) {
	n, err := strconv.ParseUint(digits, 10, 16)
	return int32(n), err == nil
}

// intelCPU gives the unknown model, which is safe, for one that can't be.
func intelCPU(family, model, stepping uint64) pt.CPU {
	if max(family, model, stepping) > math.MaxUint16 {
		return pt.CPU{}
	}
	return pt.CPU{Family: uint16(family), Model: uint16(model), Stepping: uint16(stepping)}
}

// maxText bounds a file that is read whole.
const maxText = 256 << 20

// readText returns a whole file, as Text does.
func readText(path string) (string, error) {
	data, err := regular.ReadFile(path, maxText)
	return Text(data), err
}

func readStart(path string, size int64) ([]byte, error) {
	file, _, err := regular.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, size))
}

// Text returns as UTF-8 with LF line ends a file that begins with ASCII, in any
// of the forms that Windows saves text in.
func Text(data []byte) string {
	text := string(data)
	switch {
	case len(data) < 2:
	case bytes.HasPrefix(data, []byte("\xff\xfe")) || data[0] != 0 && data[1] == 0:
		text = fromUTF16(data, binary.LittleEndian)
	case bytes.HasPrefix(data, []byte("\xfe\xff")) || data[0] == 0 && data[1] != 0:
		text = fromUTF16(data, binary.BigEndian)
	}
	return lineEnds.Replace(strings.TrimLeft(text, "\ufeff"))
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func fromUTF16(data []byte, order binary.ByteOrder) string {
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return string(utf16.Decode(units))
}

// fromLatin1 reads a name that is no UTF-8 as Windows' C library writes it.
func fromLatin1(name string) string {
	if utf8.ValidString(name) {
		return name
	}
	runes := make([]rune, len(name))
	for i := range runes {
		runes[i] = rune(name[i])
	}
	return string(runes)
}

// parseHex reads a number with or without 0x.
func parseHex(s string) (uint64, error) {
	return strconv.ParseUint(strings.TrimPrefix(strings.ToLower(s), "0x"), 16, 64)
}
