//! Hands out the type that reads and writes each kind of record.

use std::sync::Arc;

use chancery_store::Store;

use crate::audit::Audit;
use crate::deleted::Deletions;
use crate::descriptors::Descriptors;
use crate::endpoints::Endpoints;
use crate::freeze::FreezeSwitch;
use crate::manifests::Manifests;
use crate::model::Settings;
use crate::rejections::Rejections;
use crate::rollouts::{RolloutPolicies, Rollouts};
use crate::scrubber::Scrubber;
use crate::snapshots::Snapshots;
use crate::tokens::Tokens;
use crate::transaction::Runner;

/// One for each [`Store`]. Cheap to clone.
#[derive(Clone)]
pub struct Catalog(Arc<Kinds>);

struct Kinds {
    audit: Audit,
    deletions: Deletions,
    descriptors: Descriptors,
    endpoints: Endpoints,
    freeze: FreezeSwitch,
    manifests: Manifests,
    rejections: Rejections,
    rollout_policies: RolloutPolicies,
    rollouts: Rollouts,
    scrubber: Scrubber,
    snapshots: Snapshots,
    tokens: Tokens,
    runner: Arc<Runner>,
}

impl Catalog {
    pub fn new(store: Store, settings: Settings) -> Catalog {
        let runner = Arc::new(Runner::new(store, settings));
        let (manifests, scrubber) = (Manifests::new(runner.clone()), Scrubber::new(runner.clone()));
        Catalog(Arc::new(Kinds {
            audit: Audit { runner: runner.clone() },
            deletions: Deletions { runner: runner.clone(), manifests: manifests.clone() },
            descriptors: Descriptors { runner: runner.clone() },
            endpoints: Endpoints { runner: runner.clone(), usage: Arc::default() },
            freeze: FreezeSwitch { runner: runner.clone() },
            rejections: Rejections { runner: runner.clone() },
            rollout_policies: RolloutPolicies { runner: runner.clone() },
            rollouts: Rollouts { runner: runner.clone(), scrubber: scrubber.clone() },
            snapshots: Snapshots { runner: runner.clone() },
            tokens: Tokens { runner: runner.clone() },
            manifests,
            scrubber,
            runner,
        }))
    }

    pub fn audit(&self) -> &Audit {
        &self.0.audit
    }

    pub fn deletions(&self) -> &Deletions {
        &self.0.deletions
    }

    pub fn descriptors(&self) -> &Descriptors {
        &self.0.descriptors
    }

    pub fn endpoints(&self) -> &Endpoints {
        &self.0.endpoints
    }

    pub fn freeze(&self) -> &FreezeSwitch {
        &self.0.freeze
    }

    pub fn manifests(&self) -> &Manifests {
        &self.0.manifests
    }

    pub fn rejections(&self) -> &Rejections {
        &self.0.rejections
    }

    pub fn rollout_policies(&self) -> &RolloutPolicies {
        &self.0.rollout_policies
    }

    pub fn rollouts(&self) -> &Rollouts {
        &self.0.rollouts
    }

    pub fn scrubber(&self) -> &Scrubber {
        &self.0.scrubber
    }

    pub fn snapshots(&self) -> &Snapshots {
        &self.0.snapshots
    }

    pub fn tokens(&self) -> &Tokens {
        &self.0.tokens
    }

    pub fn runner(&self) -> &Runner {
        &self.0.runner
    }
}
