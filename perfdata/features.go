package perfdata

import (
	"bytes"
	"encoding/binary"
	"errors"

	"github.com/backtrail/backtrail/internal/perfwire"
)

// Features holds facts about a recording. Any of them may be absent.
type Features struct {
	BuildIDs  []BuildID
	Hostname  string
	OSRelease string
	// Arch is what uname -m printed.
	Arch string
	// CPUID is, on x86, "vendor,family,model,stepping" in decimal.
	CPUID   string
	Cmdline []string
}

// BuildID identifies the contents of a file that the recording refers to.
type BuildID struct {
	Filename string
	// ID has at most 20 bytes. Old versions of perf pad a shorter one with
	// zeros.
	ID     []byte
	Kernel bool
}

// featureName is empty for the features that the Reader has no use for.
func featureName(id uint64) string {
	switch id {
	case perfwire.FeatureBuildID:
		return "build ID"
	case perfwire.FeatureHostname:
		return "host name"
	case perfwire.FeatureOSRelease:
		return "OS release"
	case perfwire.FeatureArch:
		return "architecture"
	case perfwire.FeatureCPUID:
		return "CPU ID"
	case perfwire.FeatureCmdline:
		return "command line"
	case perfwire.FeatureEventDesc:
		return "event name"
	}
	return ""
}

// featureIDs lists the bits set in the header's bitmap. It is an array of C
// longs, whose size matters on a big-endian machine. Only the host name, which
// perf always writes, tells that size.
func featureIDs(bitmap []byte, order binary.ByteOrder) []uint64 {
	flip := uint64(0)
	has := func(id uint64) bool { return bitmap[id/8^flip]>>(id%8)&1 != 0 }
	if order == binary.BigEndian {
		if flip = 3; !has(perfwire.FeatureHostname) {
			flip = 7
		}
	}
	var ids []uint64
	for id := range uint64(8 * len(bitmap)) {
		if has(id) {
			ids = append(ids, id)
		}
	}
	return ids
}

func (r *Reader) readFeatures(bitmap []byte, tableOffset uint64) {
	ids := featureIDs(bitmap, r.order)
	table, err := r.readSection(section{tableOffset, uint64(len(ids) * perfwire.SectionSize)})
	if err != nil {
		r.warnFeature("feature list", err)
		return
	}
	r.hasFeatures = true
	for _, id := range ids {
		switch s, name := parseSection(table), featureName(id); {
		case id == perfwire.FeatureDirFormat:
			r.hasParts = true
		case name != "":
			if c, err := r.readSection(s); err != nil {
				r.warnFeature(name, err)
			} else {
				r.parseFeature(id, c)
			}
		case !r.holds(s):
			r.warnCut()
		}
	}
}

func (r *Reader) warnFeature(name string, err error) {
	if errors.Is(err, errCut) {
		r.warnCut()
		return
	}
	r.warn(name, "the %s section is skipped: %v", name, err)
}

func (r *Reader) parseFeature(id uint64, c *cursor) {
	switch id {
	case perfwire.FeatureBuildID:
		r.parseBuildIDs(c)
	case perfwire.FeatureHostname:
		r.features.Hostname = c.text()
	case perfwire.FeatureOSRelease:
		r.features.OSRelease = c.text()
	case perfwire.FeatureArch:
		r.features.Arch = c.text()
	case perfwire.FeatureCPUID:
		r.features.CPUID = c.text()
	case perfwire.FeatureCmdline:
		args := make([]string, c.count(uint64(c.u32()), 4))
		for i := range args {
			args[i] = c.text()
		}
		if !c.short {
			r.features.Cmdline = args
		}
	case perfwire.FeatureEventDesc:
		r.parseEventNames(c)
	}
	if c.short {
		r.warnFeature(featureName(id), errors.New("it is damaged"))
	}
}

func (r *Reader) parseBuildIDs(c *cursor) {
	for len(c.data) > 0 {
		_, misc, size := c.u32(), c.u16(), c.u16()
		entry := r.cursor(c.bytes(uint64(size) - perfwire.RecordHeaderSize))
		id := parseBuildID(misc, entry)
		if entry.short {
			c.short = true
			return
		}
		r.features.BuildIDs = append(r.features.BuildIDs, id)
	}
}

func parseBuildID(misc uint16, c *cursor) BuildID {
	c.i32() // the machine: host or guest
	id, size := c.bytes(perfwire.MaxBuildIDSize), int(c.u8())
	c.bytes(3)
	if misc&perfwire.MiscBuildIDSize != 0 {
		id = id[:min(size, len(id))]
	}
	return BuildID{cString(c.rest()), bytes.Clone(id), (&Header{Misc: misc}).Kernel()}
}

func (r *Reader) parseEventNames(c *cursor) {
	n, attrSize := c.u32(), c.u32()
	for i := range c.count(uint64(n), 8) {
		c.bytes(uint64(attrSize))
		idCount, name := c.u32(), c.text()
		ids := c.u64s(uint64(idCount))
		switch {
		case c.short:
			return
		case len(ids) > 0 && r.attrByID[ids[0]] != nil:
			r.attrByID[ids[0]].Name = name
		case i < len(r.attrs):
			r.attrs[i].Name = name
		case len(ids) > 0:
			r.earlyNames[ids[0]] = name
		}
	}
}
