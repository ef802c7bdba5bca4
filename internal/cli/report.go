package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/internal/explain"
	"github.com/backtrail/backtrail/internal/export"
	"github.com/backtrail/backtrail/internal/outfile"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/report"
)

// screenRows is how many rows of a report fit a terminal, with its headings.
const screenRows = 20

func newReport() *cobra.Command {
	var (
		input  = inputFlags{profiles: true}
		flags  reportFlags
		output string
	)
	cmd := &cobra.Command{
		Use:   "report FILE... [--format FORMAT] [-o OUT]",
		Short: "Sum up a trace or a profile, or export it for another tool",
		Long: `Sum up where a traced program spent its instructions, or export that for another
tool. FILE is as for "decode", or is a sampled profile from "backtrail profile" or
"perf record": then the report counts samples. Several files are added up.

Without --format, the name of OUT chooses the format, and the default is top.

` + describeFormats() + `
On a terminal, top and tree are cut to fit; elsewhere they are whole.`,
		Example: `  backtrail report backtrail.data --format tree
  backtrail report backtrail.data --function parse
  backtrail report backtrail.data --format top --tid 4242 --time 20%-30%
  backtrail report perf.data --binaries ./sysroot --format folded -o stacks.txt`,
		Args:        files(1, 0),
		Annotations: withHugePages(),
		RunE: action(func(cmd *cobra.Command, paths []string) error {
			if asked := export.ForFile(output); asked != nil && !cmd.Flags().Changed("format") {
				flags.format = asked.Name
			} else if len(input.functions) > 0 && !cmd.Flags().Changed("format") {
				flags.format = "function"
			}
			if strings.HasSuffix(output, ".json") && !flags.json && !cmd.Flags().Changed("format") {
				warn(cmd.ErrOrStderr(), []string{output + " gets text; --json would write one JSON object a line"})
			}
			if err := input.checkFunctionReport(cmd, flags.format, len(paths)); err != nil {
				return err
			}
			format, err := flags.check(cmd)
			if err != nil {
				return err
			}
			if err := checkFiles(format, paths, input.images, output); err != nil {
				return err
			}
			return writeReport(cmd, &input, paths, output, format, &flags)
		}),
	}
	flags.register(cmd, export.Formats)
	cmd.Flags().StringVarP(&output, "output", "o", "", "write the report to the file `OUT`")
	input.registerSelection(cmd)
	input.registerCallFilter(cmd)
	flags.maxSize = export.DefaultMaxSize
	cmd.Flags().Var(&flags.maxSize, "max-size", "perfetto: leave out the shortest calls to stay under `SIZE`, such as 500M; 0 keeps all")
	input.register(cmd)
	return cmd
}

func describeFormats() string {
	var b strings.Builder
	for _, format := range export.Formats {
		fmt.Fprintf(&b, "  %-10s %s\n", format.Name, format.Help)
		if len(format.Files) > 0 {
			fmt.Fprintf(&b, "  %-10s (%s)\n", "", strings.Join(format.Files, ", "))
		}
	}
	return b.String()
}

func checkFiles(format *export.Format, paths, images []string, output string) error {
	if len(paths) > 1 && !format.Merges {
		return usageErrorf("the %s format holds one recording, not %d", format.Name, len(paths))
	}
	if i := slices.Index(paths, "-"); i >= 0 && slices.Contains(paths[i+1:], "-") {
		return usageErrorf("standard input can be read only once")
	}
	for _, path := range paths {
		if outfile.Overwrites(output, path) {
			return usageErrorf("-o %s would overwrite the recording", output)
		}
	}
	for _, spec := range images {
		if img, err := parseImage(spec); err == nil && outfile.Overwrites(output, img.Path) {
			return usageErrorf("-o %s would overwrite the code that --image names", output)
		}
	}
	return spareValuables(output)
}

