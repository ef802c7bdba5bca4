package abi_test

import (
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/abi"
)

// A call is one function of a generated program, with the values that it is given
// and returns. The program and the test make the same calls from the same seed.
type call struct {
	name          string
	convention    abi.Convention
	args, results []operand
}

// An operand has 64 random bits, of which its type keeps some.
type operand struct {
	abi.Type
	bits uint64
}

type language struct{ c, golang string }

var spellings = map[abi.Type]language{
	abi.Int: {"int", "int"}, abi.UInt: {"unsigned", "uint"},
	abi.Long: {"long", "int"}, abi.ULong: {"unsigned long", "uint"},
	abi.LongLong: {"long long", "int64"}, abi.ULongLong: {"unsigned long long", "uint64"},
	abi.S8: {"signed char", "int8"}, abi.U8: {"unsigned char", "uint8"},
	abi.S16: {"short", "int16"}, abi.U16: {"unsigned short", "uint16"},
	abi.S32: {"int", "int32"}, abi.U32: {"unsigned", "uint32"},
	abi.S64: {"long long", "int64"}, abi.U64: {"unsigned long long", "uint64"},
	abi.Bool: {"_Bool", "bool"}, abi.Ptr: {"void *", "uintptr"}, abi.Str: {"const char *", "string"},
	abi.Float32: {"float", "float32"}, abi.Float64: {"double", "float64"},
}

// cConventions holds the attributes that ask a C compiler for each convention.
var cConventions = []struct {
	abi.Convention
	attribute string
	targets   []abi.Arch
}{
	{abi.SystemV, "sysv_abi", []abi.Arch{abi.AMD64}},
	{abi.Windows, "ms_abi", []abi.Arch{abi.AMD64}},
	{abi.Cdecl, "cdecl", []abi.Arch{abi.I386}},
	{abi.Fastcall, "fastcall", []abi.Arch{abi.I386}},
	{abi.Regparm1, "regparm(1)", []abi.Arch{abi.I386}},
	{abi.Regparm2, "regparm(2)", []abi.Arch{abi.I386}},
	{abi.Regparm3, "regparm(3)", []abi.Arch{abi.I386}},
	{abi.AAPCS64, "", []abi.Arch{abi.ARM64}},
	{abi.S390ELF, "", []abi.Arch{abi.S390X, abi.S390}},
}

// edges are signatures at the borders between registers and stack.
var edges = []string{
	"int,int,int,int,int", "int,int,int,int,int,int", "int,int,int,int,int,int,int",
	"long,long,long,long,long,long,long,long,long",
	"double,int", "int,double", "float,int,float,int,float,int",
	"int,int,int,longlong,int", "int,int,int,int,longlong,int",
	"longlong,int", "int,longlong,int", "int,int,longlong,int",
	"long,long,long,long,long,long,long,long,str,s8,str",
	strings.Repeat("double,", 17) + "float,int", strings.Repeat("s16,", 69) + "str",
}

const randomCalls = 48

func makeCalls(convention abi.Convention) []call {
	random := rand.New(rand.NewPCG(2024, uint64(convention)))
	operands := func(types []abi.Type) (list []operand) {
		for _, t := range types {
			list = append(list, operand{t, random.Uint64()})
		}
		return list
	}
	anyTypes := func(n int) (types []abi.Type) {
		floatShare := []float64{0, 0.3, 0.8}[random.IntN(3)]
		for range n {
			t := abi.Int + abi.Type(random.IntN(len(spellings)))
			if random.Float64() < floatShare {
				t = abi.Float32 + abi.Type(random.IntN(2))
			}
			types = append(types, t)
		}
		return types
	}
	calls := make([]call, len(edges)+randomCalls)
	for i := range calls {
		args, results := anyTypes(1+i%16), []abi.Type{abi.Int + abi.Type(i%len(spellings))}
		if i < len(edges) {
			args = must(abi.ParseTypes(edges[i]))
		}
		if isGo(convention) {
			results = append(results, anyTypes(random.IntN(20))...)
		}
		calls[i] = call{fmt.Sprintf("f%d_%d", convention, i), convention, operands(args), operands(results)}
	}
	return calls
}

func isGo(c abi.Convention) bool { return c == abi.Go || c == abi.GoStack }

func typesOf(operands []operand) (types []abi.Type) {
	for _, o := range operands {
		types = append(types, o.Type)
	}
	return types
}

func (o operand) text() string { return fmt.Sprintf("text %x", o.bits)[:o.bits%16] }

// float is finite, and uses the whole mantissa.
func (o operand) float() float64 {
	f := math.Ldexp(float64(int64(o.bits)), -int(o.bits%100))
	if o.Type == abi.Float32 {
		return float64(float32(f))
	}
	return f
}

