package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/internal/explain"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// inputFlags holds the flags of the commands that read a recording.
type inputFlags struct {
	images, binaries, filters []string
	cpu, tscRatio, symfs      string
	clock                     pt.Clock
	jobs                      int
	profiles                  bool // a sampled profile will do
	filterFlags
}

func (f *inputFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.images, "image", nil, "code and where it was loaded, as `FILE@0xADDR`[,cr3=0xCR3] (repeatable)")
	flags.StringArrayVar(&f.binaries, "binaries", nil, "look in `DIR`, or a file from perf archive, for the recorded programs and their debug files (repeatable)")
	flags.StringVar(&f.symfs, "symfs", "", "take `DIR` for the root of the machine that recorded")
	flags.StringVar(&f.cpu, "cpu", "", "the processor that recorded, as `FAMILY/MODEL[/STEPPING]`")
	flags.StringArrayVar(&f.filters, "address-filter", nil, "a range that a raw trace was limited to, as `0xFIRST-0xLAST` (repeatable)")
	flags.StringVar(&f.tscRatio, "tsc-ratio", "", "for a raw trace's MTC packets: CPUID leaf 0x15, as `EBX/EAX`")
	flags.Uint8Var(&f.clock.MTCShift, "mtc-freq", 0, "for a raw trace's MTC packets: the MTCFreq setting `N`")
	flags.Uint8Var(&f.clock.NominalRatio, "nominal-ratio", 0, "for a raw trace's CYC packets: the highest non-turbo ratio `N`")
	flags.IntVarP(&f.jobs, "jobs", "j", 0, "decode on at most `N` cores (default: all)")
}

func (f *inputFlags) options() (options trace.Options, err error) {
	options = trace.Options{Binaries: f.binaries, SymFS: f.symfs, Clock: f.clock, Workers: f.jobs, Profiles: f.profiles}
	if options.Selection, err = f.selection(); err != nil {
		return options, err
	}
	if f.jobs < 0 {
		return options, errors.New("--jobs must not be negative")
	}
	for _, spec := range f.images {
		img, err := parseImage(spec)
		if err != nil {
			return options, err
		}
		options.Images = append(options.Images, img)
	}
	for _, spec := range f.filters {
		first, last, _ := strings.Cut(spec, "-")
		var r trace.Range
		if !parseHex(first, &r.First) || !parseHex(last, &r.Last) || r.Last < r.First {
			return options, fmt.Errorf("--address-filter %q is not 0xFIRST-0xLAST", spec)
		}
		options.Filters = append(options.Filters, r)
	}
	if f.cpu != "" {
		if options.CPU, err = pt.ParseCPU(f.cpu); err != nil {
			return options, fmt.Errorf("--cpu %w", err)
		}
	}
	if f.tscRatio != "" {
		clock := &options.Clock
		if n, _ := fmt.Sscanf(f.tscRatio+"\n", "%d/%d\n", &clock.TSCTicks, &clock.CrystalTicks); n != 2 || clock.TSCTicks == 0 || clock.CrystalTicks == 0 {
			return options, fmt.Errorf("--tsc-ratio %q is not EBX/EAX, such as 308/2", f.tscRatio)
		}
	}
	if f.clock.MTCShift > 15 {
		return options, errors.New("--mtc-freq must be 0 to 15")
	}
	return options, nil
}

func parseImage(spec string) (img trace.Image, err error) {
	at := strings.LastIndexByte(spec, '@')
	addr, cr3, limited := strings.Cut(spec[at+1:], ",cr3=")
	if at <= 0 || !parseHex(addr, &img.Addr) || limited && !parseHex(cr3, &img.CR3) {
		return img, fmt.Errorf("--image %q is not FILE@0xADDR, such as ./server@0x400000", spec)
	}
	img.Path = spec[:at]
	return img, nil
}

func parseHex(s string, value *uint64) (ok bool) {
	*value, ok = text.ParseHex(s)
	return ok
}

// open opens a recording, whose reading bar shows.
func (f *inputFlags) open(path string, bar *progress) (*trace.Trace, error) {
	options, err := f.options()
	if err != nil {
		return nil, usageErrorf("%w", err)
	}
	for _, dir := range f.binaries {
		if _, err := os.Stat(dir); err != nil {
			return nil, fmt.Errorf("--binaries %s is not a folder or an archive", dir)
		}
	}
	if info, err := os.Stat(f.symfs); f.symfs != "" && (err != nil || !info.IsDir()) {
		return nil, fmt.Errorf("--symfs %s is not a folder", f.symfs)
	}
	options.Progress = bar.update
	return trace.Open(path, options)
}

// read opens a recording and lets use read it. Then it says on stderr what the
// recording lacked. use must call stopProgress before it writes to a terminal.
func (f *inputFlags) read(cmd *cobra.Command, path string, use func(t *trace.Trace, stopProgress func()) (*trace.Summary, error)) error {
	stderr := cmd.ErrOrStderr()
	bar := newProgress(stderr, "decoding:")
	t, err := f.open(path, bar)
	if err != nil {
		return err
	}
	defer t.Close()
	warn(stderr, t.Warnings)
	shown := len(t.Warnings)
	summary, err := use(t, bar.stop)
	bar.finish()
	if errors.Is(err, syscall.EPIPE) {
		return nil // the reader has seen enough
	}
	if err != nil {
		return err
	}
	warn(stderr, slices.Concat(t.Warnings[shown:], t.ModuleWarnings()))
	if t.Profile != nil {
		return nil
	}
	return explain.WriteGaps(stderr, t, summary)
}

func warn(stderr io.Writer, warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintf(stderr, "backtrail: warning: %s\n", text.Printable(warning))
	}
}
