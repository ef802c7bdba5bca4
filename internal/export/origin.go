package export

import (
	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/source"
)

// origins returns where each function starts in its source, if debug information tells.
func origins(costs []calls.Cost) map[*calls.Function]source.Place {
	byFile := map[*image.File][]*calls.Function{}
	for _, cost := range costs {
		if module := cost.Function.Module; module != nil && module.Opened() != nil {
			byFile[module.Opened()] = append(byFile[module.Opened()], cost.Function)
		}
	}
	found := map[*calls.Function]source.Place{}
	for file, functions := range byFile {
		addrs := make([]uint64, len(functions))
		for i, f := range functions {
			addrs[i] = f.Addr
		}
		// Damaged debug information costs only file names.
		places, _ := source.At(file, addrs...)
		for i, inlined := range places {
			if len(inlined) > 0 {
				found[functions[i]] = inlined[len(inlined)-1]
			}
		}
	}
	return found
}
