import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.concurrent.CountDownLatch;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.retry.RetryForever;

/** Connects with Curator's defaults. For each line that it reads, it prints its session and the servers that it uses. */
public class ConnectionString {
    public static void main(String[] args) throws Exception {
        var client = CuratorFrameworkFactory.newClient(args[0], new RetryForever(50));
        client.start();
        var input = new BufferedReader(new InputStreamReader(System.in));
        while (input.readLine() != null) {
            // One thread runs all callbacks, in order. After the first round Curator has seen any event and has asked
            // for the new membership. After the second it has acted on the answer.
            for (int round = 0; round < 2; round++) {
                var done = new CountDownLatch(1);
                client.sync().inBackground((ignored, event) -> done.countDown()).forPath("/");
                done.await();
            }
            var connection = client.getZookeeperClient();
            System.out.println(connection.getZooKeeper().getSessionId() + " " + connection.getCurrentConnectionString());
        }
        System.exit(0);
    }
}
