package kafka

import (
	"context"
	"io"
	"os/exec"
	"slices"

	"github.com/sluice/sluice/lab/internal/process"
)

// Output is what a program printed.
type Output = process.Output

// briefJVM suits a JVM that runs for seconds: it starts sooner and says less.
var briefJVM = []string{
	"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Dfile.encoding=UTF-8",
	"-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
}

// Tool runs one of the newest Kafka's tools, named by its class beneath
// org.apache.kafka.tools, such as "TopicCommand". Read the output: several
// tools report a failure there and still exit with 0.
func Tool(ctx context.Context, class string, args ...string) (Output, error) {
	return runJava(ctx, nil, "org.apache.kafka.tools."+class, args...)
}

// Program compiles and runs a Java source file, with the newest Kafka's clients
// on its class path. Its standard input may be nil.
func Program(ctx context.Context, stdin io.Reader, file string, args ...string) (Output, error) {
	return runJava(ctx, stdin, file, args...)
}

// Command is [Program], or with a class's name any of Kafka's own, for the caller to start.
func Command(ctx context.Context, main string, args ...string) (*exec.Cmd, error) {
	classPath, err := Newest.classPath(ctx)
	if err != nil {
		return nil, err
	}
	return exec.CommandContext(ctx, "java", slices.Concat(briefJVM, []string{"-cp", classPath, main}, args)...), nil
}

func runJava(ctx context.Context, stdin io.Reader, main string, args ...string) (Output, error) {
	cmd, err := Command(ctx, main, args...)
	if err != nil {
		return Output{}, err
	}
	cmd.Stdin = stdin
	return process.Capture(ctx, cmd)
}
