package main

func Example() {
	main()
	// Output:
	// 100 workers on 3 partitions
	//   cleared: 3000 orders billed, 0 out of order
	// a worker for each of 30 partitions, after a group got stuck at offset 200 of each
	//   cleared: 2400 orders billed, 0 out of order
}
