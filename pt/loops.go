package pt

import (
	"bytes"

	"github.com/backtrail/backtrail/pt/packet"
)

// takeLoop handles the marks of a branchless loop from index i on, exactly as handle would:
// it follows one round, and then repeats that for as long as the packets do. It returns the
// index of the first packet that it leaves to handle.
func (f *follower) takeLoop(data []byte, i int) int {
	first, start, lastIP := i, f.at, f.lastIP
	f.round = f.round[:0]
	for len(f.round) == 0 || f.at != start || f.lastIP != lastIP {
		ip, size := f.readMark(data[i:])
		if size == 0 || len(f.round) > maxRunBlocks {
			return i
		}
		r := f.plan(goal{ip: ip, hasIP: true})
		if !r.reached || f.routeCalls() {
			return i
		}
		for _, id := range f.route {
			f.round = append(f.round, f.graph.soloRun(f.graph.nodes[id].block))
		}
		if r.partial != 0 {
			f.round = append(f.round, f.graph.soloRun(r.partial))
		}
		f.walk(r)
		i, f.at, f.lastIP = i+size, f.resolve(ip), ip
	}
	for packets := data[first:i]; bytes.HasPrefix(data[i:], packets); i += len(packets) {
		for _, run := range f.round {
			f.emitRun(run)
		}
	}
	return i
}

// readMark reads a FUP and a TIP to the same address. The size is 0 for anything else.
func (f *follower) readMark(data []byte) (ip uint64, size int) {
	var fup, tip packet.Packet
	packets := f.packets
	if packets.Decode(data, &fup) != nil || fup.Kind != packet.FUP || packets.Decode(data[fup.Size:], &tip) != nil || tip.Kind != packet.TIP {
		return 0, 0
	}
	ip, hasIP := fup.IP(f.lastIP)
	if target, hasTarget := tip.IP(ip); !hasIP || !hasTarget || target != ip {
		return 0, 0
	}
	return ip, int(fup.Size + tip.Size)
}

func (f *follower) routeCalls() bool {
	for _, id := range f.route {
		if f.graph.blocks[f.graph.nodes[id].block].Calls() {
			return true
		}
	}
	return false
}