// want returns what the program's conversion to the type makes of the bits.
func (o operand) want(arch abi.Arch, golang bool) abi.Value {
	spelling := spellings[o.Type].golang
	if !golang && (o.Type == abi.Int || o.Type == abi.UInt) || arch.WordSize() == 4 && !strings.ContainsAny(spelling, "1368") {
		spelling = strings.NewReplacer("intptr", "int32", "int", "int32").Replace(spelling)
	}
	bits, ok := map[string]uint64{
		"int8": uint64(int8(o.bits)), "int16": uint64(int16(o.bits)), "int32": uint64(int32(o.bits)),
		"uint8": uint64(uint8(o.bits)), "uint16": uint64(uint16(o.bits)), "uint32": uint64(uint32(o.bits)),
		"bool": o.bits & 1, "string": 0,
		"float32": uint64(math.Float32bits(float32(o.float()))), "float64": math.Float64bits(o.float()),
	}[spelling]
	if !ok {
		bits = o.bits
	}
	if o.Type == abi.Str {
		return abi.Value{Type: o.Type, Text: o.text()}
	}
	return abi.Value{Type: o.Type, Bits: bits}
}

func (o operand) cType() string  { return spellings[o.Type].c }
func (o operand) goType() string { return spellings[o.Type].golang }

func (o operand) cValue() string {
	switch o.Type {
	case abi.Str:
		return fmt.Sprintf("%q", o.text())
	case abi.Float32, abi.Float64:
		return fmt.Sprintf("%x", o.float())
	case abi.Bool:
		return fmt.Sprint(o.bits & 1)
	case abi.Ptr:
		return fmt.Sprintf("(void *)(long)%#xULL", o.bits)
	}
	return fmt.Sprintf("(%s)%#xULL", o.cType(), o.bits)
}

func (o operand) goValue() string {
	switch o.Type {
	case abi.Str, abi.Float32, abi.Float64:
		return o.cValue()
	case abi.Bool:
		return fmt.Sprint(o.bits&1 != 0)
	}
	return fmt.Sprintf("%s(bits(%#x))", o.goType(), o.bits)
}

func join(operands []operand, spell func(operand) string) string {
	var words []string
	for _, o := range operands {
		words = append(words, spell(o))
	}
	return strings.Join(words, ", ")
}

func cCalls(arch abi.Arch) (calls []call) {
	for _, c := range cConventions {
		if slices.Contains(c.targets, arch) {
			calls = append(calls, makeCalls(c.Convention)...)
		}
	}
	return calls
}

// cSource calls through volatile pointers, so that the compiler must keep to the convention.
func cSource() string {
	macros := map[abi.Arch]string{abi.AMD64: "__x86_64__", abi.I386: "__i386__", abi.ARM64: "__aarch64__", abi.S390X: "__s390__"}
	var functions, main strings.Builder
	for _, c := range cConventions {
		fmt.Fprintf(io.MultiWriter(&functions, &main), "#ifdef %s\n", macros[c.targets[0]])
		for _, f := range makeCalls(c.Convention) {
			n := 0
			parameters := join(f.args, func(o operand) string { n++; return fmt.Sprintf("%s a%d", o.cType(), n) })
			fmt.Fprintf(&functions, "__attribute__((%s)) %s %s(%s) { return %s; }\n",
				c.attribute, f.results[0].cType(), f.name, parameters, f.results[0].cValue())
			fmt.Fprintf(&main, "{ __typeof__(%s) *volatile p = %[1]s; p(%s); }\n", f.name, join(f.args, operand.cValue))
		}
		fmt.Fprintln(io.MultiWriter(&functions, &main), "#endif")
	}
	return functions.String() + "int main(void) {\n" + main.String() + "}\n"
}

func goCalls() []call { return append(makeCalls(abi.Go), makeCalls(abi.GoStack)...) }

// goSource returns a module's files. A function in assembly has the stack ABI, and
// by jumping to one in Go it has the compiler write the code that returns.
func goSource() map[string]string {
	var functions, main, assembly strings.Builder
	for _, f := range goCalls() {
		name := f.name
		signature := fmt.Sprintf("(%s) (%s)", join(f.args, operand.goType), join(f.results, operand.goType))
		if f.convention == abi.GoStack {
			name += "body"
			fmt.Fprintf(&functions, "func %s%s\n", f.name, signature)
			fmt.Fprintf(&assembly, "TEXT ·%s(SB),NOSPLIT|NOFRAME,$0\n\tJMP ·%s(SB)\n", f.name, name)
		}
		fmt.Fprintf(&functions, "//go:noinline\nfunc %s%s { return %s }\n", name, signature, join(f.results, operand.goValue))
		fmt.Fprintf(&main, "%s(%s)\n", f.name, join(f.args, operand.goValue))
	}
	return map[string]string{
		"go.mod": "module calls\n\ngo 1.26\n",
		"stub.s": "#include \"textflag.h\"\n" + assembly.String(),
		"main.go": "package main\nimport \"runtime\"\nfunc init() { runtime.LockOSThread() }\nfunc bits(b uint64) uint64 { return b }\n" +
			functions.String() + "func main() {\n" + main.String() + "}\n",
	}
}
