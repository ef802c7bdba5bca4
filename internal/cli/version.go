package cli

import (
	"encoding/json"
	"fmt"
	"regexp"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/internal/perfwire"
)

// build says what a binary was made from.
type build struct {
	Version  string `json:"version"`
	Commit   string `json:"commit"` // "" if unknown
	Modified bool   `json:"modified"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
	Format   int    `json:"format"`
}

// pseudoVersion ends in the commit, which is all that a module from a proxy tells of it.
var pseudoVersion = regexp.MustCompile(`\d{14}-([0-9a-f]{12})`)

func describeBuild(info *debug.BuildInfo) build {
	b := build{Version: "(devel)", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH, Format: perfwire.FormatVersion}
	if info == nil {
		return b
	}
	if info.Main.Version != "" {
		b.Version = info.Main.Version
	}
	if match := pseudoVersion.FindStringSubmatch(b.Version); match != nil {
		b.Commit = match[1]
	}
	for _, setting := range info.Settings {
		switch setting.Key {
		case "vcs.revision":
			b.Commit = setting.Value
		case "vcs.modified":
			b.Modified = setting.Value == "true"
		}
	}
	return b
}

func thisBuild() build {
	info, _ := debug.ReadBuildInfo()
	return describeBuild(info)
}

func (b build) String() string {
	commit := b.Commit
	if commit == "" {
		commit = "unknown: the build was not stamped with one"
	} else if b.Modified {
		commit += ", with changes"
	}
	return fmt.Sprintf("backtrail %s\ncommit %s\n%s %s, recording format %d\n", b.Version, commit, b.Go, b.Platform, b.Format)
}

func newVersion() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Show the version and the commit that this program was built from",
		Args:  cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(thisBuild())
			}
			_, err := fmt.Fprint(cmd.OutOrStdout(), thisBuild())
			return err
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}
