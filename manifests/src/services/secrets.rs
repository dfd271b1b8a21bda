//! The certificates and authorities in Secrets and ConfigMaps, as secrets for proxies.

use std::sync::{Arc, OnceLock};

use crate::model::{Pem, Secret, SecretData, TlsSide};
use crate::objects::Object;
use crate::objects::kube::{self, AUTHORITIES, CHAIN, KEY};

/// A secret for proxies, or why the object yields none.
type Loaded = Result<Arc<Secret>, String>;

/// Kept with the object: checking a key takes milliseconds, and every compilation asks for it.
#[derive(Default)]
struct Cache {
    /// One for each [`TlsSide`].
    certificates: [OnceLock<Loaded>; 2],
    trust: OnceLock<Loaded>,
}

fn cache(object: &Object) -> &Cache {
    object.memo.get_or_init(Cache::default)
}

pub fn certificate(object: &Object, secret: &kube::Secret, end: TlsSide) -> Loaded {
    let material = || SecretData::certificate(&secret.value(CHAIN)?, &secret.value(KEY)?, end);
    cache(object).certificates[end as usize].get_or_init(|| loaded(object, "", material())).clone()
}

pub fn trust(object: &Object, secret: &kube::Secret) -> Loaded {
    let material = || SecretData::trust(&secret.value(AUTHORITIES)?, secret.revoked().as_deref());
    cache(object).trust.get_or_init(|| loaded(object, "/ca", material())).clone()
}

pub fn config_map_trust(object: &Object, map: &kube::ConfigMap) -> Loaded {
    let value = |key: &str| map.data.get(key).map(String::as_bytes);
    let revoked = value("ca.crl").filter(|pem| !pem.trim_ascii().is_empty());
    let material = || SecretData::trust(value("ca.crt").ok_or("it has no ca.crt")?, revoked);
    cache(object).trust.get_or_init(|| loaded(object, "/ca", material())).clone()
}

/// The revocation lists in `secret`, unless they are for other authorities than those in `holder`.
pub fn revocation_lists(
    secret: &kube::Secret,
    holder: &kube::Secret,
) -> Option<Result<Pem, String>> {
    let own = secret.value(AUTHORITIES).ok();
    let applies = own.is_none() || own == holder.value(AUTHORITIES).ok();
    secret.revoked().filter(|_| applies).map(|pem| Pem::revocation_lists(&pem))
}

fn loaded(object: &Object, suffix: &str, material: Result<SecretData, String>) -> Loaded {
    let material = material.map_err(|why| format!("{} cannot be used: {why}", object.id))?;
    let name = format!("{}{suffix}", object.id.path());
    Ok(Arc::new(Secret { name, material, sources: vec![object.id.clone()] }))
}
