package source

import (
	"fmt"
	"math"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/innards"
)

// Row is the code from Start up to End, which may be none, and the line that it is for.
type Row struct {
	Start, End uint64
	File       string
	Line       int
	// Statement marks a row that starts where a breakpoint on the line belongs.
	Statement bool
}

// Unit is the line table of a compilation unit.
type Unit struct {
	Rows []Row
	// Declared has the line that declares a function, by the address of its entry.
	Declared map[uint64]int
}

// Units calls visit for each compilation unit that has a line table. Damage costs
// only what it touches, and the error tells of the first.
func Units(file *image.File, visit func(*Unit)) error {
	r := newReader(file)
	if !r.info.Exists() || innards.Of(file).Relocatable() {
		return nil
	}
	r.findStarts(r.info.Size())
	tables := map[uint64]bool{} // type units and partial ones share those of others
	for _, offset := range r.starts[:len(r.starts)-1] {
		u := r.readUnit(offset, math.MaxUint64)
		if u == nil || u.root.shape == nil || u.root.shape.tag != tagCompileUnit && u.root.shape.tag != tagSkeletonUnit {
			continue
		}
		if table := u.root.values[attrLines].n; !tables[table] {
			tables[table] = true
			if rows := u.rows(); len(rows) > 0 {
				visit(&Unit{rows, u.declarations()})
			}
		}
	}
	if r.err != nil {
		return fmt.Errorf("%s: debug information: %w", file.Path, r.err)
	}
	return nil
}

func (u *unit) rows() (all []Row) {
	names := map[uint32]string{}
	for _, s := range u.lineTable().sequences {
		for i, row := range s.rows {
			name, ok := names[row.file]
			if !ok {
				name = u.fileName(uint64(row.file))
				names[row.file] = name
			}
			end := s.end
			if i+1 < len(s.rows) {
				end = min(s.rows[i+1].addr, end)
			}
			if name != "" && row.line > 0 && row.line <= math.MaxInt32 && s.holds(row.addr) && row.addr <= end {
				all = append(all, Row{row.addr, end, name, int(row.line), row.statement})
			}
		}
	}
	return all
}

func (u *unit) declarations() map[uint64]int {
	lines := map[uint64]int{}
	var e, origin entry
	for c := u.from(u.first); c.more(); {
		if !u.read(&c, &e) {
			u.damaged(".debug_info")
			break
		}
		if e.shape == nil || e.shape.tag != tagSubprogram {
			continue
		}
		spans := u.spans(&e)
		if len(spans) == 0 {
			continue
		}
		// A function that was also inlined has its line in the entry that the copies share.
		line, link := e.values[attrDeclLine], e.values[attrOrigin]
		if line.class == absent && link.class == unitReference && link.n < uint64(len(u.data)) {
			if at := u.from(int(link.n)); u.read(&at, &origin) {
				line = origin.values[attrDeclLine]
			}
		}
		if line.class == constant && line.n <= math.MaxInt32 {
			lines[spans[0].start] = int(line.n)
		}
	}
	return lines
}
