import java.io.FileInputStream;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.net.InetSocketAddress;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.List;
import java.util.Properties;
import java.util.TreeMap;
import java.util.stream.Collectors;
import org.apache.jute.BinaryInputArchive;
import org.apache.zookeeper.server.AuthenticationHelper;
import org.apache.zookeeper.server.EphemeralType;
import org.apache.zookeeper.server.NIOServerCnxnFactory;
import org.apache.zookeeper.server.ServerCnxnFactory;
import org.apache.zookeeper.server.ZooKeeperServer;
import org.apache.zookeeper.server.quorum.QuorumPeerConfig;

/**
 * Reads each zoo.cfg that the arguments name with Apache's parser. For each it prints one line of JSON, with the settings
 * under the names that `zabra check --json` gives them, or with the reason why Apache would not start.
 */
public class ReadZooCfg {
    /** Apache takes these only from its command line, and Zabra from zoo.cfg. So their lines stand for options. */
    static final List<String> OPTIONS = List.of(
        "jute.maxbuffer", "readonlymode.enabled", "znode.container.checkIntervalMs",
        "znode.container.maxNeverUsedIntervalMs");

    public static void main(String[] paths) throws Exception {
        // The class's first use must not see the properties of any one file.
        ZooKeeperServer.getSnapCount();
        Properties original = System.getProperties();
        for (String path : paths) {
            System.setProperties((Properties) original.clone());
            QuorumPeerConfig.setStandaloneEnabled(true);
            QuorumPeerConfig.setReconfigEnabled(false);
            TreeMap<String, Object> settings = new TreeMap<>();
            try {
                readFile(path, settings);
                readProperties(settings);
            } catch (QuorumPeerConfig.ConfigException | RuntimeException failure) {
                settings.clear();
                settings.put("failure", failure + ": " + failure.getCause());
            }
            System.out.println(settings.entrySet().stream()
                .map(entry -> json(entry.getKey()) + ":" + json(entry.getValue()))
                .collect(Collectors.joining(",", "{", "}")));
        }
    }

    static void readFile(String path, TreeMap<String, Object> settings) throws Exception {
        QuorumPeerConfig config = new QuorumPeerConfig();
        config.parse(path);
        Properties lines = new Properties();
        try (FileInputStream file = new FileInputStream(path)) {
            lines.load(file);
        }
        for (String key : OPTIONS) {
            if (lines.containsKey(key)) {
                System.setProperty(key, lines.getProperty(key).trim());
            }
        }
        settings.put("dataDir", config.getDataDir().getPath());
        settings.put("dataLogDir", config.getDataLogDir().getPath());
        settings.put("standalone", !config.isDistributed());
        putAddress(settings, "clientPort", config.getClientPortAddress());
        putAddress(settings, "secureClientPort", config.getSecureClientPortAddress());
        settings.put("tickTime", config.getTickTime());
        settings.put("minSessionTimeout", config.getMinSessionTimeout());
        settings.put("maxSessionTimeout", config.getMaxSessionTimeout());
        settings.put("maxClientCnxns", config.getMaxClientCnxns());
        settings.put("autopurge", config.getPurgeInterval() > 0);
        settings.put("autopurge.snapRetainCount", config.getSnapRetainCount());
        if (!config.isDistributed()) {
            return;
        }
        if (!config.getServers().containsKey(config.getServerId())) {
            throw new IllegalStateException("QuorumPeer.start does not find its id in the list");
        }
        settings.put("myid", config.getServerId());
        settings.put("peerType", config.getPeerType().name().toLowerCase());
        settings.put("members", new TreeMap<>(config.getServers()).values().stream()
            .map(member -> "server." + member.id + "=" + member)
            .collect(Collectors.toList()));
        settings.put("version", Long.toHexString(config.getQuorumVerifier().getVersion()));
        settings.put("initLimit", config.getInitLimit());
        settings.put("syncLimit", config.getSyncLimit());
        settings.put("reconfigEnabled", QuorumPeerConfig.isReconfigEnabled());
        settings.put("localSessionsEnabled", config.areLocalSessionsEnabled());
        settings.put("sslQuorum", config.isSslQuorum());
        settings.put("portUnification", config.shouldUsePortUnification());
        settings.put("quorumListenOnAllIPs", config.getQuorumListenOnAllIPs());
    }

    static void readProperties(TreeMap<String, Object> settings) throws Exception {
        settings.put("snapCount", ZooKeeperServer.getSnapCount());
        settings.put("extendedTypesEnabled", EphemeralType.extendedEphemeralTypesEnabled());
        settings.put("allowSaslFailedClients", call(ZooKeeperServer.class, "shouldAllowSaslFailedClientsConnect", null));
        ServerCnxnFactory factory = new NIOServerCnxnFactory();
        call(ServerCnxnFactory.class, "initMaxCnxns", factory);
        settings.put("maxCnxns", factory.getMaxCnxns());
        AuthenticationHelper helper = new AuthenticationHelper();
        Object schemes = field(AuthenticationHelper.class, "enforceAuthSchemes", helper);
        settings.put("enforce.auth.schemes", helper.isEnforceAuthEnabled() ? schemes : List.of());
        // This class reads its properties once, so each file needs a copy of the class.
        URL[] jar = {BinaryInputArchive.class.getProtectionDomain().getCodeSource().getLocation()};
        try (URLClassLoader loader = new URLClassLoader(jar, null)) {
            Class<?> archive = loader.loadClass(BinaryInputArchive.class.getName());
            settings.put("jute.maxbuffer", field(archive, "maxBuffer", null));
            settings.put("jute.maxbuffer.extrasize", field(archive, "extraMaxBuffer", null));
        }

        // Only a running server reads the rest. These are the same calls to Java that it makes.
        boolean hasAdmin = !"false".equals(System.getProperty("zookeeper.admin.enableServer"));
        settings.put("admin.serverPort", hasAdmin ? Integer.getInteger("zookeeper.admin.serverPort", 8080) : null);
        settings.put("enforceQuota", Boolean.getBoolean("zookeeper.enforceQuota"));
        settings.put("readonlymode.enabled", Boolean.getBoolean("readonlymode.enabled"));
        settings.put(OPTIONS.get(2), Integer.getInteger(OPTIONS.get(2), 60000));
        settings.put(OPTIONS.get(3), Long.getLong(OPTIONS.get(3), 0));
    }

    static void putAddress(TreeMap<String, Object> settings, String key, InetSocketAddress address) {
        settings.put(key, address == null ? null : address.getPort());
        settings.put(key + "Address", address == null ? null : address.getAddress().getHostAddress());
    }

    static Object call(Class<?> type, String name, Object target) throws ReflectiveOperationException {
        Method method = type.getDeclaredMethod(name);
        method.setAccessible(true);
        return method.invoke(target);
    }

    static Object field(Class<?> type, String name, Object target) throws ReflectiveOperationException {
        Field field = type.getDeclaredField(name);
        field.setAccessible(true);
        return field.get(target);
    }

    static String json(Object value) {
        if (value instanceof List) {
            return ((List<?>) value).stream().map(ReadZooCfg::json).collect(Collectors.joining(",", "[", "]"));
        }
        if (value instanceof String) {
            return ((String) value).chars()
                .mapToObj(unit -> String.format("\\u%04x", unit))
                .collect(Collectors.joining("", "\"", "\""));
        }
        return String.valueOf(value);
    }
}
