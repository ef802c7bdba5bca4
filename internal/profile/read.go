package profile

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/symbolize"
	"github.com/backtrail/backtrail/internal/calltree"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/trace"
	"github.com/backtrail/backtrail/unwind"
)

// Why a stack is not called complete, besides the unwinder's reasons.
const (
	reasonNoStack   = "no stack was sampled (perf record takes --call-graph dwarf for that)"
	reasonUnchecked = "the kernel followed frame pointers, and nothing shows whether it found every caller"
	reasonKernel    = "sampled in the kernel, with no user stack"
	reasonDeferred  = "the kernel deferred the user stack, and the file lacks it"
	reasonDamaged   = "the file does not say how the stack ended"
	reasonForeign   = "the registers are those of an unsupported target"
)

// kernelName is the frame that stands for kernel code that has no names.
const kernelName = "[kernel]"

var (
	kernelSite = standInSite(kernelName, trace.ErrKernel)
	siteOfC    = standInSite("[C code]", trace.ErrGenerated) // see framesOfC
)

// standInSite returns a frame that stands for others. noFile is why it has no file.
func standInSite(name string, noFile error) calltree.Site {
	module := image.NewModule(name, nil, func() (*image.File, error) { return nil, noFile })
	module.Names = &image.Names{}
	module.Names.Add([]image.Symbol{{End: 1, Name: name}})
	return calltree.Site{Mapping: &image.Mapping{End: 1, Module: module}}
}

// A reader turns samples into stacks.
type reader struct {
	profile     *trace.Profile
	endings     map[uint32]*perfdata.Ending
	kernelSites map[uint64]calltree.Site

	unwinder unwind.Unwinder
	walked   unwind.Stack
	state    abi.State
	memory   abi.Span
	stack    calltree.Sample
}

// ReadStacks gives the stack of each sample in a profile, and unwinds those that
// hold a copy of the stack. Both are valid during the call.
func ReadStacks(profile *trace.Profile, visit func(*perfdata.Sample, *calltree.Sample)) error {
	r := &reader{profile: profile, endings: map[uint32]*perfdata.Ending{}, kernelSites: map[uint64]calltree.Site{}}
	for _, ending := range profile.Endings {
		r.endings[ending.ID] = ending
	}
	return profile.Read(func(sample *perfdata.Sample, space *image.Space) {
		r.read(sample, space)
		visit(sample, &r.stack)
	})
}

func (r *reader) read(sample *perfdata.Sample, space *image.Space) {
	r.stack = calltree.Sample{TID: sample.TID, Sites: r.stack.Sites[:0]}
	if thread := r.profile.ThreadOf(sample); thread != nil {
		_, r.stack.Born = thread.Original().Origin()
	}
	if sample.Kernel() {
		r.addKernel(sample)
	}
	arch := archOf(cmp.Or(r.profile.Arch, "x86_64"), sample.Is32Bit)
	switch {
	case r.addChain(sample, space):
		r.stack.Reason, r.stack.Cut = r.chainEnding(sample)
	case len(sample.UserRegs) > 0 && loadState(&r.state, arch, sample.Attr.UserRegs, sample.UserRegs):
		r.addUnwound(sample.Stack, space)
	case sample.Kernel():
		r.stack.Reason = reasonKernel
	default:
		r.stack.Sites = append(r.stack.Sites, calltree.Site{Addr: sample.IP, Mapping: space.Find(sample.IP)})
		if r.stack.Reason = reasonNoStack; len(sample.Stack) > 0 && arch == abi.UnknownArch {
			r.stack.Reason = reasonForeign
		}
	}
	if sample.Cookie != 0 && len(sample.UserRegs) == 0 {
		r.stack.Reason, r.stack.Cut = reasonDeferred, true
	}
}

// addKernel adds the kernel's part of a call chain, or else the sampled instruction.
func (r *reader) addKernel(sample *perfdata.Sample) {
	if sample.Guest() {
		r.stack.Sites = append(r.stack.Sites, kernelSite)
		return
	}
	for _, addr := range sample.Callchain {
		if addr >= perfdata.FirstContext && addr != perfdata.ContextKernel {
			break
		}
		switch {
		case addr == perfdata.ContextKernel || addr == 0:
		case len(r.stack.Sites) == 0:
			r.addKernelSite(addr)
		default:
			r.addKernelSite(addr - 1)
		}
	}
	if len(r.stack.Sites) == 0 {
		r.addKernelSite(sample.IP)
	}
}

// addKernelSite makes one frame of neighbours that have no name.
func (r *reader) addKernelSite(addr uint64) {
	site, ok := r.kernelSites[addr]
	if !ok {
		site = calltree.Site{Addr: addr, Mapping: r.profile.Kernel.Find(addr)}
		if symbolize.Mapped(site.Mapping, addr).Symbol == "" {
			site = kernelSite
		}
		r.kernelSites[addr] = site
	}
	if n := len(r.stack.Sites); n == 0 || site != kernelSite || r.stack.Sites[n-1] != site {
		r.stack.Sites = append(r.stack.Sites, site)
	}
}

