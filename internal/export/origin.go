package export

import (
	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/reach"
	"github.com/backtrail/backtrail/internal/source"
)

// origins holds where functions start in their source, if debug information tells.
type origins map[*calls.Function]source.Place

// origins passes over the system's libraries, whose sources are seldom at hand.
func (j *Job) origins(costs []calls.Cost) origins {
	byModule := map[*image.Module][]*calls.Function{}
	for _, cost := range costs {
		if module := cost.Function.Module; module != nil {
			byModule[module] = append(byModule[module], cost.Function)
		}
	}
	found := origins{}
	for module, functions := range byModule {
		if reach.IsSystemLibrary(module) {
			continue
		}
		file, err := j.Recordings[0].Binary(module)
		if err != nil {
			continue
		}
		addrs := make([]uint64, len(functions))
		for i, f := range functions {
			addrs[i] = f.Addr
		}
		for i, inlined := range source.At(file, addrs...) {
			if len(inlined) > 0 {
				found[functions[i]] = inlined[len(inlined)-1]
			}
		}
	}
	return found
}
