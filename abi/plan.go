package abi

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Plan says where the arguments and results of one signature lie. Make it once, and
// read through it at every call. Reading is safe for concurrent use.
type Plan struct {
	Arch          Arch
	Args, Results []Location
	// MaxString bounds the bytes read of each string. NewPlan sets it to 4096.
	MaxString int
}

// Location says where one argument or result lies.
type Location struct {
	Type Type
	// Place holds the value, or the low half if High is used, or a string's address.
	Place Place
	// High holds the high half of a 64-bit integer in two 32-bit registers.
	High Place
	// Length holds the length of a Go string.
	Length Place
}

// Place is a register or some bytes of the stack. The zero value is no place.
type Place struct {
	// Register is a name that [Registers.Uint] takes, or "" for the stack. The value
	// is in its low bytes, except that s390 keeps a float in the high half.
	Register string
	// Offset is from the stack pointer at the function's first instruction.
	Offset int64
	// Size is in bytes.
	Size int

	slot  slot
	float bool
}

func (p Place) String() string {
	if p.Register != "" || p.Size == 0 {
		name, _, _ := strings.Cut(p.Register, ".")
		return name
	}
	return "[sp+" + strconv.FormatInt(p.Offset, 10) + "]"
}

func (l Location) String() string {
	switch {
	case l.High.Size != 0:
		return l.High.String() + ":" + l.Place.String()
	case l.Length.Size != 0:
		return l.Place.String() + "," + l.Length.String()
	}
	return l.Place.String()
}

// NeedFloat says whether reading any of the locations needs the [Float] set.
func NeedFloat(locations []Location) bool {
	return slices.ContainsFunc(locations, func(l Location) bool { return l.Place.float })
}

const defaultMaxString = 4096

// NewPlan lays out a function's arguments and results. It fails if the target lacks
// the convention, or the convention can't pass the types.
func NewPlan(arch Arch, c Convention, args, results []Type) (*Plan, error) {
	a, err := newAllocator(arch, c)
	if err != nil {
		return nil, err
	}
	p := &Plan{Arch: arch, MaxString: defaultMaxString}
	if p.Args, err = a.placeAll("argument", args); err != nil {
		return nil, err
	}
	if len(results) > 1 && !a.golang {
		return nil, fmt.Errorf("the %v convention has one result, not %d", c, len(results))
	}
	a.startResults()
	if p.Results, err = a.placeAll("result", results); err != nil {
		return nil, err
	}
	return p, nil
}

// An allocator hands out registers and stack, as a compiler would.
type allocator struct {
	rules
	arch               Arch
	convention         Convention
	freeInt, freeFloat []string
	next               int64 // on the stack
}

func newAllocator(arch Arch, c Convention) (*allocator, error) {
	r, ok := rulesOf(arch, c)
	if !ok {
		return nil, fmt.Errorf("the %v convention does not exist on %v", c, arch)
	}
	return &allocator{r, arch, c, strings.Fields(r.ints), strings.Fields(r.floats), int64(r.stack)}, nil
}

func (a *allocator) startResults() {
	a.freeInt, a.freeFloat = strings.Fields(a.intResults), strings.Fields(a.floatResults)
	a.next = alignUp(a.next, a.arch.WordSize())
	a.pairs = true
}

func (a *allocator) placeAll(what string, list []Type) ([]Location, error) {
	locations := make([]Location, len(list))
	for i, t := range list {
		var err error
		if locations[i], err = a.place(t); err != nil {
			return nil, fmt.Errorf("%s %d: %w", what, i+1, err)
		}
	}
	return locations, nil
}

