// Package filekind says what a file is, for a command that can't read it.
package filekind

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"
	"unicode/utf8"
)

// HeadSize is how much of a file it takes to tell its kind.
const HeadSize = 512

// Kind is a sort of file, and what to do with one.
type Kind struct {
	What   string // as in "this is …"
	Advice string // "" if backtrail has no use for it
}

// Instead returns the error for a file of this kind that was given for something
// else. advice says how to get that.
func (k Kind) Instead(wanted, advice string) error {
	if k.Advice != "" {
		advice = k.Advice
	}
	return errors.New("this is " + k.What + ", not " + wanted + "; " + advice)
}

const (
	unpack     = "unpack it first"
	fromSource = "use the recording that it was made from"
	listCode   = "'backtrail funcs' and 'disasm' list its code, and --image FILE@0xADDR adds it to a raw trace"
)

var (
	recording = Kind{"a perf.data recording", "'backtrail report' and 'decode' read it"}
	core      = Kind{"a core dump", "'backtrail stack' and 'regs' read it"}
	program   = Kind{"an ELF program or library", "'backtrail run' and 'record' trace a program, and 'funcs' and 'disasm' list its code"}
	machO     = Kind{"a macOS (Mach-O) binary", "backtrail reads only ELF and PE files"}
	pcap      = Kind{"a capture of network packets", "Wireshark and tcpdump read it"}
	crashDump = Kind{"a Windows kernel crash dump", "WinDbg reads it"}
)

// signatures are too long to start packets or code by chance.
var signatures = []struct {
	offset int
	magic  string
	Kind
}{
	{0, "PERFILE2", recording},
	{0, "2ELIFREP", recording},
	{0, "PERFFILE", Kind{"a perf.data of the first version, from before Linux 3.4", "record again with a newer perf"}},
	{0, "\x1f\x8b\x08", Kind{"a file compressed with gzip", unpack}},
	{0, "\x28\xb5\x2f\xfd", Kind{"a file compressed with zstd", unpack}},
	{0, "\xfd7zXZ\x00", Kind{"a file compressed with xz", unpack}},
	{0, "\x04\x22\x4d\x18", Kind{"a file compressed with lz4", unpack}},
	{4, "1AY&SY", Kind{"a file compressed with bzip2", unpack}},
	{0, "PK\x03\x04", Kind{"a zip archive", unpack}},
	{0, "PK\x05\x06", Kind{"an empty zip archive", ""}},
	{0, "7z\xbc\xaf\x27\x1c", Kind{"a 7-Zip archive", unpack}},
	{0, "Rar!\x1a\x07", Kind{"a RAR archive", unpack}},
	{0, "MSCF\x00\x00\x00\x00", Kind{"a Windows cabinet archive", unpack}},
	{257, "ustar", Kind{"a tar archive", unpack}},
	{0, "!<arch>\n", Kind{"a static library or a Debian package", ""}},
	{0, "MDMP\x93\xa7", Kind{"a minidump", "WinDbg and LLDB read it"}},
	{0, "PAGEDU64", crashDump},
	{0, "PAGEDUMP", crashDump},
	{0, "KDUMP   ", Kind{"a Linux kernel crash dump", "crash and drgn read it"}},
	{0, "makedumpfile", Kind{"a Linux kernel crash dump", "crash and drgn read it"}},
	{0, "Microsoft C/C++ MSF", Kind{"a PDB file", "backtrail takes the names of a PE file from that file alone"}},
	{0, "\xcf\xfa\xed\xfe", machO},
	{0, "\xce\xfa\xed\xfe", machO},
	{0, "\xca\xfe\xba\xbe", Kind{"a macOS universal binary or a Java class", ""}},
	{0, "\xd4\xc3\xb2\xa1", pcap},
	{0, "\x0a\x0d\x0d\x0a", pcap},
	{0, "\x17\x08Dtracing", Kind{"a trace-cmd (ftrace) recording", "trace-cmd and KernelShark read it"}},
	{0, "DTiJ", Kind{"a jitdump file", "give the perf.data that was recorded with it"}},
	{0, "SIMPLEPERF", Kind{"a report of Android's simpleperf", fromSource}},
	{0, "SQLite format 3\x00", Kind{"an SQLite database", ""}},
	{0, "\x89PNG\r\n", Kind{"a PNG picture", ""}},
	{0, "%PDF-", Kind{"a PDF document", ""}},
	{0, "DRCOV VERSION", Kind{"drcov coverage", "Lighthouse and Ghidra read it; " + fromSource}},
	{0, "# callgrind format", Kind{"a callgrind profile", "KCachegrind reads it; " + fromSource}},
	{0, "version https://git-lfs", Kind{"a Git LFS pointer", "fetch the file with 'git lfs pull'"}},
}

