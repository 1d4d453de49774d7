import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.AuthenticationException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** For each properties file: writes its name to a topic, reads it back, and prints the outcome. */
public class Logins {
    public static void main(String[] files) throws Exception {
        for (String file : files) {
            String name = Path.of(file).getFileName().toString();
            var config = new Properties();
            try (var reader = Files.newBufferedReader(Path.of(file))) {
                config.load(reader);
            }
            try {
                System.out.println(name + " read " + echo(name, config));
            } catch (ExecutionException e) {
                if (!(e.getCause() instanceof AuthenticationException)) {
                    throw e;
                }
                System.out.println(name + " refused " + e.getCause().getClass().getSimpleName());
            }
        }
    }

    static String echo(String name, Properties config) throws Exception {
        long offset;
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            offset = producer.send(new ProducerRecord<>("t", 0, null, name)).get().offset();
        }
        config.put("fetch.max.wait.ms", "10");
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            var partition = new TopicPartition("t", 0);
            consumer.assign(List.of(partition));
            consumer.seek(partition, offset);
            String value = consumer.poll(Duration.ofSeconds(30)).iterator().next().value();
            // Where sessions end, stay until this one has been renewed.
            while (name.contains("renewing") && renewals(consumer) == 0) {
                consumer.poll(Duration.ofMillis(50));
            }
            return value;
        }
    }

    static double renewals(KafkaConsumer<?, ?> consumer) {
        return consumer.metrics().values().stream()
                .filter(metric -> metric.metricName().name().equals("successful-reauthentication-total"))
                .mapToDouble(metric -> (double) metric.metricValue())
                .sum();
    }
}