func (a *allocator) place(t Type) (Location, error) {
	if !t.valid() {
		return Location{}, fmt.Errorf("no type has the number %d", t)
	}
	size := t.facts().size
	if size == 0 || a.golang && (t == Int || t == UInt) {
		size = a.arch.WordSize()
	}
	if l, ok := a.inRegisters(t, size); ok {
		return l, nil
	}
	if a.noStack {
		return Location{}, fmt.Errorf("a system call on %v has no register for this %v", a.arch, t)
	}
	l := Location{Type: t, Place: a.onStack(size)}
	if a.golang && t == Str {
		l.Length = a.onStack(size)
	}
	return l, nil
}

func (a *allocator) inRegisters(t Type, size int) (l Location, ok bool) {
	l.Type = t
	word := a.arch.WordSize()
	switch {
	case t.isFloat():
		if ok = len(a.freeFloat) > 0; ok {
			l.Place = a.take(&a.freeFloat, size)
			l.Place.float = true
		}
	case a.golang && t == Str:
		if ok = len(a.freeInt) >= 2; ok {
			l.Place = a.take(&a.freeInt, word)
			l.Length = a.take(&a.freeInt, word)
		}
	case size <= word:
		if ok = len(a.freeInt) > 0; ok {
			l.Place = a.take(&a.freeInt, size)
		}
	case a.pairs && len(a.freeInt) >= 2:
		l.Place = a.take(&a.freeInt, word)
		l.High = a.take(&a.freeInt, word)
		if a.arch.bigEndian() {
			l.Place, l.High = l.High, l.Place
		}
		ok = true
	default:
		// It goes wholly to the stack, and still uses up the registers.
		a.freeInt = nil
	}
	if a.positional {
		left := min(len(a.freeInt), len(a.freeFloat))
		a.freeInt, a.freeFloat = a.freeInt[len(a.freeInt)-left:], a.freeFloat[len(a.freeFloat)-left:]
	}
	return l, ok
}

func (a *allocator) take(free *[]string, size int) Place {
	name := (*free)[0]
	*free = (*free)[1:]
	return Place{Register: name, Size: size, slot: a.arch.file().byName[name].slot}
}

func (a *allocator) onStack(size int) Place {
	word := a.arch.WordSize()
	room := int64(max(size, word))
	if a.golang {
		a.next, room = alignUp(a.next, min(size, word)), int64(size)
	}
	p := Place{Offset: a.next, Size: size}
	if a.arch.bigEndian() {
		p.Offset += room - int64(size)
	}
	a.next += room
	return p
}

func alignUp(n int64, to int) int64 { return (n + int64(to) - 1) &^ (int64(to) - 1) }

// Arg reads the argument at a position, from 1, at a function's first instruction.
// With no signature to go by, it takes each earlier argument for a long, or for a
// double if t is a floating-point type. [Native] in a 32-bit x86 kernel is [Regparm3].
func (r *Registers) Arg(c Convention, position int, t Type, memory Memory) (Value, error) {
	if r == nil || r.arch == UnknownArch {
		return Value{}, fmt.Errorf("argument %d is %w: there are none", position, ErrAbsent)
	}
	if position < 1 {
		return Value{}, fmt.Errorf("position %d is %w: arguments count from 1", position, ErrOffset)
	}
	if c == Native && r.arch == I386 && r.Context() == Kernel {
		c = Regparm3
	}
	a, err := newAllocator(r.arch, c)
	if err != nil {
		return Value{}, err
	}
	earlier, size := Long, r.arch.WordSize()
	if t.isFloat() {
		earlier, size = Float64, 8
	}
	// No convention has more registers than this, and the rest is arithmetic.
	placed := min(position-1, NumRegs)
	for range placed {
		_, _ = a.place(earlier) // if this fails, so does the next
	}
	a.next += min(int64(position-1-placed), 1<<59) * int64(size)
	l, err := a.place(t)
	if err != nil {
		return Value{}, fmt.Errorf("argument %d: %w", position, err)
	}
	p := Plan{Arch: r.arch, Args: []Location{l}, MaxString: defaultMaxString}
	return p.ReadArgs(nil, r, memory)[0], nil
}
