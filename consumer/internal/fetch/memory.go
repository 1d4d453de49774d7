package fetch

import (
	"sync/atomic"

	"github.com/sluice/sluice/internal/bufpool"
)

const (
	// slabBytes is the most that a kept record pins, unless its batch is large.
	slabBytes    = 256 << 10
	maxSlabShare = slabBytes / 4

	// maxSlack is how many times larger than a reply its buffer may be.
	maxSlack = 4
)

// replyBuffers lends the memory that replies are read into. It keeps the last large
// one at hand: a pool would miss it on another core or for another size,
// and the page faults of a new one cost more than reading the reply.
type replyBuffers struct {
	last atomic.Pointer[[]byte]
	pool bufpool.Pool
}

func (r *replyBuffers) get(size int) []byte {
	if b := r.last.Swap(nil); b != nil {
		if size <= cap(*b) && cap(*b)/maxSlack <= size {
			return (*b)[:size]
		}
		r.pool.Put(*b)
	}
	return r.pool.Get(size)
}

func (r *replyBuffers) put(b []byte) {
	if cap(b) < slabBytes {
		r.pool.Put(b)
	} else if older := r.last.Swap(new(b)); older != nil {
		r.pool.Put(*older)
	}
}

// A slab is the free end of some memory that the application gets to keep. Copying
// batches there as they are read costs less than a new buffer for each reply, which
// the garbage collector would keep handing back to the kernel.
type slab []byte

func (s *slab) clone(b []byte) (clone []byte) {
	switch {
	case len(b) > maxSlabShare:
		clone = bufpool.Uncleared(len(b))
	case len(b) > len(*s):
		*s = bufpool.Uncleared(slabBytes)
		fallthrough
	default:
		clone, *s = (*s)[:len(b):len(b)], (*s)[len(b):]
	}
	copy(clone, b)
	return clone
}
