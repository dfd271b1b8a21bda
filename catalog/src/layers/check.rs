//! Checks the snapshots of one stack. The stack is checked once, and a snapshot that only inherits its change is checked
//! for what it adds.

use std::sync::Arc;

use chancery_proto::{Document, Kind, Problems, Reference, Resource};
use chancery_store::Record;

use super::compose::{Composed, Composition};
use super::stack::{Edit, Stack};
use super::team;
use crate::model::definition::Definition;
use crate::model::{Intent, layout, rollouts, snapshot};
use crate::versions::live_secrets::{self, Use, is_secret};
use crate::versions::{self, Planner};

pub struct Checker<'a> {
    planner: &'a Planner<'a>,
    stack: &'a Stack,
    /// The stack has no problem that a snapshot would have to mend.
    is_sound: bool,
    /// The stack's resources that may not fit with a snapshot's own: those that change, and those that refer to
    /// something which the stack lacks.
    exposed: Vec<Resource>,
    places: Document,
    /// Where the exposed resources name a secret that the stack does not hold.
    secret_uses: Vec<Use>,
    team_secrets: Vec<(&'a Definition, &'a Resource, &'a Reference)>,
}

impl<'a> Checker<'a> {
    pub fn new(planner: &'a Planner<'a>, stack: &'a Stack) -> Checker<'a> {
        let (schema, all) = (planner.schema, &stack.composition);
        let mut checker = Checker {
            planner,
            stack,
            is_sound: true,
            exposed: Vec::new(),
            places: Document::default(),
            secret_uses: Vec::new(),
            team_secrets: team::named_secrets(&stack.layers),
        };
        if stack.is_changed {
            let is_changed =
                |composed: &Composed| stack.changed.contains(&composed.resource.reference());
            let is_missing =
                |to: &Reference| to.kind != Kind::Endpoints && !all.resources.contains_key(to);
            let is_exposed = |composed: &&Arc<Composed>| {
                composed.resource.references.iter().any(is_missing)
                    || (composed.resource.kind != Kind::Endpoints && is_changed(composed))
            };
            // What the stack has need not be looked up again for each snapshot.
            let expose = |composed: &Arc<Composed>| {
                let mut resource = composed.resource.clone();
                resource.references.retain(is_missing);
                resource
            };
            checker.exposed = all.resources.values().filter(is_exposed).map(expose).collect();
            checker.secret_uses =
                live_secrets::uses(schema, &checker.exposed, None, |name| stack.has_secret(name));
            checker.places = all.locate(schema, is_changed);
            let checked = schema.check_part(
                &all.to_resources(),
                &all.external_clusters(),
                Some(&checker.places),
                &|_| true,
            );
            checker.is_sound = checked.is_ok()
                && checker.check_certificates(all, &checker.places, stack.record.clone()).is_ok();
        }
        checker
    }

    /// Also returns whether the snapshot's proxies get something new.
    pub fn resolve(
        &self,
        definition: &Arc<Definition>,
        own: Option<&Arc<Record>>,
        is_written: bool,
    ) -> Result<(Edit, bool), Problems> {
        let (view, schema, stack) = (self.planner.view, self.planner.schema, self.stack);
        let is_held = |secret: &Reference| {
            stack.has_secret(&secret.name)
                || definition
                    .resources
                    .iter()
                    .any(|own| own.kind == secret.kind && own.name == secret.name)
        };
        team::check_secrets(view, &definition.name, &self.team_secrets, is_held)?;
        let linked = own.filter(|own| stack.name.is_some() && stack.is_linked(view, own));
        let inherits_change = |own: &Record| {
            stack.changed.iter().any(|name| own.item(name.kind.label(), &name.name).is_none())
        };
        if let Some(own) = linked.filter(|_| !is_written && self.is_sound)
            && !self.may_change_additions(definition, own)
            && self.fits_with_additions(definition, own)
        {
            return Ok((Edit::None, inherits_change(own)));
        }
        let composition = stack.composition.with_snapshot(schema, definition)?;
        self.check(&definition.name, &composition)?;
        let is_same = |own: &&Arc<Record>| {
            versions::differences(Some(own), &stack.additions(&composition)).is_empty()
        };
        Ok(match linked.filter(is_same) {
            Some(own) if !is_written || self.is_as_stored(definition, own) => {
                (Edit::None, inherits_change(own))
            }
            Some(own) => (Edit::Rewrite(composition), inherits_change(own)),
            None => {
                let served = own.map(|own| snapshot::resolve(view, own));
                let serves_change =
                    !versions::differences(served.as_deref(), &composition.to_resources())
                        .is_empty();
                (Edit::Rewrite(composition), serves_change)
            }
        })
    }

    /// A snapshot in a rollout is planned all the same, since the write may bear on that.
    fn is_as_stored(&self, definition: &Definition, own: &Record) -> bool {
        Definition::of(&definition.name, own).is_ok_and(|stored| stored.is_same(definition))
            && rollouts::active(self.planner.view, &definition.name).is_none()
    }

    fn may_change_additions(&self, definition: &Definition, own: &Record) -> bool {
        let (patches, resources) = (&definition.layering().patches, &definition.resources);
        let is_concerned = |changed: &Reference| {
            own.item(changed.kind.label(), &changed.name).is_some()
                || patches.iter().any(|patch| patch.target.selects(changed))
                || (changed.kind == Kind::Endpoints
                    && resources.iter().any(|own| own.references.contains(changed)))
        };
        // A route table that differs from what was written may have the hosts of a team that has just left.
        let has_other_table = resources.iter().any(|table| {
            table.kind == Kind::Route
                && own
                    .item(Kind::Route.label(), &table.name)
                    .is_none_or(|item| item.body != table.body)
        });
        has_other_table
            || self.stack.composition.needs_table_of(definition)
            || self.stack.changed.iter().any(is_concerned)
    }

    /// The quick check. What is unchanged on both sides has been checked before.
    fn fits_with_additions(&self, definition: &Definition, own: &Record) -> bool {
        if !self.stack.is_changed {
            return true;
        }
        let (mut resources, inherited) = (layout::resources(own), &self.stack.composition);
        if !self.gets_live_secrets(&definition.name, own, &resources) {
            return false;
        }
        let is_served =
            |resource: &&Resource| own.item(resource.kind.label(), &resource.name).is_none();
        resources.extend(self.exposed.iter().filter(is_served).cloned());
        let external =
            [inherited.external_clusters(), definition.head.external_clusters.clone()].concat();
        let is_inherited = |to: &Reference| is_secret(to) || inherited.resources.contains_key(to);
        self.planner
            .schema
            .check_part(&resources, &external, Some(&self.places), &is_inherited)
            .is_ok()
    }

    /// `additions` are the resources of `own`.
    fn gets_live_secrets(&self, name: &str, own: &Record, additions: &[Resource]) -> bool {
        let Planner { view, schema, options, .. } = *self.planner;
        let is_own = |kind: Kind, name: &str| own.item(kind.label(), name).is_some();
        let is_held = |secret: &str| is_own(Kind::Secret, secret) || self.stack.has_secret(secret);
        let inherited = self
            .secret_uses
            .iter()
            .filter(|(user, it)| !is_own(user.kind, &user.name) && !is_held(&it.name));
        let added = live_secrets::uses(schema, additions, None, is_held);
        live_secrets::check(view, name, options, inherited.chain(&added)).is_ok()
    }

    fn check(&self, name: &str, composition: &Composition) -> Result<(), Problems> {
        let Planner { view, schema, options, .. } = *self.planner;
        let (resources, external) = (composition.to_resources(), composition.external_clusters());
        let check = |places: &Document| {
            schema.check_part(&resources, &external, Some(places), &is_secret)?;
            let uses = live_secrets::uses_of_version(schema, &resources, Some(places));
            live_secrets::check(view, name, options, &uses).map(drop)
        };
        let places =
            composition.locate(schema, |composed| !self.is_sound || !self.stack.has(composed));
        // Finding every resource's place is slow, and only an error needs it.
        check(&places)
            .map_err(|first| check(&composition.locate(schema, |_| true)).err().unwrap_or(first))?;
        self.check_certificates(composition, &places, snapshot::current(view, name))
    }

    /// Checks those that the request's patches may have brought in. Its resources have been checked as they were read.
    fn check_certificates(
        &self,
        composition: &Composition,
        places: &Document,
        stored: Option<Arc<Record>>,
    ) -> Result<(), Problems> {
        let Planner { schema, options, now_ms, .. } = *self.planner;
        let is_patched_now =
            |composed: &&Arc<Composed>| composed.patches.iter().any(|(by, _)| by.input.is_some());
        let patched = composition
            .resources
            .values()
            .filter(is_patched_now)
            .filter(|_| options.intent == Intent::Release);
        let patched: Vec<_> = patched.map(|composed| composed.resource.clone()).collect();
        let stored = || stored.map(|record| layout::resources(&record)).unwrap_or_default();
        schema.check_certificates(&patched, Some(places), stored, now_ms).map(drop)
    }
}
