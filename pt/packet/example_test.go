package packet_test

import (
	"fmt"
	"log"

	"github.com/backtrail/backtrail/pt/packet"
)

func ExampleDecoder() {
	data := []byte{0x51, 0x00, 0x10, 0x40, 0x00, 0x1a, 0x01}
	var (
		decoder packet.Decoder
		p       packet.Packet
	)
	for ; len(data) > 0; data = data[p.Size:] {
		if err := decoder.Decode(data, &p); err != nil {
			log.Fatal(err)
		}
		if ip, ok := p.IP(0); ok && p.Kind == packet.TIPPGE {
			fmt.Printf("tracing starts at %#x\n", ip)
		} else if p.Kind == packet.TNT8 {
			fmt.Printf("%d branches: %b\n", p.Count, p.Payload)
		}
	}
	// Output:
	// tracing starts at 0x401000
	// 3 branches: 101
}
