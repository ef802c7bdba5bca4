package mangled

import (
	"regexp"
	"strings"
)

// cloneSuffix fits what GCC and LLVM put after the name of a function that they
// have copied, split or renamed. Several may follow each other.
var cloneSuffix = regexp.MustCompile(`(\.(` +
	`(constprop|isra|part|lto_priv|clone|llvm|specialized|__uniq|__part)\.\d+|` +
	`(cold|localalias|argprom|argelim|ifunc)(\.\d+)?` +
	`))+(\.\d+)?$`)

// numbered fits a nested function of GCC's, or one of LLVM's namesakes. Go's names have more dots.
var numbered = regexp.MustCompile(`^\w+(\.\d+)(\.|$)`)

// CutClone splits a symbol into the name of the source's function and the
// compiler's suffix, such as ".constprop.0.cold".
func CutClone(symbol string) (stem, suffix string) {
	at := strings.IndexByte(symbol, '.')
	if at <= 0 {
		return symbol, ""
	}
	if !Is(symbol) || strings.Contains(symbol, "$") || strings.Contains(symbol, "..") { // Rust's older names have dots
		at = len(symbol)
		if found := cloneSuffix.FindStringIndex(symbol); found != nil && found[0] > 0 {
			at = found[0]
		}
		if found := numbered.FindStringSubmatchIndex(symbol[:at]); found != nil {
			at = found[2]
		}
	}
	return symbol[:at], symbol[at:]
}

// CutCold returns f for f.cold and f.cold.1, the rarely run pieces that lie apart from their function.
func CutCold(symbol string) (function string, cold bool) {
	return strings.CutSuffix(strings.TrimRight(symbol, ".0123456789"), ".cold")
}

// Splits counts how often a function was split to leave the part with that suffix.
func Splits(suffix string) int {
	return strings.Count(suffix, ".part.") + strings.Count(suffix, ".cold.")
}

// changedParameters fits the clones whose parameters or result the compiler was free to change.
var changedParameters = regexp.MustCompile(`\.(constprop|isra|part|clone|specialized|argprom|argelim)\b`)

// ChangesParameters reports whether a clone with that suffix may not take and return what the source says.
func ChangesParameters(suffix string) bool { return changedParameters.MatchString(suffix) }
