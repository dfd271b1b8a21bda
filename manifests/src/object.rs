//! One object: as a file gives it, and as it is stored.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use chancery_proto::{PLACEHOLDER, hide_keys, restore_keys};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::istio::spec::Export;
use crate::kind::ISTIO;
use crate::{Kind, gateway, istio, kube, read};

/// The one annotation by which Istio changes routing.
pub(crate) const EXPORT_TO: &str = "networking.istio.io/exportTo";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId {
    pub kind: Kind,
    /// Empty for a kind that has none.
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl ObjectId {
    /// Among objects of one age the Gateway API goes by namespace first, and Istio by name.
    pub(crate) fn precedence(&self) -> (&str, &str) {
        let ObjectId { kind, namespace, name } = self;
        if kind.group() == ISTIO { (name, namespace) } else { (namespace, name) }
    }

    pub fn new(kind: Kind, namespace: &str, name: &str) -> ObjectId {
        ObjectId { kind, namespace: namespace.into(), name: name.into() }
    }

    /// `KIND/NAMESPACE/NAME`, with `-` for no namespace, as in the API's routes.
    pub fn path(&self) -> String {
        let namespace = if self.namespace.is_empty() { "-" } else { &self.namespace };
        format!("{}/{namespace}/{}", self.kind.label(), self.name)
    }

    /// The inverse of [`ObjectId::path`].
    pub fn from_path(path: &str) -> Option<ObjectId> {
        let (kind, rest) = path.split_once('/')?;
        let (namespace, name) = rest.split_once('/')?;
        let namespace = if namespace == "-" { "" } else { namespace };
        Some(ObjectId::new(Kind::from_label(kind)?, namespace, name))
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

impl Serialize for ObjectId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.path())
    }
}

/// The typed form of a kind, read from the object's `spec`, or from the whole object if it has none.
///
/// It is given JSON that has passed the kind's schema and has its defaults. It must also take whatever an earlier
/// release stored, so a rule that may get stricter belongs in the schema or in `check`, never in `Deserialize`.
pub(crate) trait Spec: DeserializeOwned + Any + Send + Sync {
    const KIND: Kind;

    /// The rules that span fields. A fault keeps the whole file from being stored.
    fn check(&self, _faults: &mut Vec<Fault>) {}
}

pub(crate) struct Fault {
    /// From the top of the object, such as `spec.rules[0].filters[1]`.
    pub field: String,
    pub message: String,
}

type Typed = Arc<dyn Any + Send + Sync>;

/// Runs the kind's checks too, if there is somewhere to put the faults.
pub(crate) fn typed(
    kind: Kind,
    json: &Value,
    faults: Option<&mut Vec<Fault>>,
) -> serde_json::Result<Typed> {
    fn of<T: Spec>(json: &Value, faults: Option<&mut Vec<Fault>>) -> serde_json::Result<Typed> {
        let spec = T::deserialize(json.get("spec").unwrap_or(json))?;
        if let Some(faults) = faults {
            spec.check(faults);
        }
        Ok(Arc::new(spec))
    }
    let read = match kind {
        Kind::GatewayClass => of::<gateway::GatewayClass>,
        Kind::Gateway => of::<gateway::Gateway>,
        Kind::HttpRoute => of::<gateway::HttpRoute>,
        Kind::GrpcRoute => of::<gateway::GrpcRoute>,
        Kind::TlsRoute => of::<gateway::TlsRoute>,
        Kind::TcpRoute => of::<gateway::TcpRoute>,
        Kind::ReferenceGrant => of::<gateway::ReferenceGrant>,
        Kind::BackendTlsPolicy => of::<gateway::BackendTlsPolicy>,
        Kind::IstioGateway => of::<istio::Gateway>,
        Kind::VirtualService => of::<istio::VirtualService>,
        Kind::DestinationRule => of::<istio::DestinationRule>,
        Kind::ServiceEntry => of::<istio::ServiceEntry>,
        Kind::WorkloadEntry => of::<istio::WorkloadEntry>,
        Kind::Namespace => of::<kube::Namespace>,
        Kind::Service => of::<kube::Service>,
        Kind::EndpointSlice => of::<kube::EndpointSlice>,
        Kind::Endpoints => of::<kube::Endpoints>,
        Kind::Secret => of::<kube::Secret>,
        Kind::ConfigMap => of::<kube::ConfigMap>,
        Kind::Pod => of::<kube::Pod>,
    };
    read(json, faults)
}

/// An object from a file: checked and defaulted, but without what the store adds.
#[derive(Clone, Debug)]
pub struct Written {
    pub id: ObjectId,
    pub(crate) json: Value,
    /// The file's `creationTimestamp`, which keeps the precedence that the object had where it came from.
    pub(crate) created_ms: Option<u64>,
}

impl Written {
    /// Without the file's creation time, for a writer who must not win conflicts by backdating.
    pub fn undated(self) -> Written {
        Written { created_ms: None, ..self }
    }

