package perfdata

import "strconv"

// Type is the type of a record: PERF_RECORD_*.
type Type uint32

// The record types that this package interprets. The kernel writes those below
// 64, and the recording tool the rest.
const (
	TypeMmap              Type = 1
	TypeLost              Type = 2
	TypeComm              Type = 3
	TypeExit              Type = 4
	TypeThrottle          Type = 5
	TypeFork              Type = 7
	TypeSample            Type = 9
	TypeMmap2             Type = 10
	TypeAux               Type = 11
	TypeItraceStart       Type = 12
	TypeLostSamples       Type = 13
	TypeSwitch            Type = 14
	TypeSwitchCPUWide     Type = 15
	TypeTextPoke          Type = 20
	TypeCallchainDeferred Type = 22
	TypeIDIndex           Type = 69
	TypeAuxtraceInfo      Type = 70
	TypeAuxtrace          Type = 71
	TypeAuxtraceError     Type = 72
	TypeTimeConv          Type = 79

	firstToolType   Type = 64
	typeAttr        Type = 64
	typeTracingData Type = 66
	typeBuildID     Type = 67
	typeEventUpdate Type = 78
	typeFeature     Type = 80
	typeCompressed  Type = 81
	typeCompressed2 Type = 83
)

var typeNames = [...]string{
	1: "MMAP", "LOST", "COMM", "EXIT", "THROTTLE", "UNTHROTTLE", "FORK", "READ",
	"SAMPLE", "MMAP2", "AUX", "ITRACE_START", "LOST_SAMPLES", "SWITCH",
	"SWITCH_CPU_WIDE", "NAMESPACES", "KSYMBOL", "BPF_EVENT", "CGROUP",
	"TEXT_POKE", "AUX_OUTPUT_HW_ID", "CALLCHAIN_DEFERRED",

	64: "ATTR", "EVENT_TYPE", "TRACING_DATA", "BUILD_ID", "FINISHED_ROUND",
	"ID_INDEX", "AUXTRACE_INFO", "AUXTRACE", "AUXTRACE_ERROR", "THREAD_MAP",
	"CPU_MAP", "STAT_CONFIG", "STAT", "STAT_ROUND", "EVENT_UPDATE", "TIME_CONV",
	"FEATURE", "COMPRESSED", "FINISHED_INIT", "COMPRESSED2", "BPF_METADATA",
	"SCHEDSTAT_CPU", "SCHEDSTAT_DOMAIN",
}

func (t Type) known() bool { return t < Type(len(typeNames)) && typeNames[t] != "" }

// String returns the name that perf prints, such as "MMAP2".
func (t Type) String() string {
	if t.known() {
		return typeNames[t]
	}
	return "UNKNOWN_" + strconv.FormatUint(uint64(t), 10)
}
