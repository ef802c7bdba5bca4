package text

import (
	"errors"
	"strconv"
	"strings"
)

const sizeUnits = "KMG"

// Size formats a number of bytes as [ParseSize] reads it, such as 16M.
func Size(n uint64) string {
	unit := ""
	for i := 0; i < len(sizeUnits) && n != 0 && n%1024 == 0; i++ {
		n, unit = n/1024, sizeUnits[i:i+1]
	}
	return strconv.FormatUint(n, 10) + unit
}

// ParseSize reads a number of bytes below 1024G, which may end in K, M or G.
func ParseSize(s string) (uint64, error) {
	digits := strings.TrimRight(s, "KMGkmg")
	shift, known := map[string]int{"": 0, "K": 10, "M": 20, "G": 30}[strings.ToUpper(s[len(digits):])]
	n, err := strconv.ParseUint(digits, 10, 40-shift)
	if !known || err != nil {
		return 0, errors.New("not a size")
	}
	return n << shift, nil
}
