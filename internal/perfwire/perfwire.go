// Package perfwire holds the numbers of the perf.data format that its reader and its writer share.
package perfwire

// The magic numbers that a file can start with.
const (
	MagicLittleEndian = "PERFILE2"
	MagicBigEndian    = "2ELIFREP"
	MagicVersion1     = "PERFFILE"
)

// HasMagic reports whether a file that starts with head is a perf.data.
func HasMagic(head []byte) bool {
	magic := string(head[:min(len(head), len(MagicLittleEndian))])
	return magic == MagicLittleEndian || magic == MagicBigEndian || magic == MagicVersion1
}

// Sizes in bytes.
const (
	FileHeaderSize   = 104
	SectionSize      = 16
	RecordHeaderSize = 8
	MaxRecordSize    = 1<<16 - 8
	MaxBuildIDSize   = 20
	// MinEventTypeSize is the least size of a record of TypeEventType that perf passes over in silence.
	MinEventTypeSize = 80
)

// Align8 rounds a size up to that of the padded field.
func Align8(n uint64) uint64 { return (n + 7) &^ 7 }

// Record types that have no struct in package perfdata: PERF_RECORD_*.
const (
	TypeEventType     = 65
	TypeFinishedRound = 68
)

// Feature numbers: HEADER_*.
const (
	FeatureBuildID   = 2
	FeatureHostname  = 3
	FeatureOSRelease = 4
	FeatureArch      = 6
	FeatureCPUCount  = 7
	FeatureCPUID     = 9
	FeatureCmdline   = 11
	FeatureEventDesc = 12
	FeatureAuxtrace  = 18
	FeatureDirFormat = 24
)

// Bits of perf_event_attr's sample_type.
const (
	SampleIP         = 1 << 0
	SampleTID        = 1 << 1
	SampleTime       = 1 << 2
	SampleAddr       = 1 << 3
	SampleRead       = 1 << 4
	SampleCallchain  = 1 << 5
	SampleID         = 1 << 6
	SampleCPU        = 1 << 7
	SamplePeriod     = 1 << 8
	SampleStreamID   = 1 << 9
	SampleRaw        = 1 << 10
	SampleBranches   = 1 << 11
	SampleUserRegs   = 1 << 12
	SampleUserStack  = 1 << 13
	SampleIdentifier = 1 << 16

	TrailerFields = SampleTID | SampleTime | SampleID | SampleStreamID | SampleCPU | SampleIdentifier
)

// Bits of perf_event_attr's read_format.
const (
	FormatTimeEnabled = 1 << 0
	FormatTimeRunning = 1 << 1
	FormatID          = 1 << 2
	FormatGroup       = 1 << 3
	FormatLost        = 1 << 4
)

// Bits of perf_event_attr's bit field.
const (
	AttrExcludeUser   = 1 << 4
	AttrExcludeKernel = 1 << 5
	AttrExcludeHV     = 1 << 6
	AttrMmap          = 1 << 8
	AttrComm          = 1 << 9
	AttrFreq          = 1 << 10
	AttrTask          = 1 << 13
	AttrSampleIDAll   = 1 << 18
	AttrMmap2         = 1 << 23
	AttrCommExec      = 1 << 24
	AttrUseClockID    = 1 << 25
	AttrContextSwitch = 1 << 26
)

// Bits of a record's misc field. Their meaning depends on its type.
const (
	MiscCPUMode       = 7
	MiscKernel        = 1
	MiscUser          = 2
	MiscGuestKernel   = 4
	MiscMmapData      = 1 << 13
	MiscCommExec      = 1 << 13
	MiscForkExec      = 1 << 13
	MiscSwitchOut     = 1 << 13
	MiscSwitchPreempt = 1 << 14
	MiscMmapBuildID   = 1 << 14
	MiscBuildIDSize   = 1 << 15
)

// Flags of an AUX record.
const (
	AuxTruncated = 1 << iota
	AuxOverwrite
	AuxPartial
	AuxCollision
)
