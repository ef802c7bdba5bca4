package pt

import (
	"errors"

	"github.com/backtrail/backtrail/pt/packet"
)

// Located is a packet with its place in a stream, or a stretch without packets.
type Located struct {
	packet.Packet
	Offset int64
	// Addr is the whole address of an IP packet, unless that is suppressed.
	Addr uint64
	// Gap, if not 0, says why there are no packets from Offset to the next PSB.
	Gap Cause
}

// Packets calls visit for each packet of a stream, from its first PSB on, until
// visit returns an error. The Located is reused.
func Packets(stream Stream, cpu CPU, visit func(*Located) error) error {
	s := scanner{stream: &stream, buffer: make([]byte, min(chunkSize, stream.Size))}
	var (
		at      Located
		decoder packet.Decoder
		lastIP  uint64
	)
	gap := func(cause Cause, offset int64) error {
		at = Located{Offset: stream.Offset + offset, Gap: cause}
		return visit(&at)
	}
	offset, skipped, err := s.seek(0, stream.Size)
	switch {
	case err != nil:
	case stream.Lost:
		err = gap(DataLost, 0)
	case skipped:
		err = gap(NoSync, 0)
	}
	synced := false
	for last := beforePSB; err == nil && offset < stream.Size; {
		skip := 0
		if last == beforePSB {
			skip, synced, lastIP, decoder = packet.PSBSize, true, 0, cpu.errata().packetDecoder()
		}
		var data []byte
		data, last, err = s.span(offset, skip)
		for len(data) > 0 && synced && err == nil {
			if bad := decoder.Decode(data, &at.Packet); bad != nil {
				if last == beforeMore && errors.Is(bad, packet.ErrTruncated) {
					data = nil
				} else {
					synced, err = false, gap(causeOf(bad), offset)
				}
				break
			}
			at.Offset, at.Addr, at.Gap = stream.Offset+offset, 0, 0
			if ip, ok := at.IP(lastIP); ok {
				at.Addr, lastIP = ip, ip
			} else if at.Kind == packet.OVF {
				lastIP = 0
			}
			data, offset = data[at.Size:], offset+int64(at.Size)
			err = visit(&at)
		}
		offset += int64(len(data))
	}
	return err
}
