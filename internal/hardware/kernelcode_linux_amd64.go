package hardware

import (
	"cmp"
	"debug/elf"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/kallsyms"
	"github.com/backtrail/backtrail/internal/perfwire"
	"github.com/backtrail/backtrail/perfdata"
)

// kernelName is what perf calls the kernel's own code, which starts at _text.
const kernelName = "[kernel.kallsyms]_text"

// A kernelPart is the code of the kernel or of one of its modules.
type kernelPart struct {
	name       string
	start, end uint64
	symbols    []image.Symbol // by address
}

// kernelParts returns the kernel and its modules, by address.
func (h *host) kernelParts() ([]*kernelPart, error) {
	data, err := os.ReadFile(filepath.Join(h.procDir, "kallsyms"))
	if err != nil {
		return nil, err
	}
	table := kallsyms.Parse(string(data))
	core := &kernelPart{name: kernelName, start: cmp.Or(table.Addr("_text"), table.Addr("_stext")), end: table.Addr("_etext")}
	if core.start == 0 || core.end <= core.start {
		return nil, errors.New("the kernel hides its addresses; run as root, with kernel.kptr_restrict below 2")
	}
	core.symbols = slices.DeleteFunc(table[""], func(s image.Symbol) bool { return s.Name == "_text" || s.Name == "_stext" })
	parts := []*kernelPart{core}
	// The code of BPF programs and trampolines comes and goes, and is in no module.
	modules, _ := os.ReadFile(filepath.Join(h.procDir, "modules"))
	for _, m := range kallsyms.ParseModules(string(modules)) {
		if symbols := table[m.Name]; symbols != nil {
			parts = append(parts, &kernelPart{m.Name, m.Addr, m.Addr + m.Size, symbols})
		}
	}
	slices.SortFunc(parts, func(a, b *kernelPart) int { return cmp.Compare(a.start, b.start) })
	for i, part := range parts {
		if i+1 < len(parts) { // a module's size includes its data, which may lie elsewhere
			part.end = min(part.end, parts[i+1].start)
		}
		part.boundSymbols()
	}
	return parts, nil
}

// boundSymbols lets each function reach to the next.
func (p *kernelPart) boundSymbols() {
	p.symbols = slices.DeleteFunc(p.symbols, func(s image.Symbol) bool { return s.Start < p.start || s.Start >= p.end })
	end := p.end
	for i := len(p.symbols) - 1; i >= 0; i-- {
		if p.symbols[i].End = end; i > 0 && p.symbols[i-1].Start < p.symbols[i].Start {
			end = p.symbols[i].Start
		}
	}
}

// read copies the part's code from kcore, an ELF core of the running kernel.
func (p *kernelPart) read(kcore *elf.File) []byte {
	for _, segment := range kcore.Progs {
		if offset := p.start - segment.Vaddr; segment.Type == elf.PT_LOAD && offset < segment.Filesz {
			code := make([]byte, min(p.end-p.start, segment.Filesz-offset, maxCarried))
			n, _ := segment.ReadAt(code, int64(offset))
			return code[:n]
		}
	}
	return nil
}

// describeKernel writes the kernel's mappings, with its code and names if we may
// read them. It patches itself, so no file holds what runs.
func (o *output) describeKernel() {
	parts, err := o.host.kernelParts()
	if err != nil {
		o.warn("the kernel's part of the trace can't be decoded: %v", err)
		return
	}
	kcore, err := elf.Open(filepath.Join(o.host.procDir, "kcore"))
	if err != nil {
		o.warn("the kernel's part of the trace can't be decoded without its code: %v; run as root, on a kernel that is not locked down", err)
	} else {
		defer kcore.Close()
	}
	for _, part := range parts {
		m := &perfdata.Mmap{
			Header: perfdata.Header{Misc: perfwire.MiscKernel, PID: -1, CPU: -1}, Addr: part.start, Len: part.end - part.start,
			Prot: perfdata.ProtRead | perfdata.ProtExec, Flags: perfdata.MapPrivate, Filename: part.name,
		}
		if part.name == kernelName {
			m.FileOffset = part.start // which is how perf learns where _text is
		}
		if kcore != nil {
			m.Binary = o.binaries.newID()
			segment := image.Segment{Addr: m.Addr, Offset: m.FileOffset, Size: m.Len, Exec: true}
			o.write(&perfdata.Binary{ID: m.Binary, Layout: image.Layout{Machine: image.MachineX86_64, Base: m.Addr, Segments: []image.Segment{segment}}})
			o.write(&perfdata.Text{Binary: m.Binary, FileOffset: m.FileOffset, Bytes: part.read(kcore)})
			o.write(&perfdata.Symbols{Binary: m.Binary, List: part.symbols})
		}
		o.write(m)
	}
}
