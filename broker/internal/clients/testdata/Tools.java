import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.Map;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs Kafka's command-line tools one after another, which spares a JVM for each. A line of input is
 * a JSON array of a main class and its arguments. A line of output has its status and what it printed.
 */
public class Tools {
    private static final ByteArrayOutputStream PRINTED = new ByteArrayOutputStream();
    private static Map<String, Object> outcome;

    public static void main(String[] unused) throws Exception {
        PrintStream answers = System.out;
        System.setOut(new PrintStream(PRINTED, true));
        System.setErr(System.out);
        Exit.setExitProcedure((status, message) -> {
            end(status);
            throw new ThreadDeath();
        });
        ObjectMapper json = new ObjectMapper();
        BufferedReader calls = new BufferedReader(new InputStreamReader(System.in));
        for (String line = calls.readLine(); line != null; line = calls.readLine()) {
            run(json.readValue(line, String[].class));
            answers.println(json.writeValueAsString(outcome));
        }
    }

    private static void run(String[] call) throws ReflectiveOperationException {
        PRINTED.reset();
        outcome = null;
        Method main = Class.forName(call[0]).getMethod("main", String[].class);
        try {
            main.invoke(null, (Object) Arrays.copyOfRange(call, 1, call.length));
            end(0);
        } catch (InvocationTargetException e) {
            e.getCause().printStackTrace();
            end(1);
        }
    }

    /** Only the first end counts, since a tool may catch what stands in for its exit. */
    private static void end(int status) {
        if (outcome == null) {
            outcome = Map.of("status", status, "output", PRINTED.toString());
        }
    }
}
