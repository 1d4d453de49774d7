// This module is apart from the lab's, and is not tidied: tidying would download the 150
// modules that confluent-kafka-go's own tests need. Update it with go build -mod=mod.
module github.com/sluice/sluice/lab/bench/confluent

go 1.26.0

require (
	github.com/confluentinc/confluent-kafka-go/v2 v2.14.1
	github.com/sluice/sluice/lab v0.0.0-00010101000000-000000000000
)

require (
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
)

replace (
	github.com/sluice/sluice => ../../../..
	github.com/sluice/sluice/lab => ../../..
)
