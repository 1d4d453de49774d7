package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/lab/internal/process"
)

const (
	// fullMegabytes is the size at which each row is what its name says.
	fullMegabytes = 200
	// fewRounds caps the rounds of a row that mostly waits.
	fewRounds = 3

	rootModule = "github.com/sluice/sluice"
)

type bench struct {
	rounds, megabytes int
	profiles          string
	slowPeers         []string
	onKafka           bool // the clients' rows use Apache Kafka
	besideKafka       bool // the broker's rows include it, and two of the clients' are repeated on it

	dir   string  // holds programs and data, and goes in the end
	kafka *broker // started at first need, and kept because it is slow to warm up
	row   row     // the one under way
	results
}

func (b *bench) run(ctx context.Context, rows []row) (err error) {
	if b.profiles != "" {
		if err = os.MkdirAll(b.profiles, 0o755); err != nil {
			return err
		}
	}
	if b.dir, err = os.MkdirTemp("", "sluice-bench"); err != nil {
		return err
	}
	defer func() {
		if b.kafka != nil {
			err = errors.Join(err, b.kafka.close())
		}
		err = errors.Join(err, os.RemoveAll(b.dir))
	}()
	if err = b.checkDisk(); err != nil {
		return err
	}
	for _, b.row = range rows {
		log.Print(b.row.name)
		if err = b.row.run(b, ctx); err != nil {
			return fmt.Errorf("%s: %w", b.row.name, err)
		}
	}
	return nil
}

// checkDisk wants room for twice the largest topic, which has 2 GiB at the full size.
func (b *bench) checkDisk() error {
	var disk unix.Statfs_t
	if err := unix.Statfs(b.dir, &disk); err != nil {
		return err
	}
	if free, need := float64(disk.Bavail)*float64(disk.Bsize)/1e6, float64(25*b.megabytes); free < need {
		return fmt.Errorf("%s has %.0f MB free, and the benchmark needs %.0f: set TMPDIR, or lower -megabytes", b.dir, free, need)
	}
	return nil
}

// shrunk reduces a size that a row's name states, in step with -megabytes.
func shrunk[N ~int | ~int32 | ~int64](b *bench, full N) N {
	return max(1, full*N(min(b.megabytes, fullMegabytes))/fullMegabytes)
}

// program returns the path of the program in a directory of the repository. It builds it at
// first need, and there, so that each has the dependencies of its own module.
func (b *bench) program(ctx context.Context, dir string) (string, error) {
	file := filepath.Join(b.dir, filepath.Base(dir))
	if _, err := os.Stat(file); err == nil {
		return file, nil
	}
	root, err := process.Capture(ctx, exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", rootModule))
	if err != nil {
		return "", err
	}
	dir = filepath.Join(strings.TrimSpace(root.Stdout), dir)
	_, err = process.Capture(ctx, exec.CommandContext(ctx, "go", "build", "-C", dir, "-ldflags=-s", "-o", file))
	return file, err
}

// profile names the file for a contender's profile in this row, if profiles are wanted.
func (b *bench) profile(contender string) string {
	if b.profiles == "" {
		return ""
	}
	return filepath.Join(b.profiles, b.row.name+" - "+contender+".pprof")
}
