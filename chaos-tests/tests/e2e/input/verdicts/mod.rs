//! Chancery refuses a resource if and only if both the oldest and the newest Envoy reject it.
//!
//! The Envoys run the printed bootstrap, but read listeners and clusters from files, so that they also see what
//! Chancery refuses.

mod bootstrap_sections;
mod reference_envoy;
mod socket_updates;

use chancery_chaos_tests::*;
use serde_json::{Value, json};

use reference_envoy::ReferenceEnvoy;

/// The number of random combinations of changes. Each change is also tried alone.
const CASES: u64 = 200;
/// Valid and invalid pieces, from which random regular expressions are made.
const PIECES: &str = r"a / . * + ? *? | ( ( ) ) (?: (?P<n>x) (?= (?<! [ ] [a-z] [z-a] [^/] [\w-.] { } {2} {2,1} {1001} {id} ^ $ \d \. \1 \h \Q \\";

struct Fixture {
    cluster: Cluster,
    backend: Backend,
    envoys: [ReferenceEnvoy; 2],
    disagreements: Vec<String>,
    /// How many cases were taken, and how many refused.
    counts: [usize; 2],
}

impl Fixture {
    async fn start() -> Fixture {
        let (cluster, backend) = (Cluster::one().await, Backend::http2("app").await);
        let certificate = Certificate::new("a.test");
        cluster.scratch.write("chain.pem", certificate.chain);
        cluster.scratch.write("key.pem", certificate.key);
        cluster.scratch.write("none.json", r#"{"resources": []}"#);
        let start = |release| ReferenceEnvoy::start(release, &cluster, &backend);
        let envoys = tokio::join!(start(Release::Newest), start(Release::Oldest)).into();
        Fixture { cluster, backend, envoys, disagreements: Vec::new(), counts: [0; 2] }
    }

    /// A file's base, and each of its changes with the place where it applies.
    fn read(&self, file: &str) -> (Value, Vec<(String, Value)>) {
        let path = format!("{}/tests/e2e/input/verdicts/{file}", env!("CARGO_MANIFEST_DIR"));
        let text = (std::fs::read_to_string(path).unwrap())
            .replace('~', "type.googleapis.com/envoy.extensions.")
            .replace("BACKEND", &self.backend.addr.port().to_string())
            .replace("LONG", &"a".repeat(4097))
            .replace("HERE", self.cluster.scratch.path().to_str().unwrap());
        let file: Value = serde_saphyr::from_str(&text).unwrap();
        let changes = file["changes"].as_object().unwrap().iter().flat_map(|(place, patches)| {
            patches.as_array().unwrap().iter().map(move |patch| (place.clone(), patch.clone()))
        });
        (file["base"].clone(), changes.collect())
    }

    async fn compare(&mut self, service: &str, base: &Value, changes: &[&(String, Value)]) {
        let name = format!("r{}", self.counts.iter().sum::<usize>());
        let mut resource = config::with(base.clone(), json!({"name": name}));
        for (place, patch) in changes {
            // An earlier change may have taken the place away.
            if let Some(part) = resource.pointer_mut(place) {
                json_patch::merge(part, patch);
            }
        }
        let file = json!({"resources": [resource], "external_clusters": ["app"]});
        let (reply, newest, oldest) = tokio::join!(
            async { self.cluster.rest().put("/v1/snapshots/edge?dry_run=true", &file).await },
            self.envoys[0].rejects(service, &file["resources"]),
            self.envoys[1].rejects(service, &file["resources"]),
        );
        assert!(reply.is_ok() || reply.status == 422, "{}", reply.text);
        self.counts[usize::from(!reply.is_ok())] += 1;
        if reply.is_ok() == (newest && oldest) {
            let why = if newest { self.envoys[0].last_rejection() } else { reply.text };
            let rejects = format!("the newest rejects: {newest}; the oldest: {oldest}");
            self.disagreements.push(format!("{}\n  {rejects}\n  {why}", json!(changes)));
        }
    }

    async fn compare_all(&mut self, service: &str, file: &str) {
        let (base, changes) = self.read(file);
        let mut taken = Vec::new();
        for change in &changes {
            let before = self.counts[0];
            self.compare(service, &base, &[change]).await;
            taken.extend((self.counts[0] > before).then_some(change));
        }
        // A combination has mostly changes that are valid alone, since one fault hides another.
        for mut random in seeds() {
            let mut chosen = vec![&changes[random.usize(..changes.len())]];
            chosen.extend((0..random.usize(1..4)).map(|_| taken[random.usize(..taken.len())]));
            random.shuffle(&mut chosen);
            self.compare(service, &base, &chosen).await;
        }
    }

    fn finish(self) {
        println!("{} taken, {} refused", self.counts[0], self.counts[1]);
        assert!(self.disagreements.is_empty(), "{}", self.disagreements.join("\n"));
        assert!(self.counts.iter().all(|count| *count >= 50), "{:?}", self.counts);
    }
}

fn seeds() -> impl Iterator<Item = fastrand::Rng> {
    let count = std::env::var("CHANCERY_VERDICT_CASES").map_or(CASES, |text| text.parse().unwrap());
    (0..count).map(fastrand::Rng::with_seed)
}

#[tokio::test]
async fn listeners_and_routes() {
    let mut fixture = Fixture::start().await;
    fixture.compare_all("lds", "listeners.yaml").await;

    let (base, pieces) = (fixture.read("listeners.yaml").0, Vec::from_iter(PIECES.split(' ')));
    let place =
        "/filter_chains/0/filters/0/typed_config/route_config/virtual_hosts/0/routes/0/match";
    for mut random in seeds().step_by(2) {
        let regex: String =
            (0..random.usize(1..5)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let patch = json!({"prefix": null, "safe_regex": {"regex": regex}});
        fixture.compare("lds", &base, &[&(place.to_owned(), patch)]).await;
    }
    fixture.finish();
}

#[tokio::test]
async fn clusters() {
    let mut fixture = Fixture::start().await;
    fixture.compare_all("cds", "clusters.yaml").await;
    fixture.finish();
}
