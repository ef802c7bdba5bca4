package viewer

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"regexp"
	"strings"

	"github.com/backtrail/backtrail/calls"
)

const reportTemplate = `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src '%s'; style-src '%s'; base-uri 'none'; form-action 'none'">
<title>%s · backtrail</title>
<style>%s</style>
</head>
<body>
<noscript>This report needs JavaScript.</noscript>
<script type="application/json" id="data">%s</script>
<script type="module">%s</script>
</body>
</html>
`

// WriteReport writes one HTML file with a tree's flame graph, table and crashes, and notes on what it lacks.
func WriteReport(w io.Writer, tree *calls.Tree, title, notes string) error {
	var functions functionTable
	profile, o := functions.profile(tree), newOverview(title)
	o.Functions, o.Notes, o.Crash = functions.describeWithAliases(), notes+describeSampling(tree), describeCrashes(tree.Crashes)
	// Marshal escapes "<", so no name can end the script element.
	data, err := json.Marshal(map[string]any{"overview": o, "profile": profile})
	if err != nil {
		return err
	}
	script, style := bundle("report.js", map[string]bool{}), pageText("style.css")
	_, err = fmt.Fprintf(w, reportTemplate, digest(script), digest(style), html.EscapeString(o.Title), style, data, script)
	return err
}

func digest(s string) string {
	sum := sha256.Sum256([]byte(s))
	return "sha256-" + base64.StdEncoding.EncodeToString(sum[:])
}

// pageText returns a file of the page with the line ends that a browser hashes, however it was checked out.
func pageText(name string) string {
	content, _ := page.ReadFile("page/" + name) // it is embedded
	return strings.ReplaceAll(string(content), "\r\n", "\n")
}

// bundle returns a module after all that it needs, as one. Their top-level names must differ.
func bundle(name string, included map[string]bool) string {
	if included[name] {
		return ""
	}
	included[name] = true
	imports := regexp.MustCompile(`(?m)^import \{[^}]*\} from '\./(.+)';\n`)
	module, before := pageText(name), ""
	for _, match := range imports.FindAllStringSubmatch(module, -1) {
		before += bundle(match[1], included)
	}
	return before + imports.ReplaceAllString(module, "")
}
