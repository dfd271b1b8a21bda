//! Notes on an EndpointSlice which named container port each of its ports stands for.
//!
//! A slice is tied to its Service by the names of their ports. The two are mirrored apart, so after a rename Chancery has
//! the old name in one and the new name in the other: for a moment, or for as long as a freeze lasts.

use chancery_manifests::kubernetes::TARGET_PORTS_ANNOTATION;
use serde_json::{Map, Value};

use crate::kinds;
use crate::object::{Json, Key, items, text};

/// `None` if there is nothing to note. `get` gives the cluster's objects as they are now.
pub fn annotated(key: &Key, body: &Json, get: impl Fn(&Key) -> Option<Json>) -> Option<Json> {
    let mut slice = (key.kind == kinds::ENDPOINT_SLICE).then(|| body.parse())?;
    let name = text(&slice["metadata"]["labels"]["kubernetes.io/service-name"]);
    let service = get(&Key::new(kinds::SERVICE, &key.namespace, name))?.parse();
    let named = items(&service["spec"]["ports"]).iter().filter(|it| it["targetPort"].is_string());
    let targets: Map<_, _> =
        named.map(|port| (text(&port["name"]).to_owned(), port["targetPort"].clone())).collect();
    let targets = Some(targets).filter(|targets| !targets.is_empty())?;
    slice["metadata"]["annotations"][TARGET_PORTS_ANNOTATION] =
        Value::Object(targets).to_string().into();
    Some(Json::new(&slice))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_slice_gets_the_named_targets_of_its_own_service() {
        let noted = |service: &str, ports: Value| {
            let slice = json!({"metadata": {"labels": {"kubernetes.io/service-name": service}}});
            let get = |key: &Key| {
                let is_stored = *key == Key::new(kinds::SERVICE, "shop", "cart");
                is_stored.then(|| Json::new(&json!({"spec": {"ports": ports}})))
            };
            let key = Key::new(kinds::ENDPOINT_SLICE, "shop", "cart-1");
            let slice = annotated(&key, &Json::new(&slice), get)?.parse();
            Some(slice["metadata"]["annotations"][TARGET_PORTS_ANNOTATION].clone())
        };
        let (named, numbered) =
            (json!({"name": "web", "targetPort": "http"}), json!({"name": "db", "targetPort": 5}));
        assert_eq!(noted("cart", json!([named, numbered])), Some(json!(r#"{"web":"http"}"#)));
        assert_eq!(noted("cart", json!([numbered])), None);
        assert_eq!(noted("other", json!([named])), None);
    }
}
