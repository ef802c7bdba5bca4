package core

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"slices"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/loaded"
)

// Types of note, besides those of registers.
const (
	noteStatus      = 1
	noteProcess     = 3
	noteTask        = 4
	noteAuxv        = 6
	noteXSaveLayout = 0x205
	noteSiginfo     = 0x53494749
	noteFiles       = 0x46494c45
)

// Keys of the auxiliary vector.
const (
	auxProgs     = 3
	auxProgCount = 5
	auxEntry     = 9
	auxExecName  = 31
	auxVDSO      = 33
)

func (f *File) readNotes(headers []elf.ProgHeader) error {
	cut, total := false, uint64(0)
	var damage error
	for _, p := range headers {
		if total += p.Filesz; total > maxNotes {
			return overLimit("bytes of notes", total, maxNotes)
		}
		notes, err := f.read(p.Off, p.Filesz)
		if err != nil {
			return fmt.Errorf("its notes: %w", err)
		}
		whole := uint64(len(notes)) == p.Filesz
		cut = cut || !whole
		for {
			note, rest, ok := loaded.NextNote(f.Arch, notes, 4)
			if !ok || note.Owner == "" {
				break
			}
			notes = rest
			if note.Owner != "CORE" && note.Owner != "LINUX" {
				continue
			}
			err := f.takeNote(note)
			if len(f.Threads) > maxThreads {
				return overLimit("threads", uint64(len(f.Threads)), maxThreads)
			}
			if damage = cmp.Or(damage, err); err != nil && note.Type == noteStatus {
				notes = nil // the registers that follow would go to the wrong thread
			}
		}
		if whole && len(bytes.TrimLeft(notes, "\x00")) > 0 {
			damage = cmp.Or(damage, errors.New("a note is damaged, and those after it are lost"))
		}
	}
	switch {
	case len(f.Threads) == 0 && cut:
		return errors.New("is cut short before the registers of any thread")
	case len(f.Threads) == 0:
		return cmp.Or(damage, errors.New("has no threads"))
	case cut:
		f.warnf("the core's notes are cut short, so threads may be missing")
	}
	if damage != nil {
		f.warnf("%v", damage)
	}
	f.PID = cmp.Or(f.PID, f.Threads[0].TID)
	return nil
}

func (f *File) takeNote(note loaded.Note) error {
	switch note.Type {
	case noteStatus:
		return f.takeStatus(note.Data)
	case noteProcess:
		return f.takeProcess(note.Data)
	case noteFiles:
		return f.takeFiles(note.Data)
	case noteAuxv:
		f.takeAuxv(note.Data)
	case noteXSaveLayout:
		f.XSaveLayout = note.Data
	case noteSiginfo:
		if len(f.Threads) == 1 { // gdb writes one for every thread
			f.Signal.takeInfo(f.Arch, note.Data)
		}
	case noteTask:
	default:
		return f.takeRegset(note)
	}
	return nil
}

func (f *File) takeRegset(note loaded.Note) error {
	if len(f.Threads) == 0 {
		return nil
	}
	sets := f.Threads[len(f.Threads)-1].Regsets
	if len(sets) == maxRegsets {
		return errTooManyRegsets
	}
	sets[abi.Regset(note.Type)] = note.Data
	return nil
}

var errTooManyRegsets = fmt.Errorf("a thread has more than %d register sets, and the rest are left out", maxRegsets)

// takeStatus reads a struct elf_prstatus, which begins a thread's notes.
func (f *File) takeStatus(data []byte) error {
	const signalAt = 12
	w, order := f.Arch.WordSize(), f.Arch.ByteOrder()
	tidAt, regsAt := 16+2*w, 32+10*w
	size := map[abi.Arch]int{abi.AMD64: 216, abi.I386: 68, abi.ARM64: 272, abi.S390X: 216, abi.S390: 144}[f.Arch]
	if len(data) < regsAt+size {
		return fmt.Errorf("a thread's status note has %d bytes, too few for %v", len(data), f.Arch)
	}
	if len(f.Threads) == 0 {
		f.Signal.Number = int(order.Uint16(data[signalAt:]))
	}
	f.Threads = append(f.Threads, Thread{int(order.Uint32(data[tidAt:])), abi.Regsets{abi.General: data[regsAt:][:size:size]}})
	return nil
}

// takeProcess reads a struct elf_prpsinfo from its end, which is alike on all targets.
func (f *File) takeProcess(data []byte) error {
	const ids, name, command = 16, 16, 80
	if len(data) < ids+name+command {
		return errors.New("the process's note is too short")
	}
	data = data[len(data)-(ids+name+command):]
	f.PID = int(f.Arch.ByteOrder().Uint32(data))
	f.Name = loaded.CString(data[ids : ids+name])
	f.Command = string(bytes.TrimRight([]byte(loaded.CString(data[ids+name:])), " "))
	return nil
}

func (f *File) takeAuxv(data []byte) {
	f.auxv = map[uint64]uint64{}
	for w := f.Arch.WordSize(); len(data) >= 2*w; data = data[2*w:] {
		if key := loaded.Word(f.Arch, data); key == 0 {
			break
		} else if key <= auxVDSO {
			f.auxv[key] = loaded.Word(f.Arch, data[w:])
		}
	}
}

// takeFiles reads a count, a page size, each mapping's start, end and offset in
// pages, and then each mapping's path.
func (f *File) takeFiles(data []byte) error {
	damaged := errors.New("the list of mapped files is damaged")
	w := uint64(f.Arch.WordSize())
	word := func(i uint64) uint64 { return loaded.Word(f.Arch, data[i*w:]) }
	words := uint64(len(data)) / w
	if words < 2 || word(0) > (words-2)/3 {
		return damaged
	}
	count, unit := word(0), word(1)
	if count > maxSegments {
		return fmt.Errorf("the core %w", overLimit("mapped files", count, maxSegments))
	}
	paths := data[(2+3*count)*w:]
	files := make([]loaded.Region, 0, count)
	for i := range count {
		path, rest, ok := bytes.Cut(paths, []byte{0})
		r := loaded.Region{Start: word(2 + 3*i), End: word(3 + 3*i), Offset: word(4+3*i) * unit, Path: string(path)}
		if !ok || r.End <= r.Start {
			return damaged
		}
		files, paths = append(files, r), rest
	}
	f.files = sortRegions(files)
	return nil
}

func sortRegions(regions []loaded.Region) []loaded.Region {
	slices.SortStableFunc(regions, func(a, b loaded.Region) int { return cmp.Compare(a.Start, b.Start) })
	return regions
}
