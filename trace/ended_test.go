package trace

import (
	"fmt"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/pt"
)

func TestThreadsOfCPUsEndAfterTheirLastTurn(t *testing.T) {
	f := &perfFile{}
	f.mmap(where{10, 10, 100, 0}, 0x1000, 0, writeFile(t, "code", pttest.Hex(strings.Repeat("0f05", 7))))
	f.fork(where{10, 10, 101, 0}, 10, 11)
	f.fork(where{10, 10, 102, 0}, 10, 12)
	for turn, tid := range []int32{11, 12, 10, 11, 10, 10, 10} {
		f.enter(where{10, tid, turnTime(turn), uint64(1 - turn%2)})
		f.leave(where{10, tid, turnTime(turn) + 90, uint64(1 - turn%2)})
	}
	f.trace(0, turnsScript("1 3 5"))
	f.trace(1, turnsScript("0 2 4 6"))
	var got []string
	_, err := open(t, f.bytes(), Options{}).Read(pt.Flow, func(s *Stretch) error {
		for _, thread := range s.Ended {
			got = append(got, fmt.Sprint("-", thread.TID))
		}
		if len(s.Runs) > 0 {
			got = append(got, fmt.Sprint(s.Thread.TID))
		}
		return nil
	})
	if want := "11 12 -12 10 11 -11 10 10 10"; err != nil || strings.Join(got, " ") != want {
		t.Errorf("got %s (%v), want %s", got, err, want)
	}
}