    /// The object to store in place of `previous`. If nothing differs, it has the same [`Object::stored`] bytes.
    ///
    /// Placeholders take the stored values; it is an error if there is none. So is a certificate that could not serve
    /// now, unless it is stored already.
    pub fn admit(&self, previous: Option<&Object>, now_ms: u64) -> Result<Object, String> {
        let mut json = self.json.clone();
        let before = previous.map(|previous| previous.json(true));
        if self.id.kind == Kind::Secret {
            for (key, value) in secret_data(&mut json).filter(|(_, value)| *value == PLACEHOLDER) {
                let stored = before.as_ref().and_then(|before| before["data"].get(key));
                *value = stored.cloned().ok_or_else(|| {
                    format!("data.{key} is {PLACEHOLDER}, but no value is stored for it")
                })?;
            }
        }
        restore_keys(&mut json, before.as_ref().unwrap_or(&Value::Null)).map_err(|field| {
            format!("{field} is {PLACEHOLDER}, and no stored value is certainly the one that it stands for")
        })?;
        let (generation, created_ms) = match previous.zip(before.as_ref()) {
            Some((previous, before)) => {
                let changed = !content(before).eq(content(&json));
                (previous.generation + u64::from(changed), previous.created_ms)
            }
            None => (1, self.created_ms.unwrap_or(now_ms)),
        };
        json["metadata"]["generation"] = generation.into();
        let created = SystemTime::UNIX_EPOCH + Duration::from_millis(created_ms);
        json["metadata"]["creationTimestamp"] =
            humantime::format_rfc3339_millis(created).to_string().into();
        let object = Object::new(self.id.kind, &json, json.to_string().into())?;
        object.certificate_fault(previous, now_ms).map_or(Ok(object), Err)
    }
}

/// What a generation counts changes of.
fn content(json: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let members = json.as_object().into_iter().flatten();
    members.filter(|(key, _)| !matches!(key.as_str(), "apiVersion" | "metadata"))
}

fn secret_data(json: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    json.get_mut("data").and_then(Value::as_object_mut).into_iter().flatten()
}

pub(crate) fn parse_time(text: &str) -> Option<u64> {
    let time = humantime::parse_rfc3339(text).ok()?;
    time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_millis().try_into().ok()
}

pub struct Object {
    pub id: ObjectId,
    pub labels: BTreeMap<String, String>,
    /// Starts at 1, and rises with each change outside `metadata`.
    pub generation: u64,
    /// Unix milliseconds.
    pub created_ms: u64,
    /// The real fields that it sets and that have no effect here.
    pub(crate) unsupported: Vec<String>,
    /// By its annotation. Only a Service goes by this.
    pub(crate) export_to: Export,
    stored: Bytes,
    spec: Typed,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    #[serde(default)]
    namespace: String,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    generation: u64,
    creation_timestamp: String,
}

impl Object {
    /// The inverse of [`Object::stored`].
    pub fn from_stored(kind: Kind, stored: Bytes) -> Result<Object, String> {
        let json = serde_json::from_slice(&stored).map_err(|error| error.to_string())?;
        Object::new(kind, &json, stored)
    }

    fn new(kind: Kind, json: &Value, stored: Bytes) -> Result<Object, String> {
        let meta = Metadata::deserialize(&json["metadata"]).map_err(|error| error.to_string())?;
        Ok(Object {
            id: ObjectId::new(kind, &meta.namespace, &meta.name),
            labels: meta.labels,
            generation: meta.generation,
            created_ms: parse_time(&meta.creation_timestamp).ok_or("it has no creation time")?,
            export_to: Export::listed(json["metadata"]["annotations"][EXPORT_TO].as_str()),
            unsupported: read::unsupported(kind, json),
            spec: typed(kind, json, None).map_err(|error| error.to_string())?,
            stored,
        })
    }

    /// The object as JSON, without status. This is a stored format.
    pub fn stored(&self) -> &Bytes {
        &self.stored
    }

    /// Without `reveal`, a Secret's values are placeholders, and so is any other that holds a private key.
    pub fn json(&self, reveal: bool) -> Value {
        let mut json = serde_json::from_slice(&self.stored).unwrap_or_default();
        if self.id.kind == Kind::Secret && !reveal {
            secret_data(&mut json).for_each(|(_, value)| *value = PLACEHOLDER.into());
        }
        if !reveal {
            hide_keys(&mut json);
        }
        json
    }

    pub(crate) fn spec<T: Spec>(&self) -> Option<&T> {
        self.spec.downcast_ref()
    }

    /// Where objects conflict the least of these wins: the oldest, then by [`ObjectId::precedence`].
    pub(crate) fn seniority(&self) -> (u64, (&str, &str)) {
        (self.created_ms, self.id.precedence())
    }
}

impl PartialEq for Object {
    fn eq(&self, other: &Object) -> bool {
        self.stored == other.stored
    }
}

impl Eq for Object {}

/// Leaves out the content, which may be a secret.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at generation {}", self.id, self.generation)
    }
}
