package unwind_test

import (
	"bytes"
	"fmt"
	"log"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/unwind"
)

// stackCopy is the memory from address 0x8000 on.
type stackCopy []byte

func (s stackCopy) ReadMemory(buf []byte, addr uint64) (int, error) {
	return bytes.NewReader(s).ReadAt(buf, int64(addr-0x8000))
}

// The code has no unwind table and no frame pointer.
func ExampleUnwinder() {
	mappings, err := image.Load(image.Flat("code", []byte{
		0x31, 0xed, 0xe8, 0x01, 0x00, 0x00, 0x00, 0xf4, // xor ebp,ebp; call 8; hlt
		0x53, 0x90, 0x5b, 0xc3, // push rbx; nop; pop rbx; ret
	}), 0x1000)
	if err != nil {
		log.Fatal(err)
	}
	state := abi.State{Arch: abi.AMD64, PC: 0x1009}
	state.Set(abi.AMD64.SP(), 0x8000)
	memory := stackCopy{8: 0x07, 9: 0x10, 15: 0} // rbx, and the return address

	var stack unwind.Stack
	new(unwind.Unwinder).Walk(&stack, new(image.Space).With(mappings[0]), &state, memory)
	for _, frame := range stack.Frames {
		fmt.Printf("%#x %v\n", frame.PC, frame.Method)
	}
	// Output:
	// 0x1009 registers
	// 0x1007 code
}
