package main

func Example() {
	main()
	// Output:
	// DisableIdempotence=false: 500 numbers stored, some twice: false, in order: true
	// DisableIdempotence=true: 500 numbers stored, some twice: true, in order: true
}
