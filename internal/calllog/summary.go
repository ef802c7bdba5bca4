package calllog

import (
	"cmp"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/probe"
)

type function struct{ name, module string }

// A sum holds a function's calls. Times are of those that returned.
type sum struct {
	function
	calls, returned    uint64
	total, least, most time.Duration
	// buckets[i] counts the durations of i bits.
	buckets [64]uint64
}

func (l *Log) count(c *probe.Call) {
	key := function{c.Function, c.Module}
	s := l.sums[key]
	if s == nil {
		s = &sum{function: key}
		l.sums[key] = s
	}
	if s.calls++; c.Outcome != probe.Returned {
		return
	}
	d := max(c.Duration, 0)
	if s.returned++; s.returned == 1 {
		s.least = d
	}
	s.total, s.least, s.most = s.total+d, min(s.least, d), max(s.most, d)
	s.buckets[bits.Len64(uint64(d))]++
}

// eachBucket visits the buckets from the shortest call's to the longest's.
func (s *sum) eachBucket(visit func(from, below time.Duration, count uint64)) {
	for i := bits.Len64(uint64(s.least)); i <= bits.Len64(uint64(s.most)) && s.returned > 0; i++ {
		visit(1<<i>>1, 1<<i, s.buckets[i])
	}
}

func (l *Log) appendSummary(b []byte) []byte {
	sums := slices.SortedFunc(maps.Values(l.sums), func(a, b *sum) int {
		return cmp.Or(cmp.Compare(b.calls, a.calls), cmp.Compare(a.name, b.name), cmp.Compare(a.module, b.module))
	})
	if l.JSON {
		for _, s := range sums {
			b = l.appendSumJSON(b, s)
		}
		return b
	}
	show := func(d time.Duration) string { return string(appendDuration(nil, d)) }
	const row = "%12s %12s %10s %10s %10s %10s  %s\n"
	b = fmt.Appendf(b, row, "calls", "returned", "total", "mean", "least", "most", "function")
	for _, s := range sums {
		mean := s.total / time.Duration(max(s.returned, 1))
		b = fmt.Appendf(b, row, text.Count(s.calls), text.Count(s.returned), show(s.total), show(mean), show(s.least), show(s.most),
			fmt.Sprintf("%s in %s", l.name(s.name), l.name(s.module)))
	}
	for _, s := range sums {
		const width = 40
		if s.returned > 0 {
			b = fmt.Appendf(b, "\n%s in %s\n", l.name(s.name), l.name(s.module))
		}
		tallest := slices.Max(s.buckets[:])
		s.eachBucket(func(from, below time.Duration, count uint64) {
			bar := strings.Repeat("#", int((count*width+tallest-1)/tallest))
			b = append(b, strings.TrimRight(fmt.Sprintf("%10s to %-8s %12s  %s", show(from), show(below), text.Count(count), bar), " ")+"\n"...)
		})
	}
	return b
}

func (l *Log) appendSumJSON(b []byte, s *sum) []byte {
	var histogram []string
	s.eachBucket(func(from, below time.Duration, count uint64) {
		histogram = append(histogram, fmt.Sprintf(`{"from_ns":%d,"below_ns":%d,"count":%d}`, from, below, count))
	})
	return fmt.Appendf(b, `{"function":%s,"module":%s,"calls":%d,"returned":%d,"total_ns":%d,"min_ns":%d,"max_ns":%d,"histogram":[%s]}`+"\n",
		l.name(s.name), l.name(s.module), s.calls, s.returned, s.total, s.least, s.most, strings.Join(histogram, ","))
}
