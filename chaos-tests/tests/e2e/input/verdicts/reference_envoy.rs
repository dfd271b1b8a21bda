//! An Envoy that reads resources from files, to show whether it accepts them.

use chancery_chaos_tests::*;
use serde_json::{Value, json};

pub struct ReferenceEnvoy {
    envoy: Envoy,
    files: Scratch,
}

impl ReferenceEnvoy {
    /// Its bootstrap has a cluster `app`.
    pub async fn start(release: Release, cluster: &Cluster, app: &Backend) -> ReferenceEnvoy {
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
        ReferenceEnvoy { envoy, files }
    }

    /// Replaces all of Envoy's resources of `lds` or `cds`, and returns whether it rejects them.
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

    pub fn last_rejection(&self) -> String {
        let log = self.envoy.log();
        log.lines().rfind(|line| line.contains("config update")).unwrap_or_default().to_owned()
    }

    /// How many updates Envoy has accepted, and how many it has rejected.
    async fn updates(&self, service: &str) -> [u64; 2] {
        let stats = self.envoy.stats(&format!("{service}.update_")).await;
        let count = |end: &str| -> u64 {
            stats.iter().filter(|(name, _)| name.ends_with(end)).map(|(_, value)| value).sum()
        };
        [count("success"), count("rejected") + count("failure")]
    }
}
