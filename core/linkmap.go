package core

import (
	"debug/elf"
	"fmt"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/loaded"
)

// Bounds on what the program's memory may make us read.
const (
	maxLibraries = 1 << 14
	maxDynamic   = 1 << 10
	maxPath      = 4096
)

// loadFromLinkMap places the binaries of a core that doesn't list them, as those
// of qemu-user don't. The auxiliary vector says where the executable is, and that
// leads to the dynamic linker's list.
func (p *Program) loadFromLinkMap(exe *image.File) error {
	place := func(file *image.File) (*loaded.Object, error) {
		header := loaded.HeaderOf(file)
		if header != nil && header.Type == elf.ET_DYN {
			header.Bias = p.core.auxv[auxEntry] - header.Entry
		}
		return p.place(file, header, true)
	}
	if exe == nil {
		err := fmt.Errorf("the core of %q does not name its executable", p.core.Name)
		if path := p.readString(p.core.auxv[auxExecName]); path != "" {
			exe, err = p.find(path, nil, func(file *image.File) error { _, err := place(file); return err })
		}
		if err != nil {
			p.warnf("%v; give the executable to find any code", err)
			return nil
		}
	}
	main, err := place(exe)
	if err != nil {
		return err
	}
	p.addFound(main, exe)

	// A struct link_map holds the bias, the name, the dynamic table and the next.
	w := uint64(p.core.Arch.WordSize())
	seen := map[uint64]bool{0: true}
	header := loaded.HeaderOf(exe)
	header.PlaceAt(main.Regions[0].Start - main.Regions[0].Offset)
	for at := p.firstLink(header); !seen[at] && len(seen) < maxLibraries; at = p.readWord(at + 3*w) {
		seen[at] = true
		bias, path, dynamic := p.readWord(at), p.readString(p.readWord(at+w)), p.readWord(at+2*w)
		if s := p.core.segmentAt(dynamic); path != "" && bias != header.Bias && (s == nil || s.start != p.core.auxv[auxVDSO]) {
			p.addLibrary(path, bias, dynamic)
		}
	}
	return nil
}

// firstLink returns the head of the dynamic linker's list, or 0.
func (p *Program) firstLink(exe *loaded.Header) uint64 {
	table := exe.Prog(elf.PT_DYNAMIC)
	if table == nil {
		return 0
	}
	w := uint64(p.core.Arch.WordSize())
	for i := range min(table.Memsz/(2*w), maxDynamic) {
		if at := exe.Bias + table.Vaddr + 2*i*w; elf.DynTag(p.readWord(at)) == elf.DT_DEBUG {
			if head := p.readWord(p.readWord(at+w) + w); head != 0 {
				return head
			}
		}
	}
	if exe.Prog(elf.PT_INTERP) != nil {
		p.warnf("the core lacks the dynamic linker's list, so no library can be found")
	}
	return 0
}

func (p *Program) addLibrary(path string, bias, dynamic uint64) {
	var object *loaded.Object
	file, err := p.find(path, nil, func(file *image.File) (err error) {
		header := loaded.HeaderOf(file)
		if header != nil {
			header.Bias = bias
		}
		if object, err = p.place(file, header, false); err != nil {
			return err
		}
		if table := header.Prog(elf.PT_DYNAMIC); table == nil || bias+table.Vaddr != dynamic {
			return errLayout(file)
		}
		return nil
	})
	if err == nil {
		object.Path = path
		p.addFound(object, file)
		return
	}
	// Its code at least gets its name, and the reason that it can't be read.
	module := image.NewModule(path, nil, func() (*image.File, error) { return nil, err })
	for s := p.core.segmentFrom(bias); s != nil && bias != 0 && s.start <= dynamic; s = p.core.segmentFrom(s.end) {
		if s.exec {
			p.Space = p.Space.With(&image.Mapping{Start: s.start, End: s.end, Offset: s.start - bias, Module: module})
		}
	}
}

