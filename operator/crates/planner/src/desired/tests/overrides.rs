//! What `spec.pod.overrides` and `spec.config` may and may not do to a pod.

use serde_json::{Value, json};

use super::template;
use crate::desired::{ignored_keys, refusals};
use crate::fixtures::{cluster, record};

fn overriding(spec: Value) -> Value {
    json!({"pod": {"overrides": {"spec": spec}}})
}

#[test]
fn overrides_are_merged_by_name_and_keep_what_the_operator_sets() {
    let mount = json!({"name": "extra", "mountPath": "/etc/zabra-extra"});
    let spec = overriding(json!({
        "serviceAccountName": "zookeeper",
        "volumes": [{"name": "extra", "emptyDir": {}}],
        "containers": [
            {"name": "agent", "image": "agent:1", "volumeMounts": [{"name": "data", "mountPath": "/data"}]},
            {"name": "zabra", "env": [{"name": "TZ", "value": "UTC"}], "volumeMounts": [mount]},
        ],
    }));
    assert_eq!(refusals(&cluster(spec.clone()), &record(3)), [""; 0]);

    let mut expected = template(json!({}), "demo");
    let pod = &mut expected["spec"];
    pod["serviceAccountName"] = "zookeeper".into();
    let push = |list: &mut Value, item| list.as_array_mut().unwrap().push(item);
    push(&mut pod["volumes"], json!({"name": "extra", "emptyDir": {}}));
    push(&mut pod["containers"][0]["env"], json!({"name": "TZ", "value": "UTC"}));
    push(&mut pod["containers"][0]["volumeMounts"], mount);
    push(&mut pod["containers"], spec["pod"]["overrides"]["spec"]["containers"][0].clone());
    assert_eq!(template(spec, "demo"), expected);
}

#[test]
fn a_variables_source_replaces_the_operators_value() {
    let variable = json!({"name": "RUST_LOG", "valueFrom": {"configMapKeyRef": {"name": "levels", "key": "zabra"}}});
    let spec = overriding(json!({"containers": [{"name": "zabra", "env": [variable]}]}));
    assert_eq!(template(spec, "demo")["spec"]["containers"][0]["env"][2], variable);
}

#[test]
fn what_would_break_the_server_is_refused_by_name() {
    let server = |mut fields: Value| {
        fields["name"] = "zabra".into();
        overriding(json!({"containers": [fields], "volumes": [{"name": "extra", "emptyDir": {}}]}))
    };
    let mounting = |path: &str| server(json!({"volumeMounts": [{"name": "extra", "mountPath": path}]}));
    let sidecar = |port| overriding(json!({"containers": [{"name": "agent", "image": "a", "ports": [port]}]}));
    for (spec, words) in [
        (server(json!({"image": "other"})), "sets the image of container zabra"),
        (server(json!({"args": ["ls"]})), "sets the args"),
        (server(json!({"readinessProbe": {"periodSeconds": 60}})), "sets the readinessProbe"),
        (server(json!({"env": [{"name": "ZABRA_ORDINAL", "value": "0"}]})), "ZABRA_ORDINAL is the operator's"),
        (server(json!({"env": [{"name": "PORT", "value": 80}]})), "spec.containers[0].env[0].value: invalid type"),
        (server(json!({"enw": []})), "has no field spec.containers.0.enw"),
        (server(json!({"volumeMounts": [{"name": "extar", "mountPath": "/x"}]})), "extar, which is not a volume"),
        (mounting("/var/lib/zabra/data/"), "would hide the server's files in /var/lib/zabra"),
        (mounting("/etc"), "would hide the server's files in /etc/zabra"),
        (sidecar(json!({"containerPort": 8080})), "takes the server's port 8080"),
        (sidecar(json!({"containerPort": 80, "name": "client"})), "takes the server's port 2181"),
        (overriding(json!({"containers": [{"name": "zookeeper"}]})), "The server's is called zabra"),
        (overriding(json!({"initContainers": [{"name": "zabra", "image": "a"}]})), "no init container may be called"),
        (overriding(json!({"volumes": [{"name": "data", "emptyDir": {}}]})), "a volume called data already"),
        (overriding(json!({"hostNetwork": true})), "use spec.outside"),
        (json!({"pod": {"overrides": {"serviceAccountName": "a"}}}), "has no field serviceAccountName"),
        (json!({"pod": {"overrides": {"metadata": {"name": "a"}}}}), "metadata.name is set by"),
        (json!({"pod": {"overrides": {"metadata": {"labels": {"app.kubernetes.io/name": "a"}}}}}), "is the operator's"),
        (json!({"config": {"snapCount": "many"}}), "config: snapCount: \"many\" is not a whole number"),
        (json!({"config": {"oraclePath": "/oracle"}}), "config: oraclePath: Zabra does not support"),
        (json!({"config": {"zabra.memoryLimt": "1Gi"}}), "config: zabra.memoryLimt: there is no such key"),
    ] {
        let refusals = refusals(&cluster(spec.clone()), &record(3));
        assert!(matches!(&refusals[..], [why] if why.contains(words)), "{spec}: {refusals:?}");
    }
}

#[test]
fn only_keys_that_no_server_reads_are_ignored() {
    let config = json!({"snapCount": 9, "extendedTypesEnabled": "true", "extendedTypeEnabled": "true"});
    assert_eq!(ignored_keys(&cluster(json!({"config": config}))), ["extendedTypeEnabled"]);
}
