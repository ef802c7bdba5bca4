package match

import (
	"fmt"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/text"
)

// At reads what --at takes, for a file that is listed bias bytes above its link
// addresses. That is either FUNC, or a place by its hex address or an offset.
// A name wins over bare hex, as "add" is more likely one.
func At(file *image.File, at string, bias uint64) (named []Code, addr uint64, isAddress bool, err error) {
	listed, isHex := text.ParseAddress(at)
	if p, parseErr := Parse(at); parseErr == nil {
		named, err = p.FindIn(file)
	} else if !isHex {
		err = fmt.Errorf("function %q: %w", at, parseErr)
	}
	if len(named) > 0 && named[0].Kind == Address {
		return nil, named[0].Start, true, nil
	}
	return named, listed - bias, isHex && len(named) == 0, err
}

// NoFunction returns the error for a FUNC that a file lacks.
func NoFunction(file *image.File, function string) error {
	if len(file.Symbols().All()) == 0 {
		return fmt.Errorf("has no symbols, so no function %q; give an address", function)
	}
	return fmt.Errorf("has no function %q", function)
}
