//! An Envoy that says what it thinks of resources.

use chancery_chaos_tests::*;
use serde_json::{Value, json};

pub struct Judge {
    envoy: Envoy,
    files: Scratch,
}

impl Judge {
    /// Its bootstrap has a cluster `app`.
    pub async fn start(release: Release, cluster: &Cluster, app: &Backend) -> Judge {
        let files = Scratch::new();
        let source = |name| json!({"path_config_source": {"path": files.write(name, "{}")}});
        let sources = json!({"lds_config": source("lds.json"), "cds_config": source("cds.json")});
        let options = json!({"typed_extension_protocol_options": config::http2_options()});
        let app = config::untyped(config::with(config::static_cluster("app", app.addr), options));
        let envoy =
            Envoy::builder(Flavor { mode: Mode::Delta, release }, "judge", &cluster.xds_addrs())
                .flags(&[
                    "--drain-time-s",
                    "0",
                    "--log-level",
                    "warn",
                    "--reject-unknown-dynamic-fields",
                ])
                .edit(move |bootstrap| {
                    bootstrap["dynamic_resources"] = sources;
                    bootstrap["static_resources"]["clusters"].as_array_mut().unwrap().push(app);
                })
                .start()
                .await;
        eventually("Envoy is ready", async || envoy.admin.get("/ready").await.is_ok()).await;
        Judge { envoy, files }
    }

    /// Replaces all that it has from `lds` or `cds`.
    pub async fn rejects(&self, service: &str, resources: &Value) -> bool {
        let before = self.updates(service).await;
        let next = self.files.write("next.json", json!({"resources": resources}).to_string());
        std::fs::rename(next, self.files.join(format!("{service}.json"))).unwrap();
        let after = eventually("Envoy has read the file", async || {
            Some(self.updates(service).await).filter(|now| *now != before)
        })
        .await;
        after[0] == before[0]
    }

    pub fn last_complaint(&self) -> String {
        let log = self.envoy.log();
        log.lines().rfind(|line| line.contains("config update")).unwrap_or_default().to_owned()
    }

    /// How many it has taken, and how many not.
    async fn updates(&self, service: &str) -> [u64; 2] {
        let stats = self.envoy.stats(&format!("{service}.update_")).await;
        let count =
            |end: &str| stats.iter().filter(|it| it.0.ends_with(end)).map(|it| it.1).sum::<u64>();
        [count("success"), count("rejected") + count("failure")]
    }
}
