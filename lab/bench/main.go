// Bench measures Sluice beside other Kafka clients, and the minibroker beside other
// brokers, and prints each figure with its goal.
//
//	go run ./bench [-run REGEXP] [-quick] [-broker kafka] [-profile DIR] [-chart FILE]
//
// Each broker and every single run have a process of their own, the contenders take
// turns, and each figure is a median. A run that loses a record fails the whole.
// docs/performance.md describes the workload. To follow a row, read rows.go, then race.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
)

func main() {
	log.SetFlags(0)
	if beChild() {
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	var b bench
	on := flag.String("broker", minibrokerName, "what the clients' rows run against: minibroker or kafka")
	only := flag.String("run", "", "run only the rows that match this `regexp`")
	list := flag.Bool("list", false, "print the rows' names")
	quick := flag.Bool("quick", false, "leave out every peer but franz-go and kfake")
	chart := flag.String("chart", "", "draw the clients' CPU per record in this SVG `file`")
	flag.IntVar(&b.rounds, "rounds", 5, "runs of each contender in each row")
	flag.IntVar(&b.megabytes, "megabytes", fullMegabytes, "of values in each run; less than the default shrinks every other size too")
	flag.StringVar(&b.profiles, "profile", "", "write CPU profiles of the clients and the minibroker to this `directory`")
	flag.Parse()
	pattern, err := regexp.Compile(*only)
	switch {
	case err != nil:
		return err
	case b.rounds < 1 || b.megabytes < 1:
		return errors.New("-rounds and -megabytes must be at least 1")
	case *on != minibrokerName && *on != "kafka":
		return fmt.Errorf("-broker is %q, and must be minibroker or kafka", *on)
	}
	b.onKafka = *on == "kafka"
	if !*quick {
		b.slowPeers, b.besideKafka = []string{saramaPeer, kafkaGo, confluent}, true
	}
	chosen := b.matching(pattern)
	if len(chosen) == 0 {
		return fmt.Errorf("no row matches %q: -list prints their names", *only)
	}
	if *list {
		for _, r := range chosen {
			fmt.Println(r.name)
		}
		return nil
	}

	err = b.run(ctx, chosen)
	fmt.Print(b.tables()) // what was measured before a failure still stands
	if err == nil && *chart != "" {
		err = writeChart(*chart, b.charted)
	}
	return err
}
