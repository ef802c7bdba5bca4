package translate

import "bytes"

// PageSize is the unit in which the program's code is read.
const PageSize = 4096

// maxAddress is the end of the addresses that fit the packets of translated code.
const maxAddress = 1 << 47

// Page is a page of the program's code.
type Page struct {
	// Bytes must never change.
	Bytes []byte
	// Volatile means that the code can change without a system call.
	Volatile bool
	// Generated means that a decoder learns of this code only at a PSB.
	Generated bool
}

// traits are what all the code in a block has in common.
type traits struct{ volatile, generated bool }

func (p *Page) traits() traits { return traits{p.Volatile, p.Generated} }

// page is a Page, with the blocks that were made from it.
type page struct {
	Page
	start uint64
	round int // in which it was last read
	uses  []use
}

// use says that a block depends on some bytes of a page.
type use struct {
	block    *block
	from, to uint16
}

// page returns the page that holds addr, or nil. One that can change is read
// again in each round of translation.
func (c *Cache) page(guest Guest, addr uint64) *page {
	start := addr &^ (PageSize - 1)
	p := c.lastPage
	if p == nil || p.start != start {
		p = c.pages[start]
	}
	if p == nil || p.Volatile && p.round != c.round {
		p = c.read(guest, start)
	}
	c.lastPage = p
	return p
}

// reread looks for changes in the code from pc on, as far as a block compares at once.
func (c *Cache) reread(guest Guest, pc uint64) {
	c.round++
	c.page(guest, pc)
	if next := pc + PageSize; c.pages[next&^(PageSize-1)] != nil {
		c.page(guest, next)
	}
}

// read gets a page from the program, and drops the blocks whose code has changed.
func (c *Cache) read(guest Guest, start uint64) *page {
	var now Page
	if start < maxAddress {
		now = guest.Page(start)
	}
	if now.Bytes == nil {
		c.dropPage(start)
		return nil
	}
	if p := c.pages[start]; p != nil && p.Volatile != now.Volatile {
		c.dropPage(start)
	}
	p := c.pages[start]
	if p == nil {
		p = &page{start: start}
		c.pages[start] = p
	}
	if !bytes.Equal(p.Bytes, now.Bytes) {
		c.changed = c.changed || now.Generated
		kept := p.uses[:0]
		for _, u := range p.uses {
			if !bytes.Equal(p.Bytes[u.from:u.to], now.Bytes[u.from:u.to]) {
				c.retire(u.block)
			} else if !u.block.retired {
				kept = append(kept, u)
			}
		}
		p.uses = kept
	}
	p.Page, p.round = now, c.round
	return p
}

// noteUses records which bytes a block was made from.
func (c *Cache) noteUses(b *block, steps []step) {
	for i := 0; i < len(steps); {
		from, to := steps[i].addr, steps[i].after()
		for i++; i < len(steps) && steps[i].addr == to; i++ {
			to = steps[i].after()
		}
		for from < to {
			p := c.pages[from&^(PageSize-1)]
			end := min(to, p.start+PageSize)
			p.uses = append(p.uses, use{b, uint16(from - p.start), uint16(end - p.start)})
			from = end
		}
	}
}

// Recheck reads all code again, after a change whose extent is not known. Threads may be running.
func (c *Cache) Recheck(guest Guest) {
	for start := range c.pages {
		c.read(guest, start)
	}
	if c.changed {
		c.Resync()
	}
}

// Invalidate forgets the code in a range, whose mapping has changed.
func (c *Cache) Invalidate(start, end uint64) {
	start &^= PageSize - 1
	if (end-start)/PageSize < uint64(len(c.pages)) {
		for ; start < end; start += PageSize {
			c.dropPage(start)
		}
		return
	}
	for at := range c.pages {
		if start <= at && at < end {
			c.dropPage(at)
		}
	}
}

func (c *Cache) dropPage(start uint64) {
	if p := c.pages[start]; p != nil {
		for _, u := range p.uses {
			c.retire(u.block)
		}
		delete(c.pages, start)
		c.lastPage = nil
	}
}
