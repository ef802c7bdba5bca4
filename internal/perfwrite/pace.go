package perfwrite

import "time"

const (
	// tailRate is how many bytes a second may go into tails, which takes under 2% of the time.
	tailRate = 16 << 20
	// A tail gets no older than this. If the traces are too large for that, it holds their newest parts.
	maxTailAge = time.Second
	// minTailPiece is enough to hold a PSB.
	minTailPiece = 16 << 10
)

// A TailPace decides when [Writer.SetTail] is called, and with how much.
type TailPace struct {
	written time.Time // or when the recording began
	exists  bool
	stale   bool
}

// NewTailPace is for a recording that begins now.
func NewTailPace() *TailPace { return &TailPace{written: time.Now()} }

// Share returns how much of each trace a new tail may hold, or 0 if none is due.
// The traces have total bytes, and the caller asks once in each tick.
func (p *TailPace) Share(total uint64, tick time.Duration) float64 {
	age := time.Since(p.written) + tick/2 // ticks are not exact
	share := min(age, 2*maxTailAge).Seconds() * tailRate / float64(max(total, 1))
	if share < 1 && p.exists && age < maxTailAge {
		return 0
	}
	return min(share, 1)
}

// TailPart returns how many bytes of a trace its share is.
func TailPart(share float64, size uint64) uint64 {
	return max(uint64(share*float64(size)), minTailPiece)
}

// Outdate notes that something has been recorded. p may be nil.
func (p *TailPace) Outdate() {
	if p != nil {
		p.stale = true
	}
}

// IsStale reports whether anything has been recorded since the last tail.
func (p *TailPace) IsStale() bool { return p.stale }

// Renew notes that a tail has been written.
func (p *TailPace) Renew() { *p = TailPace{written: time.Now(), exists: true} }
