//! The keys that an Apache 3.9 server reads, and where it takes each from. The source decides how a value is read.

use crate::syntax;

/// What Apache puts before a key of zoo.cfg to make a Java system property of it.
pub const PROPERTY_PREFIX: &str = "zookeeper.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Only zoo.cfg. Numbers are decimal, and a bad value stops the start.
    File,
    /// The system property `zookeeper.KEY`, which a `-D` option sets and a line of zoo.cfg overrides. Numbers may be
    /// hexadecimal or octal, a bad number gives the default, and a switch is off unless it is `true`.
    FileOrOption,
    /// The system property `KEY`, which only a `-D` option sets. Values are read as for [`Self::FileOrOption`].
    Option,
}

// In these lists, a `*` stands for any ending.

const FROM_FILE: &str = "
    autopurge.purgeInterval autopurge.snapRetainCount clientPort clientPortAddress clientPortListenBacklog
    connectToLearnerMasterLimit dataDir dataLogDir dynamicConfigFile electionAlg group.* initLimit jvm.pause.*
    localSessionsEnabled localSessionsUpgradingEnabled maxClientCnxns maxSessionTimeout metricsProvider.*
    minSessionTimeout observerMasterPort oraclePath peerType portUnification quorum.auth.enableSasl
    quorum.auth.kerberos.servicePrincipal quorum.auth.learner.saslLoginContext quorum.auth.learnerRequireSasl
    quorum.auth.server.saslLoginContext quorum.auth.serverRequireSasl quorum.cnxn.threads.size quorumListenOnAllIPs
    reconfigEnabled secureClientPort secureClientPortAddress sslQuorum sslQuorumReloadCertFiles standaloneEnabled
    syncEnabled syncLimit tickTime weight.*";

const FROM_FILE_OR_OPTION: &str = "
    4lw.commands.whitelist DigestAuthenticationProvider.digestAlg DigestAuthenticationProvider.enabled
    DigestAuthenticationProvider.superDigest IPAuthenticationProvider.usexforwardedfor
    SASLAuthenticationProvider.superPassword X509AuthenticationProvider.superUser admin.commandURL admin.enableServer
    admin.forceHttps admin.httpVersion admin.idleTimeout admin.needClientAuth admin.portUnification
    admin.rateLimiterIntervalInMS admin.restore.enabled admin.serverAddress admin.serverPort admin.snapshot.enabled
    allowSaslFailedClients audit.enable audit.impl.class authProvider.* bitHashCacheSize client.certReload
    client.portUnification clientTcpKeepAlive closeSessionTxn.enabled cnxTimeout commitLogCount commitProcessor.*
    connection_throttle_* datadir.autocreate db.autocreate digest.enabled electionPortBindRetry emulate353TTLNodes
    enableEagerACLCheck enforce.auth.enabled enforce.auth.schemes enforceQuota ensembleAuthName extendedTypesEnabled
    fastleader.* fips-mode flushDelay follower.* forceSnapshotSync forceSync
    forward_learner_requests_to_commit_processor_disabled fsync.warningthresholdms globalOutstandingLimit
    intBufferStartingSizeBytes jute.maxbuffer.extrasize kerberos.* kinit largeRequestMaxBytes largeRequestThreshold
    leader.* leaderConnectDelayDuringRetryMs leaderServes learner.* letAnySaslUserDoX maxBatchSize maxCnxns
    maxGetChildrenResponseCacheSize maxInProcessingDeadWatchers maxResponseCacheSize maxWriteQueuePollTime
    messageTracker.* multiAddress.* netty.* nio.* observer.* observerMaster.* pathStats.* preAllocSize
    quorumCnxnTimeoutMs request_* requireKerberosConfig sasl.serverconfig security.auth_to_local
    serializeLastProcessedZxid.enabled serverCnxnFactory sessionRequireClientSASLAuth skipACL snapCount
    snapSizeLimitInKb snapshot.compression.method snapshot.trust.empty snapshotSizeFactor superUser superUser.*
    tcpKeepAlive throttled_op_wait_time txnLogSizeLimitInKb watchManagerName watcherClean*";

/// Each of these follows `ssl.` and `ssl.quorum.`, and comes from the file or from an option.
const TLS_ENDINGS: &str = "
    allowReverseDnsLookup authProvider ciphersuites clientAuth clientHostnameVerification context.supplier.class crl
    enabledProtocols handshakeDetectionTimeoutMillis hostnameVerification keyStore.location keyStore.password
    keyStore.passwordPath keyStore.type ocsp protocol sslProvider trustStore.location trustStore.password
    trustStore.passwordPath trustStore.type";

const FROM_OPTION: &str = "
    java.security.auth.login.config jute.maxbuffer readonlymode.enabled znode.container.checkIntervalMs
    znode.container.maxNeverUsedIntervalMs znode.container.maxPerMinute";

/// The switches that protect a server while they are on.
const PROTECTIONS: &str = "
    admin.forceHttps admin.needClientAuth audit.enable enforce.auth.enabled sessionRequireClientSASLAuth
    ssl.clientHostnameVerification ssl.crl ssl.hostnameVerification ssl.ocsp ssl.quorum.clientHostnameVerification
    ssl.quorum.crl ssl.quorum.hostnameVerification ssl.quorum.ocsp";

/// The keys with which a server lets more through, or lets the members disagree on who decides.
const RISKY: &str = "
    DigestAuthenticationProvider.digestAlg DigestAuthenticationProvider.enabled group.* letAnySaslUserDoX quorum.auth.*
    skipACL snapshot.trust.empty ssl.quorum.clientAuth weight.*";

