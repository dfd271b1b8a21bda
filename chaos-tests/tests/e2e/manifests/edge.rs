//! A Gateway with a proxy and two backends, for tests of what routes do.

use chancery_chaos_tests::{Envoy, Flavor, free_port};

use super::*;

/// The Gateway `app/edge` with one HTTP listener, its proxy, and the Services `app/one` and `app/two` on port 80.
pub struct Edge {
    pub world: World,
    pub port: u16,
    pub proxy: Envoy,
    pub one: Echo,
    pub two: Echo,
}

impl Edge {
    pub async fn start(flavor: impl Into<Flavor>) -> Edge {
        let (world, port) = (World::start().await, free_port());
        let (one, two) = (Echo::start("one").await, Echo::start("two").await);
        let edge = gateway(
            "app/edge",
            &format!("listeners: [{{name: http, protocol: HTTP, port: {port}}}]"),
        );
        world
            .apply(
                &[
                    gateway_class(),
                    edge,
                    service("app/one", 80, &one),
                    service("app/two", 80, &two),
                ]
                .concat(),
            )
            .await;
        let edge =
            Edge { proxy: world.proxy(flavor, "--gateway=app/edge").await, world, port, one, two };
        edge.get("/").until("404").await;
        edge
    }

    /// `rest` is the route's spec without its parent.
    pub async fn route(&self, kind: &str, name: &str, rest: &str) {
        self.world
            .apply(&api(
                kind,
                &format!("app/{name}"),
                &format!("parentRefs: [{{name: edge}}]\n{rest}"),
            ))
            .await;
    }

    pub fn get(&self, path: &str) -> Call {
        Call::get(self.port, "example.com", path)
    }
}
