package record

import (
	"fmt"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/choose"
	"github.com/backtrail/backtrail/internal/translate"
	"github.com/backtrail/backtrail/perfdata"
)

// maxProbes is what a decoder can tell apart. A signature may take three numbers: one for C, and two for Go.
const maxProbes = 85

// wanted finds the functions that probes and the trigger name, in each module.
type wanted struct {
	signatures []*abi.Signature // the trigger's comes last
	trigger    *abi.Signature
	found      map[*abi.Signature]bool
	byModule   map[*module][]wantedFunction
	probes     map[string]*translate.Probe // by signature, with the convention
}

type wantedFunction struct {
	offset uint64           // in the file
	probe  *translate.Probe // nil for the trigger
}

// newWanted returns nil if nothing is wanted.
func newWanted(options Options) (w *wanted, err error) {
	if len(options.Probes) == 0 && options.Trigger == nil {
		return nil, nil
	}
	if len(options.Probes) > maxProbes {
		return nil, fmt.Errorf("a recording takes at most %d probes; a glob counts as one", maxProbes)
	}
	w = &wanted{found: map[*abi.Signature]bool{}, byModule: map[*module][]wantedFunction{}, probes: map[string]*translate.Probe{}}
	for _, signature := range options.Probes {
		convention := signature.Convention
		if convention == abi.Native && len(signature.Results) > 1 {
			convention = abi.Go
		}
		if _, err := newProbe(signature, convention); err != nil {
			return nil, err
		}
		w.signatures = append(w.signatures, signature)
	}
	if options.Trigger != nil {
		// The empty list keeps a name's own parentheses from being taken for one.
		if w.trigger, err = abi.ParseSignature(options.Trigger.Function + "()"); err != nil {
			return nil, fmt.Errorf("trigger: %w", err)
		}
		w.signatures = append(w.signatures, w.trigger)
	}
	return w, nil
}

func (w *wanted) in(m *module, s *session) []wantedFunction {
	list, done := w.byModule[m]
	if done {
		return list
	}
	binary := &choose.Binary{File: m.file, Path: m.path}
	for _, signature := range w.signatures {
		found, err := w.match(binary, signature, s.out)
		if err != nil {
			s.warn("%s: %v", signature.Function, err)
		}
		list = append(list, found...)
	}
	w.byModule[m] = list
	return list
}

func (w *wanted) match(binary *choose.Binary, signature *abi.Signature, out *output) (list []wantedFunction, err error) {
	symbols, err := binary.Match(signature)
	for _, symbol := range symbols {
		for _, addr := range binary.Entries(symbol) {
			offset, isCode := binary.Offset(addr)
			if !isCode {
				continue
			}
			f := wantedFunction{offset: offset}
			if signature != w.trigger {
				if f.probe, err = w.probe(*signature, binary.Convention(signature, addr), out); err != nil {
					return list, err
				}
			}
			list, w.found[signature] = append(list, f), true
		}
	}
	return list, err
}

// probe returns the probe for a signature under a convention, which the recording then describes.
func (w *wanted) probe(signature abi.Signature, convention abi.Convention, out *output) (*translate.Probe, error) {
	signature.Convention = convention
	text := signature.String()
	if w.probes[text] == nil {
		p, err := newProbe(&signature, convention)
		if err != nil {
			return nil, err
		}
		w.probes[text] = p
		p.Number = uint64(len(w.probes))
		out.write(0, 0, &perfdata.Probe{Number: uint32(p.Number), Signature: text})
	}
	return w.probes[text], nil
}

// missing lists the names that no module had.
func (w *wanted) missing() (names []string) {
	for i := 0; w != nil && i < len(w.signatures); i++ {
		if !w.found[w.signatures[i]] {
			names = append(names, w.signatures[i].Function)
		}
	}
	return names
}
