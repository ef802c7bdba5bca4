package text

import "unicode/utf8"

// MinNameWidth is the least room worth giving to a function's name.
const MinNameWidth = 12

// Named is a function.
type Named interface {
	Name() string
	ShortName() string
}

// Fit returns a function's name in at most width columns, or whole if width is 0.
func Fit(f Named, width int) string {
	name := Printable(f.Name())
	if width > 0 && utf8.RuneCountInString(name) > width {
		name = Shorten(Printable(f.ShortName()), width)
	}
	return name
}

// Shorten cuts the middle out of s, since both ends of a name tell the most.
func Shorten(s string, width int) string {
	runes := []rune(s)
	if len(runes) <= width {
		return s
	}
	head := (width - 1) / 2
	return string(runes[:head]) + "…" + string(runes[len(runes)-(width-1-head):])
}
