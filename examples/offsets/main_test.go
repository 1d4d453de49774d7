package main

import "github.com/sluice/sluice/examples/internal/demo"

func Example() {
	demo.Main(inFile)
	// Output:
	// read 100 orders, and the store has orders/0@31 orders/1@42 orders/2@27
	// read 50 orders, and the store has orders/0@48 orders/1@60 orders/2@42
}
