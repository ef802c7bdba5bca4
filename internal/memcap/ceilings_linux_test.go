package memcap

import (
	"slices"
	"testing"
	"testing/fstest"
)

func TestLimitsOfControlGroups(t *testing.T) {
	for _, c := range []struct {
		files map[string]string
		want  []uint64
	}{
		{map[string]string{
			"proc/self/cgroup":             "0::/a/b\n",
			"sys/fs/cgroup/a/b/memory.max": "max\n",
			"sys/fs/cgroup/a/memory.max":   "2147483648\n",
			"sys/fs/cgroup/memory.max":     "4096\n",
		}, []uint64{2 << 30, 4096}},
		{map[string]string{
			"proc/self/cgroup":                             "5:pids:/b\n4:cpu,memory:/a\n0::/\n",
			"sys/fs/cgroup/b/memory.max":                   "1\n",
			"sys/fs/cgroup/memory/a/memory.limit_in_bytes": "8192\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes":   "9223372036854771712\n",
		}, []uint64{8192}},
		{nil, nil},
	} {
		root := fstest.MapFS{}
		for name, text := range c.files {
			root[name] = &fstest.MapFile{Data: []byte(text)}
		}
		var got []uint64
		for _, ceiling := range groupCeilings(root) {
			got = append(got, ceiling.heap)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%q: got %d, want %d", c.files, got, c.want)
		}
	}
}
