import java.util.List;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;

/** Counts the words in a topic until it is killed: ADDRESS INPUT OUTPUT STATE_DIR. */
public class WordCount {
    public static void main(String[] args) {
        Properties p = new Properties();
        p.put("application.id", "count");
        p.put("bootstrap.servers", args[0]);
        p.put("state.dir", args[3]);
        p.put("processing.guarantee", "exactly_once_v2");
        p.put("default.key.serde", Serdes.StringSerde.class);
        p.put("default.value.serde", Serdes.StringSerde.class);
        // Every count is written, so that one too many or too few shows.
        p.put("statestore.cache.max.bytes", "0");
        p.put("commit.interval.ms", "300");
        // A static member takes its predecessor's place without waiting out a session.
        p.put("group.instance.id", "counter");

        StreamsBuilder builder = new StreamsBuilder();
        builder.<String, String>stream(args[1])
            .flatMapValues(line -> List.of(line.split(" ")))
            .groupBy((key, word) -> word)
            .count()
            .toStream()
            .mapValues(count -> count.toString())
            .to(args[2]);
        KafkaStreams streams = new KafkaStreams(builder.build(), p);
        streams.setUncaughtExceptionHandler(e -> {
            e.printStackTrace();
            return StreamThreadExceptionResponse.REPLACE_THREAD;
        });
        streams.start();
    }
}
