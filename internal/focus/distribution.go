package focus

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"github.com/backtrail/backtrail/calls"
)

// A bucket is 1/128 of a power of two wide, so values below 256 have one each.
const (
	bucketBits = 7
	perOctave  = 1 << bucketBits
)

// distribution sums up any number of values in bounded memory.
type distribution struct {
	count       uint64
	sum         float64
	least, most uint64
	octaves     []*[perOctave]bucket
	worst       []outlier // the largest values, in no order, and at times more than are wanted
	bar         uint64    // a value must pass this to be among those, once there are enough
	limit       int
}

type bucket struct{ count, most uint64 }

type outlier struct {
	value uint64
	calls.Span
}

func (d *distribution) add(value uint64, span *calls.Span, limit int) {
	if d.count == 0 || value < d.least {
		d.least = value
	}
	d.count, d.sum, d.most, d.limit = d.count+1, d.sum+float64(value), max(d.most, value), limit
	octave := max(bits.Len64(value)-bucketBits, 0)
	for len(d.octaves) <= octave {
		d.octaves = append(d.octaves, nil)
	}
	if d.octaves[octave] == nil {
		d.octaves[octave] = new([perOctave]bucket)
	}
	b := &d.octaves[octave][value>>max(octave-1, 0)%perOctave]
	b.count, b.most = b.count+1, max(b.most, value)

	if value > d.bar || len(d.worst) < limit {
		if d.worst = append(d.worst, outlier{value, *span}); len(d.worst)/2 >= limit {
			d.bar = d.outliers()[limit-1].value
		}
	}
}

// outliers returns the largest values, the largest first, and of equal ones the first seen.
func (d *distribution) outliers() []outlier {
	slices.SortStableFunc(d.worst, func(a, b outlier) int { return cmp.Compare(b.value, a.value) })
	d.worst = d.worst[:min(len(d.worst), d.limit)]
	return d.worst
}

func (d *distribution) buckets(yield func(bucket) bool) {
	for _, octave := range d.octaves {
		for i := 0; octave != nil && i < perOctave; i++ {
			if octave[i].count > 0 && !yield(octave[i]) {
				return
			}
		}
	}
}

// percentile returns a value that some thousandths of all do not exceed. It is one that
// occurred, and less than 1% above the least such.
func (d *distribution) percentile(thousandths uint64) uint64 {
	rank, seen := (d.count*thousandths+999)/1000, uint64(0)
	for b := range d.buckets {
		if seen += b.count; seen >= rank {
			return b.most
		}
	}
	return d.most
}

type figure struct {
	name  string
	value uint64
}

func (d *distribution) figures() []figure {
	return []figure{
		{"min", d.least}, {"p50", d.percentile(500)}, {"p90", d.percentile(900)}, {"p99", d.percentile(990)},
		{"p99.9", d.percentile(999)}, {"max", d.most}, {"mean", uint64(math.Round(d.sum / float64(d.count)))},
	}
}

// bin counts the values from first to last.
type bin struct{ first, last, count uint64 }

// histogram has a bin for each power of two, from the least value's to the largest's.
func (d *distribution) histogram() []bin {
	low := bits.Len64(d.least)
	bins := make([]bin, bits.Len64(d.most)-low+1)
	for i := range bins {
		last := uint64(1)<<(low+i) - 1
		bins[i].first, bins[i].last = last-last/2, last
	}
	for b := range d.buckets {
		bins[bits.Len64(b.most)-low].count += b.count
	}
	return bins
}