func (p *Program) addFound(o *loaded.Object, file *image.File) {
	p.add(o, image.NewModule(o.Path, o.BuildID(), func() (*image.File, error) {
		p.noteDoubts(o, file)
		return file, nil
	}))
	p.sortMapped()
}

// place returns the object that file makes with its header's bias, if that fits the core.
func (p *Program) place(file *image.File, header *loaded.Header, main bool) (*loaded.Object, error) {
	if err := p.checkTarget(file, header); err != nil {
		return nil, err
	}
	o := &loaded.Object{Path: file.Path, Header: loaded.ReadHeader(p.core, header.Start())}
	if o.Header != nil {
		if err := o.Header.Check(file); err != nil {
			return nil, err
		}
	}
	for load := range header.Loads(0) {
		start := header.Bias + load.Vaddr
		o.Regions = append(o.Regions, loaded.Region{Start: start, End: start + load.Filesz, Offset: load.Off, Exec: load.Flags&elf.PF_X != 0})
	}
	return o, p.checkLayout(file, header, main)
}

func (p *Program) checkTarget(file *image.File, header *loaded.Header) error {
	if file.Format == image.FormatELF && file.Machine.Arch() != p.core.Arch {
		return fmt.Errorf("%s: is built for %v, not %v", file.Path, file.Machine, p.core.Arch)
	} else if header == nil {
		return fmt.Errorf("%s: is not an ELF executable or library", file.Path)
	}
	return nil
}

// checkLayout compares a file with what the core shows of it besides its first page.
func (p *Program) checkLayout(file *image.File, header *loaded.Header, main bool) error {
	auxv := p.core.auxv
	if main && auxv[auxEntry] != 0 && (header.Bias+header.Entry != auxv[auxEntry] ||
		header.ProgCount != auxv[auxProgCount] || header.Start()+header.ProgsAt != auxv[auxProgs]) {
		return errLayout(file)
	}
	for load := range header.Loads(elf.PF_X) {
		for _, addr := range []uint64{load.Vaddr, load.Vaddr + max(load.Memsz, 1) - 1} {
			if s := p.core.segmentAt(header.Bias + addr); s != nil && !s.exec {
				return errLayout(file)
			}
		}
	}
	// Loading doesn't change these entries of the dynamic table.
	if table := header.Prog(elf.PT_DYNAMIC); table != nil {
		arch, w := p.core.Arch, p.core.Arch.WordSize()
		stored, _ := file.Bytes(table.Off, min(table.Filesz, maxDynamic*2*uint64(w)))
		saved := make([]byte, len(stored))
		n, _ := p.core.ReadMemory(saved, header.Bias+table.Vaddr)
		for at := 0; at+2*w <= n; at += 2 * w {
			tag := elf.DynTag(loaded.Word(arch, stored[at:]))
			fixed := tag == elf.DT_STRSZ || tag == elf.DT_FINI || tag == elf.DT_INIT || tag == elf.DT_PLTRELSZ || tag == elf.DT_RELASZ
			if tag != elf.DynTag(loaded.Word(arch, saved[at:])) || fixed && loaded.Word(arch, stored[at+w:]) != loaded.Word(arch, saved[at+w:]) {
				return errLayout(file)
			}
		}
	}
	return nil
}

func errLayout(file *image.File) error {
	return fmt.Errorf("%s: is not laid out like the file in the core", file.Path)
}

// readWord returns 0 for what can't be read.
func (p *Program) readWord(addr uint64) uint64 {
	var word [8]byte
	if _, err := p.ReadMemory(word[:p.core.Arch.WordSize()], addr); err != nil {
		return 0
	}
	return loaded.Word(p.core.Arch, word[:])
}

func (p *Program) readString(addr uint64) string {
	buf := make([]byte, maxPath)
	n, _ := p.ReadMemory(buf, addr)
	return loaded.CString(buf[:n])
}
