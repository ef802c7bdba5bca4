package hardware

import (
	"debug/elf"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testing/namecases"
)

func TestFiltersTakeTheNamesOfOtherCommands(t *testing.T) {
	for _, p := range namecases.Programs {
		t.Run(p.Name, func(t *testing.T) {
			program := p.Build(t)
			file, err := elf.Open(program)
			must(t, err)
			defer file.Close()
			text := file.Section(".text")
			for _, c := range p.Cases {
				if c.Symbols == "" {
					continue
				}
				var want []string
				code := c.Code(t, program)
				for _, addr := range slices.Sorted(maps.Keys(code)) {
					start := addr - text.Addr + text.Offset
					want = append(want, kernelRange(start, start+code[addr].Size)+"@"+program)
				}
				f, err := parseFilter(c.Func)
				must(t, err)
				s := &session{plan: new(plan)}
				got, err := s.resolveFilter(f, []string{program})
				if err != nil || !slices.Equal(got, want) {
					t.Errorf("%s: got %q and %v, want %q", c.Func, got, err, want)
				}
				if said := strings.Join(s.filterWarnings, "\n"); (said == "") != (c.Shares == "") || !strings.Contains(said, c.Shares) {
					t.Errorf("%s: the warnings are %q", c.Func, said)
				}
			}
		})
	}
}
