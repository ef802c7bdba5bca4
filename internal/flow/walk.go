package flow

import "github.com/backtrail/backtrail/x86"

// edge says how control gets from one block to another.
type edge uint8

const (
	byFall edge = iota
	byReturn
	byBranch
	byJump
	byTable
)

// arrival is an edge with the machine's state on it.
type arrival struct {
	state
	from, to int32
	edge     edge
}

// walker claims the blocks that a function reaches. Its slices are reused.
type walker struct {
	*Analysis
	id       int32
	function *function

	work    []arrival // claimed, and yet to be run
	returns []arrival // from calls that may not return; these wait for better evidence
	jumps   []arrival // that may be tail calls
	tables  map[value]bool
	list    []int32
	cuts    []int32 // calls that were taken not to return, since the first walk from this block

	findings
}

// findings is what a walk learned besides its blocks.
type findings struct {
	faults    int     // contradictions that no guess explains
	surplus   int32   // the most that it popped beyond the return address before a computed jump
	again     bool    // a guess was withdrawn, so the walk must be repeated
	joined    int32   // a function into whose middle the walk led, or none
	doubted   []int32 // blocks whose frame is contradicted
	tails     []int32 // blocks that start other functions
	disputed  []int32 // blocks that another function must give up
	revisited []int32 // blocks of other functions that this one jumps to
}

// walk claims for function id all that block b leads to.
func (w *walker) walk(id, b int32, f *Frame) {
	w.id, w.function = id, &w.functions[id]
	w.findings = findings{joined: none, doubted: w.doubted[:0], tails: w.tails[:0], disputed: w.disputed[:0], revisited: w.revisited[:0]}
	if len(w.tables) > 0 {
		w.tables = map[value]bool{}
	}
	w.claim(&arrival{w.resume(f), none, b, byJump})
	for {
		if n := len(w.work) - 1; n >= 0 {
			a := w.work[n]
			w.work = w.work[:n]
			w.run(&a)
		} else if n := len(w.returns) - 1; n >= 0 {
			a := w.returns[n]
			w.returns = w.returns[:n]
			w.settleReturn(&a)
		} else if !w.settleJumps() {
			return
		}
	}
}

func (w *walker) claim(a *arrival) {
	b, f := &w.blocks[a.to], w.function
	b.owner, b.via, b.prior, f.last = w.id, a.from, f.last, a.to
	b.flags &^= walkFlags | padding
	if a.edge == byReturn {
		b.flags |= afterCall
	}
	if a.from != none && w.frames[w.blocks[a.from].frame] == a.Frame {
		b.frame = w.blocks[a.from].frame
	} else {
		b.frame = w.intern(&a.Frame)
	}
	if b.is(junk) {
		w.faults++
	}
	w.spanOf(a.to).add(a.to)
	w.work = append(w.work, *a)
	w.budget -= w.effort(a.to)
}

// spanOf returns the extent of the function's blocks in its own zone, or elsewhere.
func (w *walker) spanOf(b int32) *span {
	if w.blocks[b].zone == w.blocks[w.function.entry].zone {
		return &w.function.home
	}
	return &w.function.away
}

// run executes the block at which a arrives, and follows its edges.
func (w *walker) run(a *arrival) {
	var inst x86.Inst
	var loopEnd value
	s, from := &a.state, a.to
	b := &w.blocks[from]
	if b.is(probes) {
		loopEnd = w.enterLoop(s, from)
	}
	w.execute(s, from, &inst, nil)
	a.from = from
	switch b.exit {
	case falls:
		w.follow(a, w.after(from), byFall)
	case branches:
		switch {
		case b.is(probes):
			s.set(sp, loopEnd)
		case s.cloned && w.forkThread(a, &inst):
			return
		default:
			w.follow(a, b.target, byBranch)
		}
		w.follow(a, w.after(from), byFall)
	case jumps:
		w.follow(a, b.target, byJump)
	case calls:
		if b.is(deadEnd) {
			return
		}
		if b.is(blind) {
			b.pops = w.guessPops(s, from, &inst)
		}
		w.finishCall(s, from, &inst)
		w.follow(a, w.after(from), byReturn)
	case switches:
		w.surplus = max(w.surplus, s.surplus())
		w.followTable(a, w.destination(s, &inst, w.blocks[from+1].start))
	case returns, forwards:
		// The i386 dynamic linker's resolver jumps by a return that drops three words.
		if inst.Opcode == 0xc2 && inst.Imm == 12 && s.SP.FromCFA() && !s.atEntry() {
			s.addSP(16)
			w.surplus = max(w.surplus, s.surplus())
		}
		w.leave(a)
	}
}

