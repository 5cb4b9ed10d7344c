//! Clusters and observations for tests. The cluster is `demo` in namespace `apps`.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use kube::api::DynamicObject;
use serde_json::{Value, json};
use zabra_admin::{Role, Status};

use crate::cluster::Cluster;
use crate::names::Group;
use crate::observe::{Observed, Server, ServerState, Set, StoredRecord};
use crate::record::Record;
use crate::resources::{self, Key, Kind};

pub const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
pub const VERSION: &str = "42";
const REVISION: &str = "current";

pub fn resource(spec: Value) -> DynamicObject {
    let metadata = json!({"name": "demo", "namespace": "apps", "uid": "demo-uid"});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

pub fn cluster(spec: Value) -> Cluster {
    Cluster::parse(&resource(spec)).unwrap()
}

pub fn record(voters: u16) -> Record {
    Record { ensemble_id: "e1".into(), ..Record::generate(voters, "zabra:1") }
}

/// A namespace with nothing in it.
pub fn nothing() -> Observed {
    Observed {
        record: StoredRecord::Missing { claims: Vec::new() },
        objects: BTreeMap::new(),
        sets: BTreeMap::new(),
        servers: BTreeMap::new(),
    }
}

/// Every object applied and no founders recorded. Voter N has the Nth role and the volume `vN`.
pub fn unfounded(cluster: &Cluster, roles: &[Role]) -> Observed {
    let record = record(cluster.wanted_voters);
    let objects = resources::objects(cluster, &record).into_iter().map(|mut object| {
        object.body["metadata"]["resourceVersion"] = VERSION.into();
        (object.key, serde_json::from_value(object.body).unwrap())
    });
    let set = |replicas| Set { replicas, revision: Some(REVISION.into()) };
    let leader = roles.iter().zip(1..).find(|(role, _)| **role == Role::Leader).map(|(_, myid)| myid);
    let voters = roles.iter().zip(0..).map(|(&role, ordinal)| server(cluster, Group::Voters, ordinal, role, leader));
    let observers = (0..cluster.observers).map(|n| server(cluster, Group::Observers, n, Role::Observer, leader));
    Observed {
        objects: objects.collect(),
        sets: [(Group::Voters, set(record.voters)), (Group::Observers, set(cluster.observers))].into(),
        servers: voters.chain(observers).map(|server| (server.myid, server)).collect(),
        record: StoredRecord::Present { record, version: VERSION.into() },
    }
}

/// Like [`unfounded`], with every voter recorded as a founder.
pub fn founded(cluster: &Cluster, roles: &[Role]) -> Observed {
    let mut observed = unfounded(cluster, roles);
    observed.record_mut().founders = Some((1..=cluster.wanted_voters).map(|id| (id, format!("v{id}"))).collect());
    observed
}

fn server(cluster: &Cluster, group: Group, ordinal: u16, role: Role, leader: Option<u64>) -> Server {
    let myid = group.myid(ordinal);
    let report = Status {
        id: myid.into(),
        ensemble_id: Some("e1".into()),
        volume_id: format!("v{myid}"),
        role,
        leader: leader.filter(|_| role.is_serving()),
        tick_time_ms: cluster.timing.tick_ms,
        min_session_timeout_ms: cluster.timing.min_session_ms,
        max_session_timeout_ms: cluster.timing.max_session_ms,
        ..Status::default()
    };
    Server {
        name: cluster.names.pod(group, ordinal),
        group,
        myid,
        node: Some(format!("node{myid}")),
        revision: Some(REVISION.into()),
        is_ready: role.is_serving(),
        state: ServerState::Reporting { address: ADDRESS, report: Box::new(report) },
    }
}

impl Observed {
    pub fn record_mut(&mut self) -> &mut Record {
        let StoredRecord::Present { record, .. } = &mut self.record else { panic!("no record") };
        record
    }

    pub fn object_mut(&mut self, kind: Kind, name: &str) -> &mut DynamicObject {
        self.objects.get_mut(&Key { kind, name: name.into() }).unwrap()
    }

    pub fn server_mut(&mut self, myid: u16) -> &mut Server {
        self.servers.get_mut(&myid).unwrap()
    }

    pub fn report_mut(&mut self, myid: u16) -> &mut Status {
        let ServerState::Reporting { report, .. } = &mut self.server_mut(myid).state else { panic!("no report") };
        report
    }

    pub fn wipe(&mut self, myid: u16) {
        self.server_mut(myid).is_ready = false;
        let report = self.report_mut(myid);
        (report.role, report.leader, report.volume_id) = (Role::Empty, None, "fresh".into());
    }
}
