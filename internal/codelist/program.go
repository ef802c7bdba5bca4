// Package codelist lists the functions of a binary and their unwind intervals.
package codelist

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/match"
	"github.com/backtrail/backtrail/internal/binary/symbolize"
	"github.com/backtrail/backtrail/internal/filekind"
	"github.com/backtrail/backtrail/internal/flow"
)

// Options say what to list, and how.
type Options struct {
	At      string // a function or an address; empty for all
	JSON    bool
	Stubs   bool // list the stubs of the PLT among the functions
	Explain bool // list each instruction
	Check   bool // list only where the tables and the code disagree
}

// lister holds what the listings share. A failed write shows when out is flushed.
type lister struct {
	Options
	file   *image.File
	module *image.Module
	out    *bufio.Writer
	chosen []funcs.Func
	mark   uint64 // the address that was asked for, or 0
}

func newLister(out io.Writer, file *image.File, opts Options) (*lister, error) {
	l := &lister{Options: opts, file: file, module: symbolize.ModuleOf(file), out: bufio.NewWriterSize(out, 64<<10)}
	if opts.At == "" {
		l.chosen = funcs.Of(file).All()
		return l, nil
	}
	if err := l.choose(); err != nil {
		return nil, fmt.Errorf("%s: %w", file.Path, err)
	}
	return l, nil
}

// choose picks the functions that At names, with their cold parts, or the one
// part around an address.
func (l *lister) choose() error {
	table := funcs.Of(l.file)
	named, addr, isAddress, err := match.At(l.file, l.At, 0)
	if err != nil {
		return err
	}
	for _, code := range named {
		if f, ok := table.At(code.Start); ok {
			l.chosen = append(l.chosen, f)
		}
	}
	if named := l.chosen; named != nil {
		for _, f := range table.All() {
			if f.Parent != 0 && slices.ContainsFunc(named, func(hot funcs.Func) bool { return hot.Start == f.Parent }) {
				l.chosen = append(l.chosen, f)
			}
		}
		slices.SortFunc(l.chosen, func(a, b funcs.Func) int { return cmp.Compare(a.Start, b.Start) })
		l.chosen = slices.Compact(l.chosen)
		return nil
	}
	f, found := table.At(addr)
	switch {
	case isAddress && found:
		l.chosen, l.mark = []funcs.Func{f}, addr
		return nil
	case isAddress && (l.At[0] <= '9' || strings.Contains(l.At, "+")):
		return fmt.Errorf("has no function at %#x", addr)
	}
	return match.NoFunction(l.file, l.At)
}

// name is the one that reports use.
func (l *lister) name(f funcs.Func) string { return symbolize.Start(l.module, f.Name, f.Start).Name() }

// title is the name, and that of a cold part's function.
func (l *lister) title(f funcs.Func) string {
	if f.Parent != 0 {
		if parent, ok := funcs.Of(l.file).At(f.Parent); ok {
			return l.name(f) + " (cold part of " + l.name(parent) + ")"
		}
	}
	return l.name(f)
}

// source says what gave a function's bounds.
func (l *lister) source(f funcs.Func) string {
	if f.Name != "" {
		return "symbol"
	}
	if _, ok := flow.Of(l.file).Tabled(f.Start); ok {
		return "table"
	}
	return "code"
}

// Functions writes the functions of a file to out.
func Functions(out io.Writer, file *image.File, opts Options) error {
	if head, _ := file.Bytes(0, filekind.HeadSize); file.Format == image.FormatFlat {
		if kind, ok := filekind.Of(head); ok {
			return fmt.Errorf("%s: %w", file.Path, kind.Instead("an ELF or PE file", "name a program or a library"))
		}
	}
	// Code that can't be analysed may still have symbols and tables.
	problem := flow.Of(file).Check()
	if problem != nil && len(funcs.Of(file).All()) == 0 {
		return problem
	}
	if problem == nil && opts.At == "" {
		if _, err := flow.Of(file).Rest(); err != nil {
			return err
		}
	}
	l, err := newLister(out, file, opts)
	if err != nil {
		return err
	}
	if len(l.chosen) == 0 {
		return errors.New(file.Path + ": holds no functions")
	}
	l.functions()
	return l.out.Flush()
}
