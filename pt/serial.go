package pt

import "github.com/backtrail/backtrail/image"

// SerialDecoder decodes one trace in memory after another, on the caller's
// goroutine. It keeps what it has learned of the code, and once it knows the code
// it allocates nothing. It is not safe for concurrent use.
type SerialDecoder struct {
	config   Config
	graph    *graph
	follower follower
	scanner  scanner
	stream   Stream
	space    *image.Space
	visit    func(*Batch)
	send     func(*Batch)
}

// NewSerialDecoder returns a decoder that passes each batch to visit, which must
// not keep it. It has no use for [Config.Workers].
func NewSerialDecoder(config Config, visit func(*Batch)) *SerialDecoder {
	d := &SerialDecoder{config: config, graph: newGraph(0, 0), visit: visit}
	d.stream.Context = func(Moment) Context { return Context{Space: d.space} }
	d.send = func(b *Batch) {
		d.visit(b)
		batchPool.Put(b)
	}
	return d
}

// Decode follows the packets of a trace through the code in one address space.
func (d *SerialDecoder) Decode(packets []byte, space *image.Space) {
	if len(packets) == 0 {
		return
	}
	d.space, d.stream.whole, d.stream.Size = space, packets, int64(len(packets))
	f := &d.follower
	f.reset(&d.config, chunk{stream: &d.stream, end: d.stream.Size}, d.graph, d.send)
	_ = f.run(&d.scanner, maxGraphSize, func() bool { return false }) // only reading can fail
	batchPool.Put(f.batch)
	d.graph, d.stream.whole, d.scanner.window = f.graph, nil, nil
}
