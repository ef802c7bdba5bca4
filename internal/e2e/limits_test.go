//go:build linux && amd64

package e2e

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

// capped returns the command under a limit, such as "-v 2097152".
func (c command) capped(limit string) command {
	c.args = append([]string{"sh", "-c", "ulimit " + limit + ` && exec "$@"`, "sh"}, c.args...)
	return c
}

const twoGiB = "-v 2097152"

func pack(values ...any) (data []byte) {
	for _, value := range values {
		if text, ok := value.(string); ok {
			value = []byte(text)
		}
		data, _ = binary.Append(data, binary.LittleEndian, value)
	}
	return data
}

// inflating returns a zstd frame of head, followed by that many MiB of one byte.
func inflating(head []byte, filler byte, mebibytes int) []byte {
	const window128K, raw, repeated, last = 7 << 3, 0 << 1, 1 << 1, 1
	block := func(size, kind int) []byte { return pack(uint32(size<<3 | kind))[:3] }
	return pack("\x28\xb5\x2f\xfd\x00", uint8(window128K), block(len(head), raw), head,
		bytes.Repeat(append(block(128<<10, repeated), filler), 8*mebibytes), block(0, raw|last))
}

// withSection returns a copy of a program in which a section has other contents.
// A size beyond them is a hole in the file.
func withSection(t *testing.T, program, name string, flags elf.SectionFlag, contents []byte, size int) string {
	data := must(os.ReadFile(program))(t)
	index := slices.IndexFunc(must(elf.NewFile(bytes.NewReader(data)))(t).Sections, func(s *elf.Section) bool { return s.Name == name })
	if index < 0 {
		t.Fatalf("no section %s", name)
	}
	const tableAt, entrySize, flagsAt, placeAt = 40, 64, 8, 24
	header := data[int(binary.LittleEndian.Uint64(data[tableAt:]))+index*entrySize:]
	copy(header[flagsAt:], pack(uint64(flags)))
	size = max(size, len(contents))
	copy(header[placeAt:], pack(uint64(len(data)), uint64(size)))
	path := writeFile(t, "crafted", string(data)+string(contents))
	check(t, os.Truncate(path, int64(len(data)+size)))
	return path
}

func coreWith(progs ...elf.Prog64) []byte {
	return pack(elf.Header64{
		Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Type: uint16(elf.ET_CORE), Machine: uint16(elf.EM_X86_64),
		Phoff: 64, Phentsize: 56, Phnum: uint16(len(progs)),
	}, progs)
}

