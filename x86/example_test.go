package x86_test

import (
	"fmt"
	"log"

	"github.com/backtrail/backtrail/x86"
)

func ExampleDecode() {
	code := []byte{0x55, 0x48, 0x89, 0xe5, 0xe8, 0xf7, 0x00, 0x00, 0x00, 0xc3}
	var inst x86.Inst
	for addr := uint64(0x1000); len(code) > 0; {
		if err := x86.Decode(code, x86.Mode64, &inst); err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%x  %s\n", addr, inst.Text(addr, x86.Intel))
		addr, code = addr+uint64(inst.Len), code[inst.Len:]
	}
	// Output:
	// 1000  push rbp
	// 1001  mov rbp,rsp
	// 1004  call 0x1100
	// 1009  ret
}
