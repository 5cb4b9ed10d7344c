//! What the status says of the sizes of the claims.

use zabra_api::names::Volume;
use zabra_api::{BoundSizes, Cluster};

use super::cause::Cause;
use crate::observed::{Claim, Observed, ResizeObstacle};
use crate::text::listed;

/// `status.boundSizes`, from which the API server knows how far a size may be lowered.
///
/// A volume may be larger than its claim asked for, and a claim may ask for more than its volume has yet. Only what was
/// both asked for and given cannot be taken back. The size stays as it was while a raise is under way, so that the
/// former manifest can be applied again even if the volumes were larger than it asked for.
pub fn bound_sizes(observed: &Observed, previous: Option<&BoundSizes>) -> Option<BoundSizes> {
    let previous = previous.cloned().unwrap_or_default();
    let sizes = BoundSizes {
        data: bound_size(observed, Volume::Data, previous.data),
        log: bound_size(observed, Volume::Log, previous.log),
    };
    (sizes != BoundSizes::default()).then_some(sizes)
}

fn bound_size(observed: &Observed, volume: Volume, previous: Option<String>) -> Option<String> {
    let claims = || observed.all_claims().map(|(_, claim)| claim).filter(|claim| claim.volume == volume);
    if claims().any(Claim::is_growing) && previous.is_some() {
        return previous;
    }
    claims().filter_map(|claim| Some(claim.capacity_bytes?.min(claim.requested_bytes))).max().map(as_quantity)
}

/// The size in the largest unit that divides it.
fn as_quantity(bytes: u64) -> String {
    const UNITS: [(u64, &str); 6] = [
        (1 << 40, "Ti"),
        (1_000_000_000_000, "T"),
        (1 << 30, "Gi"),
        (1_000_000_000, "G"),
        (1 << 20, "Mi"),
        (1_000_000, "M"),
    ];
    match UNITS.into_iter().find(|(unit, _)| bytes.is_multiple_of(*unit)) {
        Some((unit, suffix)) => format!("{}{suffix}", bytes / unit),
        None => bytes.to_string(),
    }
}

/// Reports the volumes in use that are smaller than the spec asks for.
pub fn resizing(cluster: &Cluster, observed: &Observed) -> Option<Cause> {
    let in_use = observed.servers.keys().flat_map(|&myid| observed.claims_of(myid));
    let is_small =
        |claim: &&Claim| claim.capacity_bytes.is_some_and(|bytes| bytes < cluster.volume_bytes(claim.volume));
    let small: Vec<_> = in_use.filter(is_small).collect();
    let size = |claim: &Claim| &cluster.spec.storage.size_of(claim.volume).0;

    for claim in &small {
        if let Some(ResizeObstacle::Infeasible(why)) = &claim.resize_obstacle {
            let (name, field) = (&claim.identity.name, claim.volume.field());
            let message = format!("The storage driver cannot grow {name} to {}{why}. Lower {field}.size", size(claim));
            return Some(Cause::fault("ResizeFailed", message));
        }
    }
    let first = small.first()?;
    let alike = small.iter().filter(|claim| claim.volume == first.volume);
    let names: Vec<_> = alike.map(|claim| &claim.identity.name).collect();
    let mut message = format!("The storage driver has yet to grow {} to {}", listed(&names, ", "), size(first));
    if small.iter().any(|claim| claim.resize_obstacle == Some(ResizeObstacle::AwaitsNode)) {
        message += ". Only the file system is left. If this lasts, the driver grows that only when a pod starts: \
                    run `kubectl zabra restart`";
    }
    Some(Cause::progress("Resizing", message))
}