func TestBombsAndFalseLengthsAreRefusedUnderACap(t *testing.T) {
	program := compile(t, "testdata/calm.c", "-g", "-fno-asynchronous-unwind-tables")
	stripped := writeFile(t, "stripped", "")
	testenv.Output(t, "objcopy", "-S", "--add-section", ".gnu_debugdata=testdata/calm.c", program, stripped)
	packed := func(method elf.CompressionType, size uint64, data []byte) string {
		return withSection(t, program, ".debug_frame", elf.SHF_COMPRESSED, pack(elf.Chdr64{Type: uint32(method), Size: size}, data), 0)
	}
	file := func(data []byte) string { return writeFile(t, "crafted", string(data)) }
	notes := func(size uint64) elf.Prog64 {
		return elf.Prog64{Type: uint32(elf.PT_NOTE), Off: 64 + 2*56, Filesz: size}
	}
	status := pack([]uint32{5, 336, 1}, "CORE\x00\x00\x00\x00", make([]byte, 336))
	huge := elf.Prog64{Type: uint32(elf.PT_LOAD), Filesz: 1 << 40, Memsz: 1 << 40}
	xz := pack("\xfd7zXZ\x00\x00\x00....\x01.......", bytes.Repeat([]byte("\xff\xff\xff\x00\x00\x5d\x00"), 1000))
	const compressedRecord = 81
	records := inflating(nil, 8, 2000)

	for _, c := range []struct{ command, path, want string }{
		{"funcs", withSection(t, program, ".symtab", 0, nil, 1500<<20), `\.symtab: .*the limit is 512 MiB`},
		{"funcs", withSection(t, program, ".symtab", 0, nil, 500<<20), `\.symtab: no room .*ulimit -v`},
		{"disasm", withSection(t, program, ".strtab", 0, nil, 1500<<20), `names: .*the limit is 512 MiB`},
		{"funcs", withSection(t, program, ".shstrtab", 0, nil, 1500<<20), `names: .*the limit is 512 MiB`},
		{"disasm", withSection(t, program, ".text", elf.SHF_ALLOC|elf.SHF_EXECINSTR, nil, 1500<<20), `no room .*ulimit -v`},
		{"funcs", withSection(t, stripped, ".gnu_debugdata", 0, xz, 0), `debugdata: expands to more than`},
		{"intervals --check", packed(elf.COMPRESS_ZSTD, 2000<<20, inflating(nil, 0, 2000)), `the limit is 64 times`},
		{"intervals --check", packed(elf.COMPRESS_ZSTD, 100, inflating(nil, 0, 2000)), `debug_frame: .*size exceeds`},
		{"intervals --check", packed(elf.COMPRESS_ZLIB, 1000<<20, make([]byte, 1<<20)), `the limit is 64 times`},
		{"stack", file(inflating(coreWith(notes(4<<30), huge), 0, 4096)), `bytes of notes; the limit`},
		{"regs", file(inflating(append(coreWith(notes(356), huge), status...), 0, 4096)), `the limit is 64 GiB`},
		{"stack", file(coreWith(notes(500<<20), huge)), `cut short before the registers`},
		{"report", file(pack("PERFILE2", uint64(16), uint32(compressedRecord), uint16(0), uint16(8+len(records)), records)), `expands more than`},
		{"report", file(pack("PERFILE2", []uint64{104, 144, 104, 1 << 40, 104, 1 << 50}, make([]byte, 200))), `crafted: `},
	} {
		got := commandOf(slices.Concat([]string{backtrail}, strings.Fields(c.command), []string{c.path})...).capped(twoGiB).run(t)
		if got.status > 1 || len(got.stderr) > 2000 {
			t.Errorf("%s, for %s: %v", c.command, c.want, got)
		}
		expectMatch(t, got.stderr, c.want)
	}
}

func TestOrdinaryWorkUnderACap(t *testing.T) {
	program, path := compile(t, "testdata/calm.c"), recordingPath(t)
	expectMatch(t, commandOf(program).under("run", "--engine", "soft", "-o", path).capped(twoGiB).succeed(t).stderr, `instructions and`)
	expectMatch(t, commandOf(backtrail, "funcs", program).capped(twoGiB).succeed(t).stdout, `tick`)
}

func TestACapLeavesRoomAndTheEnvironmentAlone(t *testing.T) {
	env := commandOf(testenv.Tool(t, "env"))
	if got, want := env.under("run", "--engine", "soft").capped(twoGiB).succeed(t), env.capped(twoGiB).succeed(t); got.stdout != want.stdout {
		t.Errorf("the environment is\n%s\nnot\n%s", got.stdout, want.stdout)
	}
	printSize := testenv.Tool(t, "awk") + ` '/VmSize/ { print $2 }' /proc/$PPID/status`
	size := commandOf("sh", "-c", printSize).under("run", "--engine", "soft").capped(twoGiB).succeed(t).stdout
	if kib := must(strconv.Atoi(strings.TrimSpace(size)))(t); kib > 1600<<10 {
		t.Errorf("backtrail takes %d KiB of addresses before it has any data", kib)
	}
}

func TestRunningOutOfMemoryHarmsNoProgram(t *testing.T) {
	const little = "-d 450000"
	c, path := commandOf(compile(t, "testdata/branching.c")), recordingPath(t)
	got := c.under("run", "--engine", "soft").capped(little).run(t)
	if got.status != 125 || got.stdout != "done\n" {
		t.Errorf("run: %v", got)
	}
	expectMatch(t, got.stderr, `\Abacktrail: out of memory: .*ulimit -d.*\n\z`)

	c.recordedTo(path).succeed(t)
	if got = commandOf(backtrail, "report", path).capped(little).run(t); got.status != 1 {
		t.Errorf("report: %v", got)
	}
	expectMatch(t, got.stderr, `\Abacktrail: .*out of memory: .*ulimit -d.*\n\z`)
}
