package abi_test

import (
	"encoding/binary"
	"fmt"
	"log"

	"github.com/backtrail/backtrail/abi"
)

// stoppedThread stands for ptrace or a core: a thread at the start of f(-1, "hello", …).
func stoppedThread() (abi.Regsets, abi.Memory) {
	set := make([]byte, 216)
	binary.LittleEndian.PutUint64(set[112:], 0xffffffff) // rdi
	binary.LittleEndian.PutUint64(set[104:], 0x1000)     // rsi
	binary.LittleEndian.PutUint64(set[136:], 0x33)       // cs
	return abi.Regsets{abi.General: set}, &abi.Span{Addr: 0x1000, Bytes: []byte("hello\x00")}
}

func ExampleRegisters() {
	sets, memory := stoppedThread()
	regs, err := abi.FromRegsets(abi.AMD64, sets)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(regs.Arch(), regs.Context())
	fmt.Println(regs.Int("edi"))
	fmt.Println(regs.Uint("r16"))
	fmt.Println(regs.Arg(abi.Native, 2, abi.Str, memory))
	// Output:
	// x86-64 user
	// -1 <nil>
	// 0 unknown register "r16" on x86-64
	// "hello" <nil>
}

func ExamplePlan_ReadArgs() {
	signature, err := abi.ParseSignature("f(int, str, double) long")
	if err != nil {
		log.Fatal(err)
	}
	plan, err := abi.NewPlan(abi.AMD64, signature.Convention, signature.Args, signature.Results)
	if err != nil {
		log.Fatal(err)
	}
	sets, memory := stoppedThread()
	regs, err := abi.FromRegsets(abi.AMD64, sets)
	if err != nil {
		log.Fatal(err)
	}
	for _, value := range plan.ReadArgs(nil, regs, memory) {
		fmt.Printf("%v %s\n", value, value.AppendJSON(nil))
	}
	// Output:
	// -1 -1
	// "hello" "hello"
	// <unreadable> {"unreadable":"xmm0 is absent from the saved registers"}
}

func ExampleNewPlan() {
	for _, list := range []string{"int, int, int, longlong, int", "int, int, int, int, longlong, int"} {
		args, _ := abi.ParseTypes(list)
		plan, _ := abi.NewPlan(abi.S390, abi.Native, args, []abi.Type{abi.LongLong})
		fmt.Println(plan.Args, plan.Results)
	}
	// Output:
	// [r2 r3 r4 r5:r6 [sp+96]] [r2:r3]
	// [r2 r3 r4 r5 [sp+96] [sp+104]] [r2:r3]
}
