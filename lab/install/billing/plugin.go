package main

import (
	"context"
	"regexp"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/interceptors"
	"github.com/sluice/sluice/plugins"
)

var cardNumber = regexp.MustCompile(`\b\d{12}(\d{4})\b`)

// openCardMasker leaves only the last four digits of any card number.
func openCardMasker(context.Context, *client.Settings) (plugins.Set, error) {
	return plugins.Set{Interceptor: interceptors.Batch{OnSend: func(_ context.Context, records []client.Record, _ []error) error {
		for i := range records {
			records[i].Value = cardNumber.ReplaceAll(records[i].Value, []byte("*$1"))
		}
		return nil
	}}}, nil
}
