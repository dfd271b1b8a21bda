//! Secrets and ConfigMaps, as far as they hold certificates.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;

use crate::model::{self, End, Material};
use crate::object::Spec;
use crate::{Kind, Object};

/// A secret for proxies, or why the object yields none.
pub type Loaded = Result<Arc<model::Secret>, String>;

#[derive(Deserialize)]
pub struct Secret {
    /// In base64.
    #[serde(default)]
    data: BTreeMap<String, String>,
    // Checking a key takes milliseconds, and every compilation asks.
    #[serde(skip)]
    certificate: [OnceLock<Loaded>; 2],
    #[serde(skip)]
    trust: OnceLock<Loaded>,
}

impl Spec for Secret {
    const KIND: Kind = Kind::Secret;
}

impl Secret {
    /// The first key is Kubernetes' name, and the second Istio's.
    fn value(&self, keys: [&str; 2]) -> Result<Vec<u8>, String> {
        let text = keys.iter().find_map(|key| self.data.get(*key));
        text.and_then(|text| STANDARD.decode(text).ok()).ok_or(format!("it has no {}", keys[0]))
    }

    /// `object` is the one that this is the spec of.
    pub fn certificate(&self, object: &Object, end: End) -> Loaded {
        let material = || {
            Material::certificate(
                &self.value(["tls.crt", "cert"])?,
                &self.value(["tls.key", "key"])?,
                end,
            )
        };
        self.certificate[end as usize].get_or_init(|| loaded(object, "", material())).clone()
    }

    pub fn trust(&self, object: &Object) -> Loaded {
        let material = || Material::trust(&self.value(["ca.crt", "cacert"])?);
        self.trust.get_or_init(|| loaded(object, "/ca", material())).clone()
    }
}

#[derive(Deserialize)]
pub struct ConfigMap {
    #[serde(default)]
    data: BTreeMap<String, String>,
    #[serde(skip)]
    trust: OnceLock<Loaded>,
}

impl Spec for ConfigMap {
    const KIND: Kind = Kind::ConfigMap;
}

impl ConfigMap {
    pub fn trust(&self, object: &Object) -> Loaded {
        let material =
            || Material::trust(self.data.get("ca.crt").ok_or("it has no ca.crt")?.as_bytes());
        self.trust.get_or_init(|| loaded(object, "/ca", material())).clone()
    }
}

fn loaded(object: &Object, suffix: &str, material: Result<Material, String>) -> Loaded {
    let material = material.map_err(|why| format!("{} cannot be used: {why}", object.id))?;
    let name = format!("{}{suffix}", object.id.path());
    Ok(Arc::new(model::Secret { name, material, sources: vec![object.id.clone()] }))
}
