package pt

// cycleUse says what takeSteps does with a CYC packet.
type cycleUse uint8

const (
	stopsAtCycles cycleUse = iota
	sumsCycles
	logsCycles
)

const maxLoggedCYCs = 64

// cycleLog holds the CYC packets that takeSteps has passed.
type cycleLog struct {
	use     cycleUse
	sum     uint64
	count   int // of packets
	entries [maxLoggedCYCs]loggedCYC
}

type loggedCYC struct {
	index        int // of the packet
	runs, cycles uint32
}

// ovf is the two bytes of an OVF packet, which can cut a CYC short: see erratum SKD007.
const ovf = 0xf302

// shortCYC reads a CYC of one or two bytes, or else returns a size of 0.
func shortCYC(data []byte) (cycles uint64, size int) {
	switch {
	case data[0]&4 == 0:
		return uint64(data[0] >> 3), 1
	case data[1]&1 == 0 && le.Uint16(data[1:]) != ovf:
		return uint64(data[0]>>3) | uint64(data[1]>>1)<<5, 2
	}
	return 0, 0
}

// expectCycles prepares the log for takeSteps.
func (f *follower) expectCycles() {
	log := &f.cycles
	switch {
	case f.context.Until != 0 && f.graph.hasKernel: // any may tell that the kernel has switched threads
		log.use = stopsAtCycles
	case f.config.Detail != Timed:
		log.use = sumsCycles
	case len(f.batch.Events) < batchEvents:
		log.use = logsCycles
	default:
		log.use = stopsAtCycles
	}
}

// applyCycles empties the log, exactly as handling each packet would have.
func (f *follower) applyCycles(base int64) {
	log, b := &f.cycles, f.batch
	if log.use == sumsCycles {
		f.timer.addCycles(log.sum)
		log.count = 0
	}
	for _, logged := range log.entries[:log.count] {
		before := f.timer.now
		if f.timer.addCycles(uint64(logged.cycles)); f.timer.now == before {
			continue
		}
		if n := len(b.Events) - 1; n < 0 || b.Events[n].Kind != Tick || b.Events[n].Index != logged.runs {
			b.Events = append(b.Events, Event{})
		}
		tick := &b.Events[len(b.Events)-1]
		tick.Kind, tick.TSC, tick.Offset, tick.Index = Tick, f.timer.now, f.chunk.stream.Offset+base+int64(logged.index), logged.runs
	}
	log.sum, log.count = 0, 0
}

// passCYC notes the packet at index i, and returns its size, or 0 if takeSteps must stop there.
func (f *follower) passCYC(data []byte, i int) int {
	log := &f.cycles
	cycles, size := shortCYC(data[i:])
	switch {
	case size == 0, log.use == stopsAtCycles, log.use == logsCycles && log.count == maxLoggedCYCs:
		return 0
	case log.use == logsCycles:
		log.entries[log.count] = loggedCYC{i, uint32(len(f.batch.Runs)), uint32(cycles)}
	}
	log.sum, log.count = log.sum+cycles, log.count+1
	return size
}
