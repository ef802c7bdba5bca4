package perfwire

// FormatVersion is the version of the additions that backtrail writes, and the
// newest that it reads.
const FormatVersion = 1

// AdditionMagic starts an addition. Those travel in EVENT_TYPE records, which perf
// has ignored since it stopped writing them.
const AdditionMagic = "BKTRAIL\x00"

// Kinds of addition.
const (
	AdditionRecorder = 1
	AdditionCode     = 2
	AdditionBinary   = 3
	AdditionLink     = 4
	AdditionText     = 5
	AdditionSymbols  = 6
	AdditionProbe    = 7
	AdditionCrash    = 8
	AdditionOutcome  = 9
	AdditionJump     = 10

	AdditionEnding = 16
)

// The sizes of the entries in an addition's lists.
const (
	SegmentSize   = 28
	MinSymbolSize = 20
	ColdPartSize  = 16
)

// ProfileEngine is the engine that a profile names.
const ProfileEngine = "sample"
