// Package kallsyms reads Linux's lists of its own symbols and modules.
package kallsyms

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/backtrail/backtrail/image"
)

// A Table holds the symbols of code, each with only its Start. The key is the
// module's name in brackets, or "" for the kernel itself.
type Table map[string][]image.Symbol

// Parse reads lines such as "ffffffffc0a01010 t name\t[module]". It leaves out
// symbols whose address is hidden, and lines that it can't read.
func Parse(text string) Table {
	table := Table{}
	for line := range strings.Lines(text) {
		digits, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		kind, rest, _ := strings.Cut(rest, " ")
		name, module, _ := strings.Cut(rest, "\t")
		addr, err := strconv.ParseUint(digits, 16, 64)
		// On some machines the kernel's first address is named as data.
		if err == nil && addr != 0 && name != "" && (len(kind) == 1 && strings.ContainsAny(kind, "tTwW") || name == "_text") {
			table[module] = append(table[module], image.Symbol{Start: addr, Name: name})
		}
	}
	for _, list := range table {
		slices.SortStableFunc(list, func(a, b image.Symbol) int { return cmp.Compare(a.Start, b.Start) })
	}
	return table
}

// Addr returns the address of one of the kernel's own symbols, or 0.
func (t Table) Addr(name string) uint64 {
	if i := slices.IndexFunc(t[""], func(s image.Symbol) bool { return s.Name == name }); i >= 0 {
		return t[""][i].Start
	}
	return 0
}

// Functions returns those of a module that lie in size bytes from start, counted
// from there. Each reaches to the next. Of aliases the last comes first, which
// is the one that perf shows.
func (t Table) Functions(module string, start, size uint64) (list []image.Symbol) {
	end := size
	for _, s := range slices.Backward(t[module]) {
		if s.Start < start || s.Start-start >= size {
			continue
		}
		if n := len(list); n > 0 && list[n-1].Start > s.Start-start {
			end = list[n-1].Start
		}
		list = append(list, image.Symbol{Start: s.Start - start, End: end, Name: s.Name})
	}
	slices.SortStableFunc(list, func(a, b image.Symbol) int { return cmp.Compare(a.Start, b.Start) })
	return list
}

// A Module is a loaded kernel module. Its size includes data, which may lie elsewhere.
type Module struct {
	Name       string // in brackets
	Addr, Size uint64
}

// ParseModules reads lines such as "name 16384 0 - Live 0xffffffffc0a01000",
// and returns the modules by address.
func ParseModules(text string) (list []Module) {
	for line := range strings.Lines(text) {
		var m Module
		var unused string
		if n, _ := fmt.Sscan(line, &m.Name, &m.Size, &unused, &unused, &unused, &m.Addr); n == 6 && m.Addr != 0 {
			m.Name = "[" + m.Name + "]"
			list = append(list, m)
		}
	}
	slices.SortFunc(list, func(a, b Module) int { return cmp.Compare(a.Addr, b.Addr) })
	return list
}