// Of tells the kind of a file that starts with head, where that is beyond doubt.
func Of(head []byte) (Kind, bool) {
	for _, s := range signatures {
		if len(head) > s.offset && bytes.HasPrefix(head[s.offset:], []byte(s.magic)) {
			return s.Kind, true
		}
	}
	switch {
	case len(head) == 0:
		return Kind{What: "an empty file"}, true
	case bytes.HasPrefix(head, []byte("\x7fELF")):
		if len(head) >= 18 && (string(head[16:18]) == "\x04\x00" || string(head[16:18]) == "\x00\x04") {
			return core, true
		}
		return program, true
	case isPE(head):
		return Kind{"a Windows (PE) program or library", listCode}, true
	case isETL(head):
		return Kind{"a Windows event trace log (ETL)", "Windows Performance Analyzer reads it"}, true
	}
	return Kind{}, false
}

func isPE(head []byte) bool {
	if len(head) < 64 || !bytes.HasPrefix(head, []byte("MZ")) {
		return false
	}
	at := min(uint64(binary.LittleEndian.Uint32(head[0x3c:])), uint64(len(head)))
	return bytes.HasPrefix(head[at:], []byte("PE\x00\x00")) || bytes.Contains(head, []byte("DOS mode"))
}

// isETL knows a file with no signature by its first buffer: a size in whole KiB,
// and after the buffer's header a 32- or 64-bit system event of type 0.
func isETL(head []byte) bool {
	const bufferHeaderSize = 72
	if len(head) < bufferHeaderSize+8 {
		return false
	}
	size, event := binary.LittleEndian.Uint32(head), head[bufferHeaderSize:]
	return size != 0 && size%1024 == 0 && size <= 64<<20 && (event[2] == 1 || event[2] == 2) && event[3] == 0xc0 && event[6] == 0 && event[7] == 0
}

// Guess is like Of, and also goes by signs that packets could show by chance.
func Guess(head []byte) (Kind, bool) {
	if kind, ok := Of(head); ok {
		return kind, true
	}
	// Perfetto's packets are all field 1. pprof has sample types there, and more.
	const first = 1 << 1
	switch numbers, fields := protobufFields(head); {
	case isText(head):
		return textKind(strings.TrimSpace(strings.TrimPrefix(string(head), "\ufeff"))), true
	case bytes.HasPrefix(head, []byte("\xff\xfe")) || bytes.HasPrefix(head, []byte("\xfe\xff")):
		return Kind{What: "text"}, true
	case bytes.Contains(head, bytes.Repeat([]byte{0x02, 0x82}, 8)):
		return Kind{"a raw Intel PT trace", "'backtrail decode' and 'report' read it, given its code by --image"}, true
	case numbers&first != 0 && numbers != first && fields > 3:
		return Kind{"a pprof profile", "'go tool pprof' reads it; " + fromSource}, true
	case numbers == first && fields > 1:
		return Kind{"a timeline for Perfetto", "Perfetto's UI reads it; " + fromSource}, true
	case bytes.HasPrefix(head, []byte("\x10\x00\x04FxT\x16\x00")):
		return Kind{"a timeline as magic-trace writes", "Perfetto's UI reads it; " + fromSource}, true
	}
	return Kind{}, false
}

func isText(head []byte) bool {
	isControl := func(r rune) bool { return r < ' ' && !strings.ContainsRune("\t\n\f\r\x1b", r) }
	odd := len(head) - len(bytes.ToValidUTF8(head, nil))
	return !bytes.ContainsFunc(head, isControl) && odd < max(len(head)/8, utf8.UTFMax) && odd < len(head)
}

func textKind(text string) Kind {
	line, _, _ := strings.Cut(text, "\n")
	switch lower := strings.ToLower(text); {
	case strings.HasPrefix(text, "#!"):
		return Kind{"a script", "'backtrail run' and 'record' trace it"}
	case strings.HasPrefix(lower, "<!doctype html") || strings.HasPrefix(lower, "<html"):
		return Kind{"a web page", "open it in a browser, or " + fromSource}
	case strings.HasPrefix(text, "TN:") || strings.HasPrefix(text, "SF:"):
		return Kind{"lcov coverage", "genhtml reads it; " + fromSource}
	case strings.Contains(line, "Intel PT Trace file"):
		return Kind{"a text log of WindowsIntelPT", "give its dump folder, with the files' own names"}
	case strings.HasPrefix(text, "{") || strings.HasPrefix(text, "[{"):
		return Kind{What: "JSON text"}
	case strings.Contains(text, ";") && strings.HasSuffix(strings.TrimRight(line, "0123456789"), " "):
		return Kind{"a list of folded stacks", "flame graph tools read it; " + fromSource}
	}
	return Kind{What: "text"}
}

// protobufFields returns the numbers of the fields in head, as a set of bits, and
// how many there are. It returns 0 if head does not start a protocol buffer.
func protobufFields(head []byte) (numbers uint16, count int) {
	const varint, sized = 0, 2
	for ; len(head) > binary.MaxVarintLen64; count++ {
		number, kind := head[0]>>3, head[0]&7
		value, n := binary.Uvarint(head[1:])
		if number == 0 || number > 15 || kind != varint && kind != sized || n <= 0 {
			return 0, 0
		}
		if head = head[1+n:]; kind == sized {
			head = head[min(value, uint64(len(head))):]
		}
		numbers |= 1 << number
	}
	return numbers, count
}
