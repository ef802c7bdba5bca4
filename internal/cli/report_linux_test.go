package cli

import (
	"os"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/export"
)

func TestBinaryFormatsRefuseATerminal(t *testing.T) {
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	if err != nil {
		t.Skip(err)
	}
	defer terminal.Close()
	for _, format := range export.Formats {
		var stderr strings.Builder
		if format.Binary && execute([]string{"report", "../../trace/testdata/v1-trace.data", "--format", format.Name}, terminal, &stderr) == exitUsage {
			mustSay(t, stderr.String(), "add -o FILE")
		} else if format.Binary {
			t.Errorf("%s: %s", format.Name, &stderr)
		}
	}
}
