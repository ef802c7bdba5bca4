package pt_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/pt/packet"
)

func Example() {
	// loop: dec ecx; jnz loop; syscall
	mappings, err := image.Load(image.Flat("loop", []byte{0xff, 0xc9, 0x75, 0xfc, 0x0f, 0x05}), 0x1000)
	if err != nil {
		log.Fatal(err)
	}
	space := new(image.Space).With(mappings[0])

	var trace []byte
	for _, p := range []packet.Packet{
		{Kind: packet.PSB},
		{Kind: packet.Mode, Type: packet.LeafExec, Payload: packet.Exec64},
		{Kind: packet.PSBEnd},
		packet.NewIP(packet.TIPPGE, 0x1000, 0),
		{Kind: packet.TNT8, Count: 3, Payload: 0b110}, // taken, taken, not taken
		{Kind: packet.TIPPGD},
	} {
		if trace, err = packet.Append(trace, p); err != nil {
			log.Fatal(err)
		}
	}

	reader := pt.NewDecoder(pt.Config{Detail: pt.Flow}).NewReader(pt.Stream{
		Data: bytes.NewReader(trace), Size: int64(len(trace)),
		Context: func(pt.Moment) pt.Context { return pt.Context{Space: space} },
	})
	batch, err := reader.Next()
	for ; err == nil; batch, err = reader.Next() {
		for _, run := range batch.Runs {
			for _, id := range batch.Graph.Path(run) {
				block := batch.Graph.Block(id)
				fmt.Printf("%#x to %#x\n", block.Addr, block.End())
			}
		}
	}
	if reader.Close(); !errors.Is(err, io.EOF) {
		log.Fatal(err)
	}
	// Output:
	// 0x1000 to 0x1004
	// 0x1000 to 0x1004
	// 0x1000 to 0x1004
	// 0x1004 to 0x1006
}
