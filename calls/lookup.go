package calls

import "github.com/backtrail/backtrail/image"

// FunctionAt returns the function to which a link address in a module counts, or
// nil if no known function covers it. Each call returns a new value.
func FunctionAt(module *image.Module, addr uint64) *Function {
	f, ok := functionAt(module, addr)
	if !ok {
		return nil
	}
	return NewFunction(module, f.Start, f.Name)
}

// NewFunction returns the function that starts at a link address in a module,
// which may be nil. symbol may be "".
func NewFunction(module *image.Module, addr uint64, symbol string) *Function {
	f := &Function{Module: module, Addr: addr, Symbol: symbol, offset: addr}
	if module != nil {
		if file, err := module.File(); err == nil {
			f.offset -= file.Base()
		}
	}
	return f
}
