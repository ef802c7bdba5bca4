// Command goprogram is a fixture with a function and a method.
package main

type counter struct{ n int }

//go:noinline
func (c *counter) add(n int) { c.n += n }

func main() {
	var c counter
	c.add(2)
	println(c.n)
}
