package source

import (
	"cmp"
	"path"
	"slices"
	"sort"
)

// A lineTable is a unit's line number program, run to its end.
type lineTable struct {
	files     []sourceFile // by number
	dirs      []value
	data      []byte // the program, which may hold the names
	sequences []sequence
}

type sourceFile struct {
	name value
	dir  uint64
}

// A sequence is the rows of one stretch of code.
type sequence struct {
	span
	rows []row
}

type row struct {
	addr       uint64
	file, line uint32
	statement  bool
}

// lineHeader is what a program needs of its header.
type lineHeader struct {
	step, lineRange, opcodeBase uint64
	lineBase                    int8
	statement                   bool // what rows start as
	operands                    []byte
}

func (u *unit) lineTable() *lineTable {
	if u.lines != nil {
		return u.lines
	}
	u.lines = &lineTable{}
	offset := u.root.values[attrLines]
	if offset.class != constant {
		return u.lines
	}
	c := u.cursor(u.lineSection, offset.n, 12)
	length, _ := c.length()
	c = u.cursor(u.lineSection, offset.n, uint64(c.at)+min(length, u.lineSection.Size()))
	u.lines.data = c.data
	if header := u.lines.readHeader(&c, u); !c.failed {
		u.lines.run(&c, header)
	}
	if c.failed {
		u.damaged(".debug_line")
	}
	return u.lines
}

func (t *lineTable) readHeader(c *cursor, u *unit) (h lineHeader) {
	e := u.encoding
	_, e.offsetSize = c.length()
	if e.version = c.uint(2); e.version >= 5 {
		e.addrSize = c.uint(1)
		c.byte() // the size of a segment selector
	}
	size := c.uint(e.offsetSize)
	start := c.at
	if h.step = c.uint(1); e.version >= 4 {
		c.byte() // operations in an instruction
	}
	h.statement = c.byte() != 0
	h.lineBase, h.lineRange, h.opcodeBase = int8(c.byte()), c.uint(1), c.uint(1)
	h.operands = c.take(h.opcodeBase - 1)
	if e.version >= 5 {
		for _, dir := range readFileList(c, &e) {
			t.dirs = append(t.dirs, dir.name)
		}
		t.files = readFileList(c, &e)
	} else {
		const formString = 0x08
		t.dirs, t.files = []value{{}}, []sourceFile{{}}
		for c.more() && c.data[c.at] != 0 {
			t.dirs = append(t.dirs, c.value(formString, &e))
		}
		for c.byte(); c.more() && c.data[c.at] != 0; {
			t.files = append(t.files, sourceFile{c.value(formString, &e), c.uleb()})
			c.uleb() // its time
			c.uleb() // its size
		}
	}
	if c.failed || h.lineRange == 0 || e.version < 2 || e.version > 5 {
		c.fail()
		return h
	}
	c.at = start
	c.take(size)
	return h
}

func readFileList(c *cursor, e *encoding) (files []sourceFile) {
	const contentPath, contentDirectory = 1, 2
	type column struct{ content, form uint64 }
	columns := make([]column, c.byte())
	for i := range columns {
		columns[i] = column{c.uleb(), c.uleb()}
	}
	for count := min(c.uleb(), uint64(len(c.data))); count > 0 && !c.failed; count-- {
		var file sourceFile
		for _, column := range columns {
			switch v := c.value(column.form, e); column.content {
			case contentPath:
				file.name = v
			case contentDirectory:
				file.dir = v.n
			}
		}
		files = append(files, file)
	}
	return files
}

func (t *lineTable) run(c *cursor, h lineHeader) {
	const endSequence, setAddress = 1, 2
	initial := row{file: 1, line: 1, statement: h.statement}
	rows, first, now := make([]row, 0, len(c.data)/4), 0, initial
	for c.more() {
		op := uint64(c.byte())
		if op >= h.opcodeBase {
			op -= h.opcodeBase
			now.addr += op / h.lineRange * h.step
			now.line += uint32(int64(h.lineBase) + int64(op%h.lineRange))
			rows = append(rows, now)
			continue
		}
		switch op { // DW_LNS_*
		case 0:
			extended := cursor{data: c.take(c.uleb()), big: c.big}
			switch extended.byte() {
			case endSequence:
				if first < len(rows) && add(nil, rows[first].addr, now.addr) != nil {
					t.sequences = append(t.sequences, sequence{span{rows[first].addr, now.addr}, rows[first:]})
				}
				first, now = len(rows), initial
			case setAddress:
				now.addr = extended.uint(uint64(min(len(extended.data)-1, 8)))
			}
		case 1: // copy
			rows = append(rows, now)
		case 2: // advance_pc
			now.addr += c.uleb() * h.step
		case 3: // advance_line
			now.line += uint32(c.sleb())
		case 4: // set_file
			now.file = uint32(c.uleb())
		case 6: // negate_stmt
			now.statement = !now.statement
		case 8: // const_add_pc
			now.addr += (255 - h.opcodeBase) / h.lineRange * h.step
		case 9: // fixed_advance_pc
			now.addr += c.uint(2)
		default:
			for range h.operands[op-1] {
				c.uleb()
			}
		}
	}
	if first < len(rows) { // the last sequence has no end
		c.fail()
	}
	slices.SortStableFunc(t.sequences, func(a, b sequence) int { return cmp.Compare(a.start, b.start) })
}

// at returns the last row that starts at or before addr.
func (t *lineTable) at(addr uint64) (row, bool) {
	i := sort.Search(len(t.sequences), func(i int) bool { return t.sequences[i].start > addr })
	if i == 0 || !t.sequences[i-1].holds(addr) {
		return row{}, false
	}
	rows := t.sequences[i-1].rows
	return rows[max(0, sort.Search(len(rows), func(i int) bool { return rows[i].addr > addr })-1)], true
}

// fileName returns the path of a file of the unit's line table, or "".
func (u *unit) fileName(number uint64) string {
	t := u.lineTable()
	if number >= uint64(len(t.files)) || t.files[number].name.class == absent {
		return ""
	}
	file := t.files[number]
	name := u.string(file.name, t.data)
	under := func(dir string) {
		if !path.IsAbs(name) {
			name = path.Join(dir, name)
		}
	}
	if file.dir > 0 && file.dir < uint64(len(t.dirs)) {
		under(u.string(t.dirs[file.dir], t.data))
	}
	// Directory 0 is that of the compilation.
	home := u.string(u.root.values[attrDirectory], u.data)
	if home == "" && len(t.dirs) > 0 {
		home = u.string(t.dirs[0], t.data)
	}
	under(home)
	return name
}
