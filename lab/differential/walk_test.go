package differential

import (
	"fmt"
	"reflect"
	"strings"
)

// walk visits everything in a message, parts before their whole, with the name of
// the field that holds it.
func walk(message any, visit func(field string, v reflect.Value)) {
	walkValue("", reflect.ValueOf(message), visit)
}

func walkValue(field string, v reflect.Value, visit func(string, reflect.Value)) {
	switch {
	case v.Kind() == reflect.Pointer && !v.IsNil():
		walkValue(field, v.Elem(), visit)
	case v.Kind() == reflect.Struct && field != "UnknownTags":
		for i := range v.NumField() {
			walkValue(v.Type().Field(i).Name, v.Field(i), visit)
		}
	case isList(v):
		for i := range v.Len() {
			walkValue(field, v.Index(i), visit)
		}
	}
	visit(field, v)
}

func isList(v reflect.Value) bool {
	return v.Kind() == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8
}

// render writes a message on one line, without its zero fields.
func render(message any) string {
	return renderValue("", reflect.ValueOf(message), func(_ string, v reflect.Value) any { return v.Interface() })
}

func renderValue(field string, v reflect.Value, leaf func(string, reflect.Value) any) string {
	var parts []string
	switch {
	case !v.IsValid():
		return "the connection is closed"
	case v.Kind() == reflect.Pointer && !v.IsNil():
		return renderValue(field, v.Elem(), leaf)
	case v.Kind() == reflect.Struct && field != "UnknownTags":
		for i := range v.NumField() {
			if name := v.Type().Field(i).Name; !v.Field(i).IsZero() {
				parts = append(parts, name+":"+renderValue(name, v.Field(i), leaf))
			}
		}
		return "{" + strings.Join(parts, " ") + "}"
	case isList(v):
		for i := range v.Len() {
			parts = append(parts, renderValue(field, v.Index(i), leaf))
		}
		return "[" + strings.Join(parts, " ") + "]"
	}
	switch value := leaf(field, v).(type) {
	case string:
		return fmt.Sprintf("%.300q", value)
	case []byte:
		return fmt.Sprintf("(%d)%.100x", len(value), value)
	case [16]byte:
		return fmt.Sprintf("%x", value[:2])
	default:
		return fmt.Sprint(value)
	}
}
