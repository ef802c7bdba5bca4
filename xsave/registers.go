package xsave

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"sync"
)

// A Register describes one that an area can hold.
type Register struct {
	// Name is in lower case: "fcw", "st0", "xmm3", "zmm31", "k1", "rtit_ctl".
	Name string
	// Size is in bytes.
	Size int
	// Component holds its highest bytes: AVX for ymm0, whose low half is SSE's.
	Component Component
	// LongMode says that 32-bit code cannot reach it.
	LongMode bool
}

// A piece is some of a register's bytes. Offsets of x87 and SSE count from the
// area's start, and others from their component's.
type piece struct {
	component    Component
	offset, size int
}

type definition struct {
	Register
	pieces []piece
}

type catalog struct {
	list   []definition
	byName map[string]int
}

func (c *catalog) add(name string, longMode bool, pieces ...piece) {
	r := Register{Name: name, Component: pieces[len(pieces)-1].component, LongMode: longMode}
	for _, p := range pieces {
		r.Size += p.size
	}
	c.byName[name] = len(c.list)
	c.list = append(c.list, definition{r, pieces})
}

// addWords adds 64-bit registers that follow each other.
func (c *catalog) addWords(component Component, names ...string) {
	for i, name := range names {
		c.add(name, component == APX, piece{component, 8 * i, 8})
	}
}

func (c *catalog) addVectors(prefix string, size int) {
	for i, name := range numbered(prefix, 0, 16) {
		pieces := []piece{{SSE, xmmOffset + 16*i, 16}, {AVX, 16 * i, 16}, {ZMMHi256, 32 * i, 32}}
		c.add(name, i >= 8, pieces[:size/32+1]...)
	}
	for i, name := range numbered(prefix, 16, 32) {
		c.add(name, true, piece{Hi16ZMM, 64 * i, size})
	}
}

func numbered(prefix string, from, to int) (names []string) {
	for i := from; i < to; i++ {
		names = append(names, prefix+strconv.Itoa(i))
	}
	return names
}

var registers = sync.OnceValue(func() *catalog {
	c := &catalog{byName: map[string]int{}}
	c.add("fcw", false, piece{X87, 0, 2})
	c.add("fsw", false, piece{X87, 2, 2})
	c.add("ftw", false, piece{X87, 4, 1})
	c.add("fop", false, piece{X87, 6, 2})
	c.add("fip", false, piece{X87, 8, 8})
	c.add("fdp", false, piece{X87, 16, 8})
	for i, name := range numbered("st", 0, 8) {
		c.add(name, false, piece{X87, stOffset + 16*i, 10})
	}
	c.add("mxcsr", false, piece{SSE, mxcsrOffset, 4})
	c.add("mxcsr_mask", false, piece{SSE, mxcsrOffset + 4, 4})
	c.addVectors("xmm", 16)
	c.addVectors("ymm", 32)
	c.addVectors("zmm", 64)
	c.addWords(Opmask, numbered("k", 0, 8)...)
	for i, name := range numbered("bnd", 0, 4) {
		c.add(name, false, piece{MPXBounds, 16 * i, 16})
	}
	c.addWords(MPXConfig, "bndcfgu", "bndstatus")
	c.addWords(PT, ptNames[:]...)
	c.add("pkru", false, piece{PKRU, 0, 4})
	c.addWords(PASID, "pasid")
	c.addWords(CETUser, "u_cet", "pl3_ssp")
	c.addWords(CETSupervisor, "pl0_ssp", "pl1_ssp", "pl2_ssp")
	c.addWords(HDC, "pm_ctl1")
	c.addWords(UINTR, "uintr_handler", "uintr_stackadjust", "uintr_misc", "uintr_pd", "uintr_rr", "uintr_tt")
	c.addWords(LBR, "lbr_ctl", "lbr_depth", "ler_from_ip", "ler_to_ip", "ler_info")
	c.addWords(HWP, "hwp_request")
	c.add("tilecfg", true, piece{TileConfig, 0, 64})
	for i, name := range numbered("tmm", 0, 8) {
		c.add(name, true, piece{TileData, 1024 * i, 1024})
	}
	c.addWords(APX, numbered("r", 16, 32)...)
	return c
})

func (d *definition) components() (m Mask) {
	for _, p := range d.pieces {
		m |= 1 << p.component
	}
	return m
}

func define(name string) (*definition, error) {
	c := registers()
	if i, ok := c.byName[name]; ok {
		return &c.list[i], nil
	}
	return nil, fmt.Errorf("no XSAVE component has a register %q", name)
}

// All yields each register that the state has, and its value. A vector register
// comes once for each width: xmm0, ymm0 and zmm0.
func (s *State) All() iter.Seq2[Register, []byte] {
	return func(yield func(Register, []byte) bool) {
		for _, d := range registers().list {
			if d.components()&^s.present == 0 && !yield(d.Register, s.read(&d)) {
				return
			}
		}
	}
}

// Get returns a copy of a register's bytes, least significant first.
func (s *State) Get(name string) ([]byte, error) {
	d, err := define(name)
	if err != nil {
		return nil, err
	}
	if missing := d.components() &^ s.present; missing != 0 {
		return nil, fmt.Errorf("register %s was not saved: the XSAVE area lacks %v", name, missing)
	}
	return s.read(d), nil
}

func (s *State) read(d *definition) []byte {
	value := make([]byte, d.Size)
	rest := value
	for _, p := range d.pieces {
		if bytes := s.bytes(p.component); bytes != nil {
			copy(rest[:p.size], bytes[p.offset:])
		}
		rest = rest[p.size:]
	}
	return value
}

func (s *State) bytes(c Component) []byte {
	if c < firstExtended {
		return s.legacy[:]
	}
	return s.extended[c]
}

// Set changes a register, and adds the components that it is part of. The value
// must have the register's size.
func (s *State) Set(name string, value []byte) error {
	d, err := define(name)
	if err != nil {
		return err
	}
	if len(value) != d.Size {
		return fmt.Errorf("register %s has %d bytes, not %d", name, d.Size, len(value))
	}
	s.resetLegacy(d.components() &^ s.present)
	s.present |= d.components()
	for _, p := range d.pieces {
		if c := p.component; c >= firstExtended {
			// A copy of the State may share the old bytes.
			if s.extended[c] = slices.Clone(s.extended[c]); s.extended[c] == nil {
				s.extended[c] = make([]byte, architecture[c].used)
			}
		}
		value = value[copy(s.bytes(p.component)[p.offset:][:p.size], value):]
	}
	return nil
}
