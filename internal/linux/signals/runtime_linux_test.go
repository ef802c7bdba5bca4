package signals

import (
	"runtime"
	"testing"
)

func TestNewThreadsBlock(t *testing.T) {
	defer blockInNewThreads(realTime)()
	masks, release := make(chan Set), make(chan struct{})
	defer close(release)
	for range 100 { // more than there are idle threads
		go func() {
			runtime.LockOSThread()
			masks <- Blocked()
			<-release
		}()
		if <-masks&realTime == realTime {
			return
		}
	}
	t.Error("no new thread blocks all real-time signals")
}
