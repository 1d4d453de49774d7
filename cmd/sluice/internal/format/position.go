package format

import (
	"errors"
	"strconv"
	"time"

	"github.com/sluice/sluice/client"
)

// PositionForms says what [ParsePosition] takes.
const PositionForms = "earliest, latest, an offset, an RFC 3339 time such as 2030-01-31T09:00:00Z, or an age such as -24h"

// ParsePosition reads a place in a partition, as a person writes it.
func ParsePosition(text string) (client.Position, error) {
	offset, offsetErr := strconv.ParseUint(text, 10, 63)
	moment, momentErr := time.Parse(time.RFC3339, text)
	age, ageErr := time.ParseDuration(text)
	switch {
	case text == "earliest":
		return client.Earliest(), nil
	case text == "latest":
		return client.Latest(), nil
	case offsetErr == nil:
		return client.AtOffset(int64(offset)), nil
	case momentErr == nil:
		return client.AtTime(moment), nil
	case ageErr == nil && age < 0:
		return client.AtTime(time.Now().Add(age)), nil
	}
	return client.Position{}, errors.New("use " + PositionForms)
}
