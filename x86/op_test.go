package x86

import (
	"fmt"
	"testing"
)

func TestNames(t *testing.T) {
	var got string
	for op := range OpEretu + 2 {
		got += fmt.Sprintf("%v=%x ", op, uint32(op.PerfFlags()))
		if op.Description() == "" {
			t.Errorf("%v has no description", op)
		}
	}
	got += fmt.Sprint(BranchNone, BranchConditional, BranchUnconditional, BranchIndirect, Branch(4),
		OpInt.PerfFlags(), PerfFlags(0), PerfVMExit|1<<20)
	const want = "other=0 call=3 ret=5 jcc=9 jmp=1 loop=9 iret=45 int=43 syscall=13 sysret=15 vmentry=803 " +
		"erets=45 eretu=45 Op(13)=0 none conditional unconditional indirect Branch(4) " +
		"branch|call|interrupt none vmexit|0x100000"
	if got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
}
