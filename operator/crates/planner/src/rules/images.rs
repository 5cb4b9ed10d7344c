//! Keeps in the record what has been learned of the servers' images.

use super::inputs::Inputs;
use crate::desired;
use crate::observed::Server;
use crate::plan::{Decision, Step};

/// Records the spec's image as the default once every voter serves with it.
///
/// Removing `spec.image` then changes nothing. Otherwise the servers would go back to the image with which the ensemble
/// was founded, which may be years older than their files. An image that never reaches every voter is not recorded, so
/// removing a bad image still reverts it.
pub fn record(inputs: &Inputs) -> Vec<Decision> {
    let Inputs { cluster, record, .. } = inputs;
    let image = desired::image(cluster, record);
    if image == record.default_image || !serves_on_every_voter(inputs) {
        return Vec::new();
    }
    let step = Step::RecordImages {
        default_image: image.into(),
        tls_images: record.tls_images.clone(),
        version: inputs.record_version(),
    };
    vec![Decision::act(step, format!("every voter serves with {image}"))]
}

/// Goes by the pods' revision and not by their image, which a webhook may have rewritten to a mirror's.
fn serves_on_every_voter(inputs: &Inputs) -> bool {
    let is_current = |voter: &Server| voter.is_serving() && !inputs.observed.is_outdated(voter);
    inputs.staying_voters().all(|myid| inputs.server(myid).is_some_and(is_current))
}