// writeReport writes to the file at output, or else to standard output. Then it
// says on stderr what the recordings lacked.
func writeReport(cmd *cobra.Command, input *inputFlags, paths []string, output string, format *export.Format, flags *reportFlags) error {
	stderr := cmd.ErrOrStderr()
	bar := newProgress(stderr, "decoding:")
	defer bar.finish()
	filter, err := input.callFilter(cmd)
	if err != nil {
		return err
	}
	job := &export.Job{Filter: filter, MaxSize: uint64(flags.maxSize), Notes: preparedWriter{stderr, bar.finish}}
	var shown []int // how many of each recording's warnings
	for _, path := range paths {
		t, err := input.open(path, bar)
		if err != nil {
			return err
		}
		defer t.Close()
		r := &export.Recording{Trace: t, Path: path}
		job.Recordings, shown = append(job.Recordings, r), append(shown, len(t.Warnings))
		warn(headed(stderr, r, paths), t.Warnings)
	}
	if err := job.Check(format); err != nil {
		return err
	}
	err = outfile.Write(output, cmd.OutOrStdout(), func(w io.Writer) error {
		_, onTerminal := terminalWidth(w)
		job.Text = flags.options(cmd, w, onTerminal)
		switch {
		case !format.Binary:
			w = preparedWriter{w, bar.stop}
		case onTerminal:
			return usageErrorf("the %s format is binary and would garble the terminal; add -o FILE", format.Name)
		}
		return format.Write(w, job)
	})
	if bar.stop(); errors.Is(err, syscall.EPIPE) {
		return nil // the reader has seen enough
	}
	for i, r := range job.Recordings {
		if err != nil {
			break
		}
		notes := headed(stderr, r, paths)
		warn(notes, slices.Concat(r.Warnings[shown[i]:], r.ModuleWarnings()))
		if r.Summary != nil {
			err = explain.WriteGaps(notes, r.Trace, r.Summary)
		}
	}
	return err
}

// headed returns stderr, made to name the recording before anything is said of it, if there are several.
func headed(stderr io.Writer, r *export.Recording, paths []string) io.Writer {
	if len(paths) == 1 {
		return stderr
	}
	return preparedWriter{stderr, sync.OnceFunc(func() { fmt.Fprintf(stderr, "%s:\n", text.Printable(r.Path)) })}
}

// reportFlags holds the flags that shape a report.
type reportFlags struct {
	format  string
	limit   int
	json    bool
	maxSize maxSize
}

// maxSize is the value of --max-size.
type maxSize uint64

func (s *maxSize) Type() string   { return "size" }
func (s *maxSize) String() string { return text.Size(uint64(*s)) }

func (s *maxSize) Set(value string) error {
	const least = 64 << 10
	n, err := text.ParseSize(value)
	if err != nil || n != 0 && n < least {
		return fmt.Errorf("give 0 or a size from %s to 1023G, in bytes or with K, M or G", text.Size(least))
	}
	*s = maxSize(n)
	return nil
}

func (f *reportFlags) register(cmd *cobra.Command, formats []*export.Format) {
	cmd.Flags().StringVar(&f.format, "format", formats[0].Name, "the `FORMAT` of the report: "+formatNames(formats))
	cmd.Flags().IntVar(&f.limit, "limit", 0, fmt.Sprintf("keep the `N` heaviest rows, or all for 0 (default: %d on a terminal)", screenRows))
	cmd.Flags().BoolVar(&f.json, "json", false, "print one JSON object a line")
}

func formatNames(formats []*export.Format) string {
	var names []string
	for _, format := range formats {
		names = append(names, format.Name)
	}
	return strings.Join(names, ", ")
}

// check returns the format, if it obeys all flags that are given.
func (f *reportFlags) check(cmd *cobra.Command) (*export.Format, error) {
	format := export.Named(f.format)
	if format == nil {
		return nil, usageErrorf("--format: unknown format %q; choose from %s", f.format, formatNames(export.Formats))
	}
	for _, other := range export.Formats {
		for _, flag := range other.Flags {
			if cmd.Flags().Changed(flag) && !slices.Contains(format.Flags, flag) {
				return nil, usageErrorf("--%s does not apply to the %s format", flag, format.Name)
			}
		}
	}
	if f.limit < 0 {
		return nil, usageErrorf("--limit must not be negative")
	}
	return format, nil
}

// options returns how to write to w. Text that is brief keeps to a screenful.
func (f *reportFlags) options(cmd *cobra.Command, w io.Writer, brief bool) report.Options {
	options := report.Options{JSON: f.json, Limit: f.limit}
	options.Width, _ = terminalWidth(w)
	if brief && !f.json && !cmd.Flags().Changed("limit") {
		options.Limit = screenRows
	}
	return options
}
