//! Which objects a caller may see and change.

use chancery_api::tokens::Role;
use chancery_manifests::Kind;

use crate::model::{Caller, Error};

/// Whether the caller's limits let it see objects of a kind in a namespace, and change them if its role can write.
pub fn can_access(caller: &Caller, kind: Kind, namespace: &str) -> bool {
    (caller.role() != Role::Endpoints || kind.is_workload())
        && (!caller.scope().is_limited() || caller.namespaces().iter().any(|own| own == namespace))
}

pub fn check_access(caller: &Caller, id: &chancery_manifests::ObjectId) -> Result<(), Error> {
    if can_access(caller, id.kind, &id.namespace) {
        return Ok(());
    }
    let limit = match caller.role() {
        Role::Endpoints if !id.kind.is_workload() => {
            "has the role endpoints, for EndpointSlices, Endpoints, Pods and WorkloadEntries"
                .to_owned()
        }
        _ => caller.limits(),
    };
    let name = caller.name().unwrap_or_default();
    Err(Error::Forbidden(format!("the token {name:?} {limit}, which does not cover {id}")))
}
