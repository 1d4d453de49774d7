package fetch

import "github.com/sluice/sluice/client"

// Retreat has partitions read again from places that they have passed. Unlike a seek,
// it starts no new stretch, so it gives no commit the right to move back.
func (f *Fetcher) Retreat(places map[client.TopicPartition]Place) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for tp, place := range places {
		if c := f.cursors[tp]; c != nil && c.run.next.Load() > place.Offset {
			c.run.next.Store(ended)
			c.stretch.recalledIn = c.epoch // for a Skip of a record that is now ahead
			c.begin(place.Offset, place.Epoch)
		}
	}
	f.changed()
}