// forkThread follows the branch after clone, on one side of which is a new
// thread: it clears the frame pointer and calls through a pointer.
func (w *walker) forkThread(a *arrival, jump *x86.Inst) bool {
	child, parent := w.blocks[a.from].target, w.after(a.from)
	if jump.Opcode&15 == 5 { // jne
		child, parent = parent, child
	}
	if jump.Opcode&14 != 4 || child == none || !w.blocks[child].is(imports) || w.blocks[child].exit != calls {
		return false
	}
	var written x86.RegSet
	for _, inst := range w.instructions(w.widen(w.blocks[child].start), w.widen(w.blocks[child+1].start)) {
		written |= inst.Writes()
	}
	if written&(1<<fp) == 0 {
		return false
	}
	a.cloned = false
	w.follow(a, parent, byBranch)
	thread := w.entryFrame()
	thread.Outermost = true
	a.state = w.resume(&thread)
	w.follow(a, child, byBranch)
	return true
}

func (w *walker) followTable(a *arrival, table value) {
	if w.tables[table] {
		return
	}
	w.list = w.cases(w.list[:0], table)
	if len(w.list) == 0 && table.kind == element && w.word == 4 { // the GOT's address came from memory
		w.list = w.cases(w.list, value{n: w.got + table.n, kind: element, size: table.size})
	}
	w.budget -= len(w.list) / 16
	if len(w.list) == 0 {
		w.blocks[a.from].flags |= unsolved
		w.function.unsolved = true
		w.function.dispatches = w.function.dispatches || !a.atEntry()
		return
	}
	if w.tables[table] = true; a.atEntry() && w.areFunctions(w.list, a.from, table) {
		w.blocks[a.from].flags |= unsolved
		w.function.unsolved = true
		return
	}
	for _, to := range w.list {
		w.blocks[to].flags |= listed
		w.follow(a, to, byTable)
	}
}

// leave checks the stack where control leaves the function. If it is too deep,
// a call may have run on into the next function, which left it as it found it.
func (w *walker) leave(a *arrival) {
	if a.atEntry() || a.Outermost || !a.SP.FromCFA() {
		return
	}
	for b := a.from; b != none && w.blocks[b].owner == w.id; b = w.blocks[b].via {
		if w.budget--; w.blocks[b].is(afterCall) && w.frames[w.blocks[b].frame].SP == a.SP && !w.startsOddly(b, false) {
			w.withdraw(b)
			return
		}
	}
	w.faults++
}

// withdraw decides that the call which led to block b does not return.
func (w *walker) withdraw(b int32) {
	w.cut(w.blocks[b].via)
	w.again = true
}

func (w *walker) cut(call int32) {
	if !w.blocks[call].is(deadEnd) {
		w.blocks[call].flags |= deadEnd
		w.cuts = append(w.cuts, call)
	}
}

func (w *walker) follow(a *arrival, to int32, e edge) {
	if to == none {
		return
	}
	a.to, a.edge = to, e
	switch t := &w.blocks[to]; {
	case t.is(void):
	case t.is(called):
		if e == byJump && !t.is(final|resolver) {
			w.leave(a)
		}
	case t.owner != none:
		w.meet(a)
	case e == byReturn && (t.is(jumpedTo|taken) || to != a.from+1):
		w.returns = append(w.returns, *a)
	case e == byFall && t.is(declared) && !t.is(cold) && a.atEntry():
		w.tails = append(w.tails, to)
	case e == byFall && t.is(taken) && w.padded(to) && !t.is(nearJump):
		w.returns = append(w.returns, *a)
	case (e == byTable || e == byFall && w.blocks[a.from].is(filler)) && w.aligned(to) && !t.is(nearJump) && !a.atEntry() && w.hasPrologue(to):
		// clang points what can't happen at the end of the function.
	case e == byFall && w.blocks[a.from].is(filler) && w.aligned(to) && t.is(taken) && !t.is(listed|nearJump):
		w.returns = append(w.returns, *a)
	case a.atEntry() && (e == byJump || e == byBranch && t.is(taken|declared)):
		w.jumps = append(w.jumps, *a)
	default:
		w.claim(a)
	}
}

// meet checks an edge to a block that is claimed already.
func (w *walker) meet(a *arrival) {
	t := &w.blocks[a.to]
	agrees := w.frames[t.frame].agrees(&a.Frame)
	if t.owner == w.id {
		switch {
		case agrees:
		case a.edge == byReturn:
			w.cut(a.from)
		case t.is(afterCall):
			w.withdraw(a.to)
		case a.edge == byTable: // the table was taken to be longer than it is
		default:
			w.faults++
			w.doubted = append(w.doubted, a.to)
		}
		return
	}
	isEntry := w.functions[t.owner].entry == a.to
	switch {
	case a.edge == byReturn || a.Outermost:
	case isEntry && agrees:
	case a.edge == byFall && (isEntry || !agrees):
	case isEntry && (a.edge != byTable || !t.is(declared)), t.is(afterCall) && w.blocks[w.functions[t.owner].entry].zone != w.blocks[a.from].zone && (!a.atEntry() || !w.startsOddly(a.to, false)):
		w.disputed = append(w.disputed, a.to)
	case a.edge == byTable:
	case agrees:
		w.joined, w.revisited = t.owner, append(w.revisited, a.to)
	default:
		w.joined = t.owner
		w.faults++
	}
}
