package consumer

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/client/serde"
	"github.com/sluice/sluice/interceptors"
	"github.com/sluice/sluice/internal/setting"
)

// Decoding turns records into a consumer's types.
type Decoding[K, V any] struct {
	// Key and Value deserialize. For string and []byte they may be left out.
	Key   serde.Serde[K]
	Value serde.Serde[V]

	// Interceptors see each record after it is deserialized. One that a seek or a
	// pause overtakes on its way to the caller may pass them again.
	Interceptors []interceptors.Consumer[K, V]
}

type decoder[K, V any] struct {
	key      serde.Serde[K]
	value    serde.Serde[V]
	consumes []func(context.Context, *client.Received[K, V]) error
}

func (cfg *Decoding[K, V]) check() error {
	check := setting.Check{Struct: "consumer.Decoding"}
	check.That(cfg.Key.Deserialize != nil || setRaw(new(K), nil), "Key", "needs a deserializer for %T", *new(K))
	check.That(cfg.Value.Deserialize != nil || setRaw(new(V), nil), "Value", "needs a deserializer for %T", *new(V))
	return check.Err
}

// idle reports whether decoding runs none of the application's code.
func (d *decoder[K, V]) idle() bool {
	return d.key.Deserialize == nil && d.value.Deserialize == nil && len(d.consumes) == 0
}

// decode fills in r from r.Raw. The rest of r may hold an earlier record.
func (d *decoder[K, V]) decode(ctx context.Context, r *client.Received[K, V]) error {
	raw := &r.Raw
	r.Tombstone = raw.Value == nil
	if d.key.Deserialize == nil {
		setRaw(&r.Key, raw.Key)
	} else if err := deserialize(ctx, &d.key, raw, true, raw.Key, &r.Key); err != nil {
		return fmt.Errorf("deserialize key: %w", err)
	}
	if d.value.Deserialize == nil {
		setRaw(&r.Value, raw.Value)
	} else if err := deserialize(ctx, &d.value, raw, false, raw.Value, &r.Value); err != nil {
		return fmt.Errorf("deserialize value: %w", err)
	}
	for _, onConsume := range d.consumes {
		if err := onConsume(ctx, r); err != nil {
			return fmt.Errorf("interceptor: %w", err)
		}
	}
	return nil
}

func deserialize[T any](ctx context.Context, with *serde.Serde[T], raw *client.Record, isKey bool, src []byte, v *T) error {
	var zero T
	if *v = zero; src == nil {
		return nil
	}
	return with.Deserialize(ctx, serde.Info{Topic: raw.Topic, IsKey: isKey, Headers: raw.Headers}, src, v)
}

// setRaw reports false if T is neither []byte nor string.
func setRaw[T any](v *T, src []byte) bool {
	switch v := any(v).(type) {
	case *[]byte:
		*v = src
	case *string:
		*v = string(src)
	default:
		return false
	}
	return true
}
