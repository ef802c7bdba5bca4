package pt

import (
	"io"
	"iter"
	"runtime"
	"sync"
)

const (
	// chunkSize fits a core's cache, and spreads even a small trace over cores.
	chunkSize = 256 << 10
	// chunkBatches is more than a chunk yields unless its PSBs are far apart, so
	// workers seldom wait for the consumer.
	chunkBatches = 64
	// maxWorkers limits the default: each has a graph, and one consumer can't keep more busy.
	maxWorkers = 16
)

// Decoder holds the workers that decode traces, and their caches. Its readers
// share them, so what one has learned about the code speeds up the next.
type Decoder struct {
	config     Config
	chunkSize  int64
	graphLimit int
	shuns      techniques
	slots      chan struct{} // a token for each chunk being decoded

	mutex   sync.Mutex
	idle    []*worker
	workers int
}

type worker struct {
	graph   *graph
	scanner scanner
}

// NewDecoder returns a decoder for traces from one kind of processor.
func NewDecoder(config Config) *Decoder {
	if config.Workers <= 0 {
		config.Workers = min(runtime.GOMAXPROCS(0), maxWorkers)
	}
	return &Decoder{config: config, chunkSize: chunkSize, graphLimit: graphLimitFor(config.Workers), slots: make(chan struct{}, config.Workers)}
}

func (d *Decoder) takeWorker() *worker {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if n := len(d.idle) - 1; n >= 0 {
		w := d.idle[n]
		d.idle = d.idle[:n]
		return w
	}
	d.workers++
	return &worker{newGraph(d.workers-1, 0), scanner{buffer: make([]byte, d.chunkSize+2*lookahead)}}
}

func (d *Decoder) returnWorker(w *worker) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.idle = append(d.idle, w)
}

// Reader gives the flow of some streams, one stream after another.
type Reader struct {
	// ReadAhead is how many chunks of 256 KiB may be decoded ahead of Next.
	// Lower it when many readers are open at once. If it is 0, Next decodes just
	// the batch that it returns, which is then still in the core's cache.
	ReadAhead int

	decoder *Decoder
	streams []Stream
	next    chunk // the first that has no job yet
	jobs    []*job
	started chan struct{} // closed once the newest job has a slot
	current *Batch
	closed  chan struct{}
	running sync.WaitGroup
}

// job is a chunk that is being decoded. err is set before batches is closed.
type job struct {
	batches chan *Batch
	pull    func() (*Batch, bool) // takes the place of batches, if Next decodes the chunk
	stop    func()
	err     error
	start   int64 // of the chunk
	taken   int   // batches that Next has returned
}

func (j *job) take() *Batch {
	if j.batches != nil {
		return <-j.batches
	}
	b, _ := j.pull()
	return b
}

// ReadAhead returns the [Reader.ReadAhead] that keeps all workers busy.
func (d *Decoder) ReadAhead() int {
	if runtime.GOMAXPROCS(0) == 1 {
		return 0
	}
	return 3 * d.config.Workers
}

// NewReader returns a reader of streams. It must be closed.
func (d *Decoder) NewReader(streams ...Stream) *Reader {
	return &Reader{ReadAhead: d.ReadAhead(), decoder: d, streams: streams, closed: make(chan struct{})}
}

// Next returns the next batch, which is valid until the next call, or io.EOF.
// Other errors come from reading a stream: faults in the trace itself are gaps.
func (r *Reader) Next() (*Batch, error) {
	if r.current != nil {
		batchPool.Put(r.current)
		r.current = nil
	}
	for {
		for len(r.jobs) < max(r.ReadAhead, 1) && r.next.streamIndex < len(r.streams) {
			r.startJob()
		}
		if len(r.jobs) == 0 {
			return nil, io.EOF
		}
		if r.current = r.jobs[0].take(); r.current != nil {
			r.jobs[0].taken++
			return r.current, nil
		}
		if err := r.jobs[0].err; err != nil {
			return nil, err
		}
		r.jobs = r.jobs[1:]
	}
}

func (r *Reader) startJob() {
	c := r.next
	c.stream = &r.streams[c.streamIndex]
	c.start = max(c.start, c.stream.From-c.stream.From%r.decoder.chunkSize)
	c.end = min(c.start+r.decoder.chunkSize, c.stream.Size)
	if r.next.start = c.end; c.end >= c.stream.end() {
		r.next = chunk{streamIndex: c.streamIndex + 1}
	}
	j := &job{start: c.start}
	if r.jobs = append(r.jobs, j); r.ReadAhead == 0 {
		j.pull, j.stop = iter.Pull(func(yield func(*Batch) bool) {
			j.err = r.decode(c, func(b *Batch) { yield(b) })
		})
		return
	}
	j.batches = make(chan *Batch, chunkBatches)
	before, started := r.started, make(chan struct{})
	r.started = started
	r.running.Go(func() {
		defer close(j.batches)
		// Chunks start in order, or the consumer would wait for the last to start.
		if before != nil {
			<-before
		}
		r.decoder.slots <- struct{}{}
		defer func() { <-r.decoder.slots }()
		close(started)
		// With every core busy, this is the consumer's chance to run and queue more.
		runtime.Gosched()
		j.err = r.decode(c, func(b *Batch) { r.send(b, j.batches) })
	})
}

func (r *Reader) send(b *Batch, batches chan<- *Batch) {
	select {
	case batches <- b:
		return
	default:
	}
	// The consumer may be waiting for a chunk that needs this slot.
	<-r.decoder.slots
	select {
	case batches <- b:
	case <-r.closed:
	}
	r.decoder.slots <- struct{}{}
}

func (r *Reader) decode(c chunk, send func(*Batch)) error {
	d := r.decoder
	w := d.takeWorker()
	defer d.returnWorker(w)

	f := newFollower(&d.config, c, w.graph, send)
	f.shuns = d.shuns
	err := f.run(&w.scanner, d.graphLimit, r.isClosed)
	batchPool.Put(f.batch)
	w.graph = f.graph
	return err
}

func (r *Reader) isClosed() bool {
	select {
	case <-r.closed:
		return true
	default:
		return false
	}
}

// Close stops decoding, and returns once the streams are no longer read.
func (r *Reader) Close() {
	if !r.isClosed() {
		close(r.closed)
	}
	for _, j := range r.jobs {
		if j.stop != nil {
			j.stop()
		}
	}
	r.running.Wait()
	r.streams, r.jobs = nil, nil
}
