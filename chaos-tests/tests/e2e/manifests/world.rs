//! A cluster of one, and what tests do to its objects. An id is `KIND/NAMESPACE/NAME`, as in the API's routes.

use chancery_api::manifests::ManifestsWritten;
use chancery_chaos_tests::{Cluster, DEADLINE, Envoy, Flavor};
use serde_json::Value;

pub struct World {
    pub cluster: Cluster,
}

impl World {
    pub async fn start() -> World {
        World { cluster: Cluster::one().await }
    }

    /// Returns the reply once every connected proxy has taken the change.
    pub async fn apply(&self, file: &str) -> ManifestsWritten {
        delivered(self.cluster.rest().post(&waiting("/v1/manifests"), file).await.parse())
    }

    pub async fn delete(&self, id: &str) -> ManifestsWritten {
        delivered(
            self.cluster.rest().delete(&waiting(&format!("/v1/manifests/{id}"))).await.parse(),
        )
    }

    /// Deletes all the objects of a file.
    pub async fn delete_all(&self, file: &str) -> ManifestsWritten {
        delivered(self.cluster.rest().post(&waiting("/v1/manifests/delete"), file).await.parse())
    }

    /// Reads an object with its status.
    pub async fn get(&self, id: &str) -> Value {
        self.cluster.rest().get(&format!("/v1/manifests/{id}")).await.json()
    }

    /// A condition, such as `False RefNotPermitted` or `absent`, of the first parent or ancestor, or else of the object.
    pub async fn condition(&self, id: &str, r#type: &str) -> String {
        let status = self.get(id).await["status"].take();
        let places = [&status["parents"][0], &status["ancestors"][0], &status];
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        match places.into_iter().find_map(|place| condition_in(place, r#type)) {
            Some(found) => format!("{} {}", text(&found["status"]), text(&found["reason"])),
            None => "absent".to_owned(),
        }
    }

    /// `role` is a flag of `bootstrap` with its value, such as `--gateway=infra/edge`. Returns once it is synced.
    pub async fn proxy(&self, flavor: impl Into<Flavor>, role: &str) -> Envoy {
        let id = role.trim_start_matches('-').replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let builder = Envoy::builder(flavor, &id, &self.cluster.xds_addrs()).bootstrap_flag(role);
        let envoy = builder.without_timeouts().start().await;
        self.cluster.rest().wait_until_synced(&id).await;
        envoy
    }
}

/// `place` is a status, or one of its parents, ancestors or listeners.
pub fn condition_in<'a>(place: &'a Value, r#type: &str) -> Option<&'a Value> {
    items(&place["conditions"]).iter().find(|condition| condition["type"] == r#type)
}

/// The items of a JSON list; none for any other value.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn waiting(path: &str) -> String {
    format!("{path}?wait={}s&min_proxies=0", DEADLINE.as_secs())
}

fn delivered(reply: ManifestsWritten) -> ManifestsWritten {
    if let Some(delivery) = &reply.delivery {
        assert!(delivery.pending.is_empty() && delivery.rejected.is_empty(), "{reply:?}");
    }
    reply
}