/// Further keys that let more through. Zabra obeys a line for them that Apache overlooks, but not without a person's look.
const LOOSENING: &str = "
    DigestAuthenticationProvider.superDigest SASLAuthenticationProvider.superPassword
    X509AuthenticationProvider.superUser allowSaslFailedClients ssl.clientAuth ssl.quorum.clientHostnameVerification
    ssl.quorum.hostnameVerification superUser superUser.*";

/// The defaults of the system properties that matter to Zabra, and that are not simply off or unset.
const DEFAULTS: &[(&str, &str)] = &[
    ("DigestAuthenticationProvider.digestAlg", "SHA1"),
    ("DigestAuthenticationProvider.enabled", "true"),
    ("admin.enableServer", "true"),
    ("admin.restore.enabled", "true"),
    ("admin.serverAddress", "0.0.0.0"),
    ("admin.serverPort", "8080"),
    ("admin.snapshot.enabled", "true"),
    ("datadir.autocreate", "true"),
    ("db.autocreate", "true"),
    ("forceSync", "yes"),
    ("jute.maxbuffer", "1048575"),
    ("leaderServes", "yes"),
    ("maxCnxns", "0"),
    ("sasl.serverconfig", "Server"),
    ("ssl.clientAuth", "need"),
    ("ssl.hostnameVerification", "true"),
    ("ssl.quorum.clientAuth", "need"),
    ("ssl.quorum.clientHostnameVerification", "true"),
    ("ssl.quorum.hostnameVerification", "true"),
    ("znode.container.checkIntervalMs", "60000"),
    ("znode.container.maxNeverUsedIntervalMs", "0"),
];

/// Returns `None` for a key that Apache does not know.
pub fn source_of(key: &str) -> Option<Source> {
    let is_member = key.strip_prefix("server.").is_some_and(|id| id.parse::<i64>().is_ok());
    let tls_ending = key.strip_prefix("ssl.quorum.").or(key.strip_prefix("ssl."));
    if is_member || lists(FROM_FILE, key) {
        Some(Source::File)
    } else if lists(FROM_FILE_OR_OPTION, key) || tls_ending.is_some_and(|ending| lists(TLS_ENDINGS, ending)) {
        Some(Source::FileOrOption)
    } else if lists(FROM_OPTION, key) {
        Some(Source::Option)
    } else {
        None
    }
}

/// The key of zoo.cfg that stands for a system property, if an Apache server reads that property.
pub fn key_of_property(name: &str) -> Option<&str> {
    match name.strip_prefix(PROPERTY_PREFIX) {
        Some(key) => (source_of(key) == Some(Source::FileOrOption)).then_some(key),
        None => (source_of(name) == Some(Source::Option)).then_some(name),
    }
}

pub fn is_protection(key: &str) -> bool {
    lists(PROTECTIONS, key)
}

pub fn is_risky(key: &str) -> bool {
    lists(RISKY, key)
}

pub fn is_loosening(key: &str) -> bool {
    lists(LOOSENING, key)
}

pub fn is_secret(key: &str) -> bool {
    let key = key.to_lowercase();
    key.ends_with("password") || key.ends_with("superdigest")
}

/// Whether a value plainly says no.
pub fn is_off(value: &str) -> bool {
    matches!(&*value.to_lowercase(), "false" | "no" | "off" | "0")
}

/// Whether a system property with this value does what it does while it is not set.
pub fn is_default(key: &str, value: &str) -> bool {
    match DEFAULTS.iter().find(|(other, _)| *other == key) {
        Some((_, default)) => mean_the_same(value, default),
        None => matches!(&*value.to_lowercase(), "" | "false" | "no"),
    }
}

/// Whether two values of a system property are the same text, number or switch.
pub fn mean_the_same(one: &str, other: &str) -> bool {
    let number = syntax::decode_number(one);
    let is_switch = one.to_lowercase().parse::<bool>().is_ok();
    one == other
        || (number.is_some() && number == syntax::decode_number(other))
        || (is_switch && one.eq_ignore_ascii_case(other))
}

/// The key of Apache's that an unknown key differs from only in case, or by a slip or two.
pub fn probably_meant(unknown: &str) -> Option<String> {
    let unknown = unknown.to_lowercase();
    // This finds the keys with a free ending, such as `Server.1`.
    if source_of(&unknown).is_some() {
        return Some(unknown);
    }
    let plain = [FROM_FILE, FROM_FILE_OR_OPTION, FROM_OPTION].into_iter().flat_map(str::split_whitespace);
    let mut known: Vec<String> = plain.filter(|key| !key.ends_with('*')).map(String::from).collect();
    for ending in TLS_ENDINGS.split_whitespace() {
        known.extend([format!("ssl.{ending}"), format!("ssl.quorum.{ending}")]);
    }
    // In a short key, two slips make another word.
    let most_slips = (unknown.len() / 6).min(2);
    // Counting slips takes long in a long key, and the lengths alone rule most keys out.
    known.retain(|key| key.len().abs_diff(unknown.len()) <= most_slips);
    let slips = |key: &String| strsim::osa_distance(&key.to_lowercase(), &unknown);
    known.into_iter().min_by_key(slips).filter(|key| slips(key) <= most_slips)
}

fn lists(list: &str, key: &str) -> bool {
    list.split_whitespace().any(|listed| match listed.strip_suffix('*') {
        Some(start) => key.starts_with(start),
        None => key == listed,
    })
}
