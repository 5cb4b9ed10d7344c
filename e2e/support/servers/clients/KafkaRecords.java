import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.common.utils.AppInfoParser;

/**
 * Produces and consumes records without a pause. Any error ends the program.
 *
 * <p>It prints Kafka's version. For each line that it reads, it creates a topic of that name, waits until the running
 * consumer has had some more records, and passes one record through the new topic. Then it prints the name. At the end
 * of its input it stops producing, and a new consumer reads everything from the start. It prints how many records were
 * acknowledged, and how many of them each of the two consumers missed.
 */
public class KafkaRecords {
    static final String STREAM = "stream";
    static final int MAX_RECORDS = 100_000;
    static final Duration POLL = Duration.ofMillis(200);

    static final Set<String> acknowledged = ConcurrentHashMap.newKeySet();
    static final Set<String> consumed = ConcurrentHashMap.newKeySet();
    static volatile boolean isProducing = true;
    static String brokers;

    public static void main(String[] args) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        brokers = args[0];
        var admin = Admin.create(settings(Map.of("default.api.timeout.ms", "180000", "request.timeout.ms", "120000")));
        var durable = settings(Map.of("acks", "all", "max.block.ms", "180000"));
        var producer = new KafkaProducer<>(durable, new StringSerializer(), new StringSerializer());
        createTopic(admin, STREAM);
        var producing = new Thread(() -> produce(producer));
        producing.start();
        new Thread(KafkaRecords::consume).start();
        System.out.println(AppInfoParser.getVersion());

        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String topic = input.readLine(); topic != null; topic = input.readLine()) {
            createTopic(admin, topic);
            int wanted = acknowledged.size() + 20;
            while (consumed.size() < wanted) {
                Thread.sleep(20);
            }
            producer.send(new ProducerRecord<>(topic, "first")).get();
            if (!readAll(topic).equals(Set.of("first"))) {
                throw new IllegalStateException("the topic " + topic + " lacks its record");
            }
            System.out.println(topic);
        }

        isProducing = false;
        producing.join();
        var stored = readAll(STREAM);
        while (!consumed.containsAll(stored)) {
            Thread.sleep(20);
        }
        System.out.println(acknowledged.size() + " " + countMissing(consumed) + " " + countMissing(stored));
        System.exit(0);
    }

    static Map<String, Object> settings(Map<String, String> own) {
        var settings = new HashMap<String, Object>(own);
        settings.put("bootstrap.servers", brokers);
        settings.put("enable.metrics.push", "false");
        return settings;
    }

    static void createTopic(Admin admin, String name) throws Exception {
        admin.createTopics(List.of(new NewTopic(name, 2, (short) 2))).all().get();
    }

    static KafkaConsumer<String, String> subscribe(String topic, String group) {
        var settings = settings(Map.of("group.id", group, "auto.offset.reset", "earliest"));
        var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        consumer.subscribe(List.of(topic));
        return consumer;
    }

    static void produce(KafkaProducer<String, String> producer) {
        try {
            for (int number = 0; number < MAX_RECORDS && isProducing; number++) {
                String value = Integer.toString(number);
                producer.send(new ProducerRecord<>(STREAM, value, value)).get();
                acknowledged.add(value);
                Thread.sleep(20);
            }
        } catch (Exception error) {
            throw new IllegalStateException("a record was refused", error);
        }
    }

    static void consume() {
        var consumer = subscribe(STREAM, "running");
        while (true) {
            consumer.poll(POLL).forEach(record -> consumed.add(record.value()));
        }
    }

    /** Reads a topic to which nobody is writing, from its start to its end. */
    static Set<String> readAll(String topic) {
        Set<String> values = ConcurrentHashMap.newKeySet();
        try (var consumer = subscribe(topic, "all-of-" + topic)) {
            do {
                consumer.poll(POLL).forEach(record -> values.add(record.value()));
            } while (!isAtEnd(consumer));
        }
        return values;
    }

    static boolean isAtEnd(KafkaConsumer<String, String> consumer) {
        var ends = consumer.endOffsets(consumer.assignment());
        return !ends.isEmpty()
                && ends.entrySet().stream().allMatch(end -> consumer.position(end.getKey()) >= end.getValue());
    }

    static long countMissing(Set<String> found) {
        return acknowledged.stream().filter(value -> !found.contains(value)).count();
    }
}
