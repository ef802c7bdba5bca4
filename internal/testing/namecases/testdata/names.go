package main

//go:noinline
func Total[T int | float64](a, b T) T { return a + b }

type Pile[T any] struct{ top T }

//go:noinline
func (p *Pile[T]) Stow(v T) { p.top = v }

var (
	// These lead through the wrappers that the compiler makes.
	total                        = Total[int]
	pile  interface{ Stow(int) } = new(Pile[int])
)

func main() {
	Total(1, 2)
	Total(0.5, 2)
	total(3, 4)
	new(Pile[int]).Stow(5)
	pile.Stow(6)
}
