package export

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/calltree"
	"github.com/backtrail/backtrail/internal/explain"
	"github.com/backtrail/backtrail/internal/profile"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/report"
	"github.com/backtrail/backtrail/trace"
)

// Recording is an open recording. What reading adds to its warnings is shown afterwards.
type Recording struct {
	*trace.Trace
	Path string
	// Summary is what reading the trace came across. Its gaps are shown afterwards.
	Summary *trace.Summary
}

// Job is what a report is made from.
type Job struct {
	// Recordings are all traces or all profiles, once [Job.Check] has passed.
	Recordings []*Recording
	// Filter is zero unless the format names its flags. Reading obeys --tid, --pid and --time by itself.
	Filter calls.Filter
	// Text shapes the formats that people read.
	Text report.Options
	// MaxSize, unless 0, is about the most bytes that a timeline may take.
	MaxSize uint64
	// Notes is for remarks to the user. A failure to write one is no failure of the report.
	Notes io.Writer
}

// note makes a remark of one line.
func (j *Job) note(format string, args ...any) {
	fmt.Fprintf(j.Notes, "backtrail: %s\n", text.Printable(fmt.Sprintf(format, args...)))
}

// noteDepth says that [calltree.Shallow] will change a tree, if it will.
func (j *Job) noteDepth(tree *calls.Tree) {
	if calltree.IsDeep(tree) {
		j.note("beyond %s frames, stacks leave out recursion; each function's counts stay exact", text.Count(calltree.MaxDepth))
	}
}

// Check says why the recordings cannot be written in a format.
func (j *Job) Check(format *Format) error {
	first := j.Recordings[0]
	for _, r := range j.Recordings {
		if r.Profile != nil && !format.Profiles {
			return fmt.Errorf("%s is a sampled profile, and the %s format needs a trace; 'backtrail record' makes one", r.Path, format.Name)
		}
		if r.Profile != nil && (j.Filter.MinDuration > 0 || j.Filter.MinInstructions > 0) {
			return fmt.Errorf("%s is a sampled profile, whose calls have no duration for --min-duration to go by", r.Path)
		}
		if (r.Profile == nil) != (first.Profile == nil) {
			return fmt.Errorf("%s is %s and %s is %s: instructions and samples don't add up", first.Path, first.kind(), r.Path, r.kind())
		}
	}
	return nil
}

func (r *Recording) kind() string {
	if r.Profile != nil {
		return "a sampled profile"
	}
	return "a trace"
}

// Tree reads the recordings, and returns their call trees added up.
func (j *Job) Tree() (*calls.Tree, error) { return j.tree(false) }

// tree is timed, if asked, where all the recordings tell time.
func (j *Job) tree(timed bool) (*calls.Tree, error) {
	var frequency uint64
	var sum calltree.Sum
	for _, r := range j.Recordings {
		tree, err := r.tree(j.Filter, timed)
		if err != nil {
			return nil, j.blame(r, err)
		}
		if s := tree.Sampling; s != nil && s.Frequency != 0 {
			if frequency = cmp.Or(frequency, s.Frequency); s.Frequency != frequency {
				r.Warnings = append(r.Warnings, fmt.Sprintf("its samples were taken at %d Hz, and count as much as those at %d Hz", s.Frequency, frequency))
			}
		}
		if err := sum.Add(calltree.WithHidden(tree)); err != nil {
			return nil, j.blame(r, err)
		}
	}
	return sum.Tree(), nil
}

// blame names the recording in an error, where there is a choice.
func (j *Job) blame(r *Recording, err error) error {
	if len(j.Recordings) == 1 {
		return err
	}
	return fmt.Errorf("%s: %w", r.Path, err)
}

func (r *Recording) tree(filter calls.Filter, timed bool) (tree *calls.Tree, err error) {
	if r.Profile == nil {
		tree, r.Summary, err = filter.Build(r.Trace, timed)
		return tree, err
	}
	matcher, err := filter.Matcher()
	if err != nil {
		return nil, err
	}
	tree, warnings, err := profile.Build(r.Profile)
	if err != nil {
		return nil, err
	}
	if timed {
		timeSamples(tree)
	}
	tree, missed := matcher.Prune(tree)
	r.Warnings = append(append(r.Warnings, warnings...), missed...)
	return tree, nil
}

// timeSamples gives each sample the processor time that it stands for, if it stands for any.
func timeSamples(tree *calls.Tree) {
	s := tree.Sampling
	if tree.Timed = s.Frequency != 0 && calltree.MeasuresTime(s.Event); !tree.Timed {
		return
	}
	period := time.Duration(uint64(time.Second) / s.Frequency)
	tree.Walk(func(chain []*calls.Node) bool {
		node := chain[len(chain)-1]
		node.SelfTime, node.TotalTime = time.Duration(node.Self)*period, time.Duration(node.Total)*period
		return true
	})
}

// noteSampling says how good a profile's stacks are.
func (j *Job) noteSampling(tree *calls.Tree) {
	if tree.Sampling != nil {
		fmt.Fprint(j.Notes, explain.Sampling(tree))
	}
}
