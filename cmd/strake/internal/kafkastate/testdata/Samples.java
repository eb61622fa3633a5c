import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.util.Random;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.protocol.ApiMessage;
import org.apache.kafka.common.protocol.MessageUtil;
import org.apache.kafka.tools.consumer.TransactionLogMessageFormatter;

/**
 * Prints records of every type and version that Kafka's coordinators know, filled at random by
 * Kafka's own specifications: a line has the bytes, and the JSON that Kafka makes of them.
 */
public class Samples {
  static final ObjectMapper JSON = new ObjectMapper().enable(JsonParser.Feature.ALLOW_COMMENTS);
  static final JsonNodeFactory NODES = JsonNodeFactory.instance;
  static final Random RANDOM = new Random(1);

  public static void main(String[] args) throws Exception {
    for (var type : org.apache.kafka.coordinator.group.generated.CoordinatorRecordType.values()) {
      print("__consumer_offsets", type.newRecordKey(), type.newRecordValue());
    }
    for (var type : org.apache.kafka.coordinator.transaction.generated.CoordinatorRecordType.values()) {
      print("__transaction_state", type.newRecordKey(), type.newRecordValue());
    }
  }

  static void print(String topic, ApiMessage keyType, ApiMessage valueType) throws Exception {
    for (short version = 0; version <= valueType.highestSupportedVersion(); version++) {
      for (int i = 0; i < 30; i++) {
        ApiMessage key = sample(keyType, (short) 0);
        ApiMessage value = sample(valueType, version);
        ObjectNode line = NODES.objectNode().put("topic", topic);
        line.put("key", MessageUtil.toCoordinatorTypePrefixedBytes(key));
        line.put("value", MessageUtil.toVersionPrefixedBytes(version, value));
        line.putObject("wantKey").put("type", key.apiKey())
            .put("name", key.getClass().getSimpleName().replaceAll("Key$", ""))
            .set("data", asJson(key, (short) 0));
        line.putObject("wantValue").put("version", version).set("data", asJson(value, version));
        if (topic.equals("__transaction_state")) { // whose formatter names the status
          var printed = new ByteArrayOutputStream();
          var record = new ConsumerRecord<>(topic, 0, 0, line.get("key").binaryValue(), line.get("value").binaryValue());
          new TransactionLogMessageFormatter().writeTo(record, new PrintStream(printed));
          line.set("wantValue", JSON.readTree(printed.toByteArray()).get("value"));
        }
        System.out.println(JSON.writeValueAsString(line));
      }
    }
  }

  static Class<?> converter(ApiMessage message) throws Exception {
    return Class.forName(message.getClass().getName() + "JsonConverter");
  }

  static JsonNode asJson(ApiMessage message, short version) throws Exception {
    return (JsonNode) converter(message).getMethod("write", message.getClass(), short.class).invoke(null, message, version);
  }

  static ApiMessage sample(ApiMessage type, short version) throws Exception {
    JsonNode spec = JSON.readTree(type.getClass().getResource("/common/message/" + type.getClass().getSimpleName() + ".json"));
    JsonNode filled = struct(spec, spec.get("fields"), version);
    return (ApiMessage) converter(type).getMethod("read", JsonNode.class, short.class).invoke(null, filled, version);
  }

  static boolean has(JsonNode versions, short version) {
    if (versions == null) return false;
    String[] ends = versions.asText().replace("+", "-999").split("-");
    return Integer.parseInt(ends[0]) <= version && version <= Integer.parseInt(ends[ends.length - 1]);
  }

  static JsonNode struct(JsonNode spec, JsonNode fields, short version) {
    ObjectNode filled = NODES.objectNode();
    for (JsonNode field : fields) {
      boolean absent = field.has("tag") && (!has(field.get("taggedVersions"), version) || RANDOM.nextInt(3) == 0);
      if (absent || !has(field.get("versions"), version)) continue;
      String name = field.get("name").asText();
      boolean isNull = has(field.get("nullableVersions"), version) && RANDOM.nextInt(3) == 0;
      filled.set(Character.toLowerCase(name.charAt(0)) + name.substring(1),
          isNull ? NODES.nullNode() : value(spec, field, field.get("type").asText(), version));
    }
    return filled;
  }

  static JsonNode value(JsonNode spec, JsonNode field, String type, short version) {
    if (type.startsWith("[]")) {
      ArrayNode list = NODES.arrayNode();
      for (int n = RANDOM.nextInt(3); n > 0; n--) list.add(value(spec, field, type.substring(2), version));
      return list;
    }
    JsonNode fields = field.get("fields");
    for (JsonNode common : spec.path("commonStructs")) {
      if (common.get("name").asText().equals(type)) fields = common.get("fields");
    }
    byte[] bytes = new byte[RANDOM.nextInt(200)];
    RANDOM.nextBytes(bytes);
    return switch (type) {
      case "int8" -> NODES.numberNode(RANDOM.nextInt(-1, 9));
      case "int16" -> NODES.numberNode((int) (short) RANDOM.nextInt());
      case "uint16" -> NODES.numberNode(RANDOM.nextInt(1 << 16));
      case "int32" -> NODES.numberNode(RANDOM.nextInt());
      case "int64" -> NODES.numberNode(RANDOM.nextLong());
      case "uuid" -> NODES.textNode(new Uuid(RANDOM.nextLong(), RANDOM.nextLong()).toString());
      case "string" -> NODES.textNode("a\"\n\u00e9".repeat(RANDOM.nextInt(40)));
      case "bytes" -> NODES.binaryNode(bytes);
      default -> struct(spec, fields, version);
    };
  }
}
