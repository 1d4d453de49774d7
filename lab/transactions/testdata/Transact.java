import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Commits, aborts and is fenced, and prints what it then reads: ADDRESS TOPIC GROUP_PROTOCOL. */
public class Transact {
    public static void main(String[] args) throws Exception {
        TopicPartition partition = new TopicPartition(args[1], 0);
        Map<String, Object> reading = Map.of("bootstrap.servers", args[0], "group.id", "java", "group.protocol", args[2],
            "isolation.level", "read_committed", "auto.offset.reset", "earliest", "enable.auto.commit", "false");
        try (var consumer = new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer());
             var zombie = producer(args[0]);
             var successor = producer(args[0])) {
            consumer.subscribe(java.util.List.of(args[1]));
            while (consumer.assignment().isEmpty()) {
                consumer.poll(java.time.Duration.ofMillis(50));
            }
            consumer.position(partition);
            ConsumerGroupMetadata member = consumer.groupMetadata();
            zombie.initTransactions();
            begin(zombie, partition, "first", 1, member);
            zombie.commitTransaction();
            begin(zombie, partition, "aborted", 2, member);
            zombie.abortTransaction();
            begin(zombie, partition, "fenced", 3, member);
            successor.initTransactions();
            try {
                zombie.commitTransaction();
            } catch (KafkaException e) {
                System.out.println(e.getClass().getSimpleName());
            }
            System.out.println("offset " + consumer.committed(java.util.Set.of(partition)).get(partition).offset());
            begin(successor, partition, "last", 4, member);
            successor.commitTransaction();
            for (String value = ""; !value.equals("last"); ) {
                for (var record : consumer.poll(java.time.Duration.ofMillis(50))) {
                    value = record.value();
                    System.out.println(value);
                }
            }
        }
    }

    static KafkaProducer<String, String> producer(String address) {
        return new KafkaProducer<>(Map.of("bootstrap.servers", address, "transactional.id", "java"), new StringSerializer(), new StringSerializer());
    }

    static void begin(KafkaProducer<String, String> producer, TopicPartition partition, String value, long offset, ConsumerGroupMetadata member)
            throws Exception {
        producer.beginTransaction();
        producer.send(new ProducerRecord<>(partition.topic(), value)).get();
        producer.sendOffsetsToTransaction(Map.of(partition, new OffsetAndMetadata(offset)), member);
    }
}
