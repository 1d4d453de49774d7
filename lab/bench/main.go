// Bench measures the CPU that Sluice and its peers spend on a record.
//
//	go run ./bench [-broker minibroker|kafka] [-rounds 7] [-run REGEXP] [-profile DIR]
//
// The broker and every single run have a process of their own, the contenders take
// turns, and each figure is a median. A run that loses a record fails the whole.
// docs/performance.md describes the workload.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
)

func main() {
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	if job := os.Getenv(jobVariable); job != "" {
		return runChild(ctx, job)
	}
	var b bench
	broker := flag.String("broker", "minibroker", "minibroker or kafka")
	only := flag.String("run", "", "run only the cases that match this")
	flag.IntVar(&b.rounds, "rounds", 7, "runs of each contender in each case")
	flag.IntVar(&b.megabytes, "megabytes", 200, "of values in each run")
	flag.StringVar(&b.profiles, "profile", "", "write a CPU profile of each contender to this `directory`")
	flag.Parse()
	pattern, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	if b.rounds < 1 || b.megabytes < 1 {
		return fmt.Errorf("-rounds and -megabytes must be at least 1")
	}
	stop, err := b.start(ctx, *broker)
	if err != nil {
		return err
	}
	defer stop()

	fmt.Println("| Case | Client | CPU ns/record | Records/s | Allocations/record | Sluice's CPU against it |")
	fmt.Println("|---|---|--:|--:|--:|--:|")
	for _, c := range cases {
		if pattern.MatchString(c.Name) {
			if err = b.compare(ctx, c); err != nil {
				return fmt.Errorf("%s: %w", c.Name, err)
			}
		}
	}
	if pattern.MatchString(handlersCase) {
		return b.handlers(ctx, b.megabytes*1000)
	}
	return nil
}
