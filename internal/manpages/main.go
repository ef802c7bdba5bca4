// Manpages writes a manual page for each command into the folder that it is given.
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/internal/cli"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: manpages DIR")
	}
	if err := writePages(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func writePages(dir string) error {
	root := cli.Root()
	root.InitDefaultCompletionCmd()
	for _, cmd := range append(root.Commands(), root) {
		if !cmd.IsAvailableCommand() {
			continue
		}
		if err := os.WriteFile(filepath.Join(dir, pageName(cmd)+".1"), []byte(page(cmd)), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func pageName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

func page(cmd *cobra.Command) string {
	var b strings.Builder
	section := func(title, roff string) {
		if roff != "" {
			fmt.Fprintf(&b, ".SH %s\n%s", title, roff)
		}
	}
	usage := cmd.UseLine()
	if cmd.HasAvailableSubCommands() {
		usage = cmd.CommandPath() + " COMMAND"
	}
	fmt.Fprintf(&b, ".TH %s 1 \"\" backtrail \"User Commands\"\n.nh\n.ad l\n", strings.ToUpper(pageName(cmd)))
	section("NAME", fmt.Sprintf("%s \\- %s\n", pageName(cmd), escape(cmd.Short)))
	section("SYNOPSIS", escape(usage)+"\n")
	section("DESCRIPTION", prose(cmd.Long))
	section("COMMANDS", commands(cmd))
	section("OPTIONS", options(cmd))
	section("EXAMPLES", prose(cmd.Example))
	if cmd.HasParent() {
		section("SEE ALSO", ".BR backtrail (1)\n")
	}
	return b.String()
}

// prose fills paragraphs, but keeps the layout of those that have indented lines.
func prose(help string) (roff string) {
	for paragraph := range strings.SplitSeq(help, "\n\n") {
		switch {
		case paragraph == "":
		case strings.Contains("\n"+paragraph, "\n "):
			roff += ".PP\n.nf\n" + escape(paragraph) + "\n.fi\n"
		default:
			roff += ".PP\n" + escape(paragraph) + "\n"
		}
	}
	return strings.TrimPrefix(roff, ".PP\n")
}

func commands(cmd *cobra.Command) (roff string) {
	for _, sub := range cmd.Commands() {
		switch {
		case !sub.IsAvailableCommand():
		case cmd.HasParent():
			roff += fmt.Sprintf(".TP\n.B %s\n%s\n", sub.Name(), escape(sub.Short))
		default:
			roff += fmt.Sprintf(".TP\n.BR %s (1)\n%s\n", pageName(sub), escape(sub.Short))
		}
	}
	return roff
}

// options goes by the lines of --help, so that the two agree on placeholders and defaults.
func options(cmd *cobra.Command) (roff string) {
	for line := range strings.Lines(cmd.LocalFlags().FlagUsages()) {
		line = strings.TrimSpace(line)
		if flag, usage, ok := strings.Cut(line, "   "); ok && strings.HasPrefix(flag, "-") {
			roff += fmt.Sprintf(".TP\n\\fB%s\\fP\n", escape(flag))
			line = strings.TrimSpace(usage)
		}
		roff += escape(line) + "\n"
	}
	return roff
}

// escape keeps characters as a shell needs them, and lines from being taken for requests.
func escape(s string) string {
	s = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, "^", `\(ha`, "\n.", "\n\\&.").Replace(s)
	if strings.HasPrefix(s, ".") {
		return `\&` + s
	}
	return s
}
