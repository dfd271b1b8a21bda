//! Hands out the type that reads and writes each kind of record.

use std::sync::Arc;

use chancery_store::Store;

use crate::audit::Audit;
use crate::deleted::Deletions;
use crate::descriptors::Descriptors;
use crate::endpoints::{Endpoints, SharedUsage};
use crate::freeze::FreezeSwitch;
use crate::leases::Leases;
use crate::manifests::{Kubernetes, Manifests};
use crate::model::Settings;
use crate::rejections::Rejections;
use crate::rollouts::{RolloutPolicies, Rollouts};
use crate::scrubber::Scrubber;
use crate::secrets::Secrets;
use crate::snapshots::Snapshots;
use crate::sources::Sources;
use crate::sync::Syncs;
use crate::tokens::Tokens;
use crate::transaction::Runner;

/// One for each [`Store`]. Cheap to clone.
#[derive(Clone)]
pub struct Catalog {
    runner: Arc<Runner>,
    kubernetes: Kubernetes,
    manifests: Manifests,
    scrubber: Scrubber,
    secrets: Secrets,
    usage: Arc<SharedUsage>,
}

impl Catalog {
    pub fn new(store: Store, settings: Settings) -> Catalog {
        let runner = Arc::new(Runner::new(store, settings));
        let (manifests, scrubber) = (Manifests::new(runner.clone()), Scrubber::new(runner.clone()));
        let secrets = Secrets::new(runner.clone());
        let kubernetes = manifests.kubernetes();
        Catalog { runner, kubernetes, manifests, scrubber, secrets, usage: Arc::default() }
    }

    pub fn audit(&self) -> Audit {
        Audit { runner: self.runner.clone() }
    }

    pub fn deletions(&self) -> Deletions {
        Deletions { runner: self.runner.clone(), manifests: self.manifests.clone() }
    }

    pub fn descriptors(&self) -> Descriptors {
        Descriptors { runner: self.runner.clone() }
    }

    pub fn endpoints(&self) -> Endpoints {
        Endpoints { runner: self.runner.clone(), usage: self.usage.clone() }
    }

    pub fn freeze(&self) -> FreezeSwitch {
        FreezeSwitch { runner: self.runner.clone() }
    }

    pub fn kubernetes(&self) -> &Kubernetes {
        &self.kubernetes
    }

    pub fn leases(&self) -> Leases {
        Leases { endpoints: self.endpoints() }
    }

    pub fn manifests(&self) -> &Manifests {
        &self.manifests
    }

    pub fn rejections(&self) -> Rejections {
        Rejections { runner: self.runner.clone() }
    }

    pub fn rollout_policies(&self) -> RolloutPolicies {
        RolloutPolicies { runner: self.runner.clone() }
    }

    pub fn rollouts(&self) -> Rollouts {
        Rollouts { runner: self.runner.clone(), scrubber: self.scrubber.clone() }
    }

    pub fn scrubber(&self) -> &Scrubber {
        &self.scrubber
    }

    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    pub fn snapshots(&self) -> Snapshots {
        Snapshots { runner: self.runner.clone() }
    }

    pub fn sources(&self) -> Sources {
        Sources { runner: self.runner.clone(), endpoints: self.endpoints() }
    }

    pub fn syncs(&self) -> Syncs {
        Syncs { runner: self.runner.clone(), manifests: self.manifests.clone() }
    }

    pub fn tokens(&self) -> Tokens {
        Tokens { runner: self.runner.clone() }
    }

    pub fn runner(&self) -> &Runner {
        &self.runner
    }
}
