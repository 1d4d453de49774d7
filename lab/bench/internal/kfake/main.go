// Kfake serves franz-go's fake broker from a data directory. It is a program of its own
// so that its start pays for no other package's.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/twmb/franz-go/pkg/kfake"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: kfake DIRECTORY")
	}
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.DataDir(os.Args[1]))
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	fmt.Println("ready", cluster.ListenAddrs()[0])
	<-ctx.Done()
}
