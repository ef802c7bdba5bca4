package calls

// IncompleteName names the frame that stands for the callers that a sample lacks.
const IncompleteName = "[incomplete]"

// Sampling says how a profile was taken, and how good its stacks are.
type Sampling struct {
	// Event is what was counted, and Frequency the samples a second, if that is known.
	Event     string
	Frequency uint64
	// Lost counts the samples and other records that the kernel dropped.
	Lost uint64
	// Complete counts the stacks that reach their thread's first function.
	Complete uint64
	// Ends says why the others ended, the commonest reason first.
	Ends []End
	// Unfiltered, unless 0, is how many samples there were before a [Filter] dropped
	// some. Complete and Ends are of those.
	Unfiltered uint64
}

// End is a reason for which stacks ended early, and how many did.
type End struct {
	Reason string
	Count  uint64
}
