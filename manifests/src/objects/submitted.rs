//! An object from a file, and how it becomes a stored one.

use std::time::{Duration, SystemTime};

use chancery_proto::{PLACEHOLDER, restore_keys};
use serde_json::Value;

use super::id::ObjectId;
use super::kind::Kind;
use super::object::{Object, secret_data};

/// An object from a file: checked and defaulted, but without what the store adds.
#[derive(Clone, Debug)]
pub struct SubmittedObject {
    pub id: ObjectId,
    pub(crate) json: Value,
    /// The file's `creationTimestamp`, which keeps the precedence that the object had where it came from.
    pub(crate) created_ms: Option<u64>,
}

impl SubmittedObject {
    /// Drops the file's creation time, for a writer who must not win conflicts by backdating.
    pub fn undated(self) -> SubmittedObject {
        SubmittedObject { created_ms: None, ..self }
    }

    /// The object to store in place of `previous`. If nothing differs, it has the same [`Object::stored`] bytes.
    ///
    /// A placeholder takes the stored value, and is an error if there is none. A certificate that could not serve now
    /// is an error too, unless it is already stored.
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

/// The members whose change raises the generation.
fn content(json: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let members = json.as_object().into_iter().flatten();
    members.filter(|(key, _)| !matches!(key.as_str(), "apiVersion" | "metadata"))
}