// addChain adds the user's part of a call chain, and reports whether there is one.
func (r *reader) addChain(sample *perfdata.Sample, space *image.Space) (found bool) {
	inUser, interrupted := !sample.Kernel(), true
	for _, addr := range sample.Callchain {
		switch {
		case addr >= perfdata.FirstContext:
			inUser, interrupted = addr == perfdata.ContextUser, true
		case inUser && !interrupted && addr == 0: // frame pointers end so
			return found
		case inUser && !interrupted && addr == framesOfC.PC && len(r.endings) > 0:
			r.stack.Sites = append(r.stack.Sites, siteOfC)
		case inUser:
			if !interrupted {
				addr-- // a call may be the last instruction of its function
			}
			r.stack.Sites = append(r.stack.Sites, calltree.Site{Addr: addr, Mapping: space.Find(addr)})
			found, interrupted = true, false
		}
	}
	return found
}

func (r *reader) chainEnding(sample *perfdata.Sample) (reason string, cut bool) {
	if len(r.endings) == 0 {
		return reasonUnchecked, false
	}
	var ending *perfdata.Ending
	if len(sample.Raw) >= 4 {
		ending = r.endings[binary.LittleEndian.Uint32(sample.Raw)]
	}
	switch {
	case ending == nil:
		return reasonDamaged, false
	case ending.Complete:
		return "", false
	}
	return cmp.Or(ending.Reason, reasonDamaged), true
}

func (r *reader) addUnwound(copied []byte, space *image.Space) {
	r.memory = abi.Span{Addr: r.state.SP(), Bytes: copied}
	r.unwinder.Walk(&r.walked, space, &r.state, &r.memory)
	crossCallbacks(&r.unwinder, &r.walked, space, r.state.Arch, &r.memory)
	for _, frame := range r.walked.Frames {
		site := calltree.Site{Addr: frame.Site(), Mapping: frame.Mapping}
		if frame == framesOfC {
			site = siteOfC
		}
		r.stack.Sites = append(r.stack.Sites, site)
	}
	if !r.walked.Complete() {
		r.stack.Reason, r.stack.Cut = r.walked.End.String(), true
	}
}

// Build reads a profile and returns its call tree, and warnings. Of several
// events it counts the first that has samples.
func Build(profile *trace.Profile) (*calls.Tree, []string, error) {
	events := map[*perfdata.Attr]*tally{}
	var current *tally
	err := ReadStacks(profile, func(sample *perfdata.Sample, stack *calltree.Sample) {
		if current == nil || current.event != sample.Attr {
			current = tallyOf(events, profile.Events, sample.Attr)
		}
		current.sampler.Add(stack)
	})
	if err != nil {
		return nil, nil, err
	}
	tree := calltree.NewSampler().Tree()
	if len(profile.Events) > 0 {
		describe(tree.Sampling, profile.Events[0])
	}
	var warnings []string
	for _, event := range profile.Events {
		if t := events[event]; t != nil && t.event == event && tree.Root.Total == 0 {
			tree = t.sampler.Tree()
			describe(tree.Sampling, event)
		} else if t != nil && t.event == event {
			warnings = append(warnings, fmt.Sprintf("only the first event is counted; %s samples of %s are left out",
				text.Count(t.sampler.Tree().Root.Total), cmp.Or(event.Name, "another")))
		}
	}
	tree.Sampling.Lost = profile.Lost
	return tree, append(warnings, missingBinaries(tree)...), nil
}

// A tally is the samples of one event.
type tally struct {
	event   *perfdata.Attr
	sampler *calltree.Sampler
}

// tallyOf joins the events that perf opens for each kind of core of a hybrid
// processor, which differ only in the upper half of their config.
func tallyOf(tallies map[*perfdata.Attr]*tally, events []*perfdata.Attr, event *perfdata.Attr) *tally {
	const typeHardware = 0
	if tallies[event] == nil && event.Type == typeHardware && event.Config>>32 != 0 {
		i := slices.IndexFunc(events, func(e *perfdata.Attr) bool { return e.Type == typeHardware && uint32(e.Config) == uint32(event.Config) })
		if i >= 0 && events[i] != event {
			tallies[event] = tallyOf(tallies, events, events[i])
		}
	}
	if tallies[event] == nil {
		tallies[event] = &tally{event, calltree.NewSampler()}
	}
	return tallies[event]
}

func describe(sampling *calls.Sampling, event *perfdata.Attr) {
	if sampling.Event = event.Name; event.Freq {
		sampling.Frequency = event.Period
	}
}

const unnamedKernel = "kernel code without names is shown as " + kernelName +
	" (--binaries DIR takes the recording machine's /proc/kallsyms as DIR/kallsyms)"

// missingBinaries says why the files of modules in the tree cannot be read.
func missingBinaries(tree *calls.Tree) []string {
	problems := map[string]bool{}
	for _, cost := range tree.Costs() {
		if module := cost.Function.Module; module != nil {
			if module == kernelSite.Mapping.Module {
				problems[unnamedKernel] = true
			} else if _, err := module.File(); isMissing(err) {
				problems[err.Error()+"; its code has no names (--binaries DIR adds a place to look)"] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(problems))
}

func isMissing(err error) bool {
	return err != nil && !errors.Is(err, trace.ErrGenerated) && !errors.Is(err, trace.ErrKernel)
}
