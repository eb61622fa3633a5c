package strake;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import org.apache.kafka.server.storage.log.UnexpectedAppendOffsetException;
import org.apache.kafka.storage.internals.log.OffsetsOutOfOrderException;
import org.apache.kafka.storage.internals.log.RecordValidationException;

/**
 * Answers requests, one JSON object a line, until its input ends. A request is {@code {"op":
 * "service.name", "args": {...}}}, and its answer {@code {"result": ...}} or {@code {"exception":
 * "SimpleName", "trace": "..."}}. Bytes travel in base64.
 */
public final class Driver {
  /** A family of requests. */
  interface Service {
    /** Returns anything that Jackson can write, or null. */
    Object handle(String name, JsonNode args) throws Exception;
  }

  private Driver() {}

  public static void main(String[] unused) throws Exception {
    // Nothing that Kafka prints may end up among the answers.
    PrintStream answers = System.out;
    System.setOut(System.err);

    Map<String, Service> services =
        Map.of("log", new Script(), "bench", new Bench(), "client", new Client());
    ObjectMapper json = new ObjectMapper();
    var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = requests.readLine()) != null; ) {
      answers.writeBytes(json.writeValueAsBytes(answer(services, json.readTree(line))));
      answers.println();
      answers.flush();
    }
    System.exit(0);
  }

  private static Map<String, Object> answer(Map<String, Service> services, JsonNode request) {
    try {
      String[] op = request.required("op").asText().split("\\.", 2);
      Service service = services.get(op[0]);
      if (service == null || op.length < 2) {
        throw unknown(op[0]);
      }
      Object result = service.handle(op[1], request.path("args"));
      return result == null ? Map.of() : Map.of("result", result);
    } catch (Exception e) {
      var trace = new StringWriter();
      e.printStackTrace(new PrintWriter(trace));
      return Map.of("exception", kind(e).getSimpleName(), "trace", trace.toString());
    }
  }

  /** Returns the class that stands for an exception. */
  private static Class<?> kind(Exception e) {
    if (e instanceof RecordValidationException wrapper) {
      return wrapper.invalidException().getClass(); // which is what a producer is told
    }
    // Strake has one error for a follower's batches out of order, among themselves or with the log.
    return e instanceof OffsetsOutOfOrderException ? UnexpectedAppendOffsetException.class : e.getClass();
  }

  static UnsupportedOperationException unknown(String name) {
    return new UnsupportedOperationException("unknown request " + name);
  }
}
