//! Applies layers and patches in order, and remembers who made each resource.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use chancery_proto::{
    Class, Document, Kind, Problem, Problems, Reference, Resource, Schema, Written,
};
use imbl::OrdMap;
use serde_json::Value;

use super::expand::Listed;
use super::team::{self, Claims};
use crate::model::definition::Definition;
use crate::model::layout;

/// How often the patches of one snapshot and its layers may be applied, which bounds the time that composing takes.
const MAX_PATCHED: usize = 100_000;

/// A team's layer, and its route table with the virtual hosts to add.
type TeamHosts = (Arc<Definition>, Resource);

/// Cheap to clone, so that each snapshot can go on from its stack.
#[derive(Clone, Default)]
pub struct Composition {
    pub resources: OrdMap<Reference, Arc<Composed>>,
    /// The teams' virtual hosts, by route table. They join whichever table of that name is served in the end.
    hosts: Arc<BTreeMap<String, Vec<TeamHosts>>>,
    external_clusters: BTreeSet<String>,
    patched: usize,
}

#[derive(Clone)]
pub struct Composed {
    pub resource: Resource,
    pub owner: Listed,
    /// Each patch that changed it, as its index in a definition.
    pub patches: Vec<(Arc<Definition>, usize)>,
    /// The teams whose virtual hosts it has been given.
    pub teams: Vec<Arc<Definition>>,
}

fn refuse<T>(errors: Vec<Problem>) -> Result<T, Problems> {
    Err(Problems { class: Class::Invalid, errors })
}

impl Composition {
    pub fn of_layers(schema: &Schema, layers: &[Listed]) -> Result<Composition, Problems> {
        let mut composition = Composition::default();
        for layer in layers {
            match layer.is_team {
                true => composition.add_team(layer)?,
                false => composition.add(schema, &layer.definition)?,
            }
        }
        composition.join_hosts(schema)?;
        composition.check_team_endpoints()?;
        Ok(composition)
    }

    /// What a snapshot serves, if this is its stack.
    pub fn with_snapshot(
        &self,
        schema: &Schema,
        snapshot: &Arc<Definition>,
    ) -> Result<Composition, Problems> {
        let mut composition = self.clone();
        composition.add(schema, snapshot)?;
        composition.check_team_endpoints()?;
        let homeless = composition.hosts.iter().filter(|(table, _)| !composition.has_table(table));
        let problem = |(team, hosts): &TeamHosts| {
            team.problem(
                hosts,
                "there is no route table of this name for these virtual hosts to join",
            )
        };
        let problems: Vec<_> = homeless.flat_map(|(_, teams)| teams).map(problem).collect();
        if problems.is_empty() { Ok(composition) } else { refuse(problems) }
    }

    fn has_table(&self, name: &str) -> bool {
        self.resources.contains_key(&Reference { kind: Kind::Route, name: name.to_owned() })
    }

    /// Whether teams have virtual hosts for a route table that these layers lack, or that `snapshot` replaces.
    pub fn needs_table_of(&self, snapshot: &Definition) -> bool {
        let is_replaced = |table: &String| {
            snapshot.resources.iter().any(|own| own.kind == Kind::Route && own.name == *table)
        };
        self.hosts.keys().any(|table| !self.has_table(table) || is_replaced(table))
    }

    pub fn external_clusters(&self) -> Vec<String> {
        self.external_clusters.iter().cloned().collect()
    }

    pub fn to_resources(&self) -> Vec<Resource> {
        self.resources.values().map(|composed| composed.resource.clone()).collect()
    }

    fn insert(&mut self, resource: &Resource, owner: &Listed) {
        let (owner, patches, teams) = (owner.clone(), Vec::new(), Vec::new());
        let composed = Composed { resource: resource.clone(), owner, patches, teams };
        self.resources.insert(resource.reference(), Arc::new(composed));
    }

    fn add(&mut self, schema: &Schema, definition: &Arc<Definition>) -> Result<(), Problems> {
        let owner = Listed { definition: definition.clone(), is_team: false };
        definition.resources.iter().for_each(|resource| self.insert(resource, &owner));
        self.external_clusters.extend(definition.head.external_clusters.iter().cloned());
        self.join_hosts(schema)?;
        (0..definition.layering().patches.len())
            .try_for_each(|index| self.patch(schema, definition, index))
    }

    fn patch(
        &mut self,
        schema: &Schema,
        definition: &Arc<Definition>,
        index: usize,
    ) -> Result<(), Problems> {
        let patch = &definition.layering().patches[index];
        let problem = |message: &str| definition.patch_problem(index, message);
        let selected = self.resources.iter().filter(|(name, _)| patch.target.selects(name));
        let selected: Vec<_> = selected.map(|(_, composed)| composed.clone()).collect();
        self.patched += selected.len();
        if self.patched > MAX_PATCHED {
            return refuse(vec![problem(&format!(
                "all patches together may match {MAX_PATCHED} resources"
            ))]);
        }
        if selected.is_empty() {
            let name =
                patch.target.name.as_ref().map(|name| format!(" {name:?}")).unwrap_or_default();
            return refuse(vec![problem(&format!(
                "matches nothing: there is no {}{name}",
                patch.target.kind
            ))]);
        }
        for composed in selected {
            let resource = match schema.patch(&composed.resource, patch) {
                Ok(resource) if resource == composed.resource => continue,
                Ok(resource) => resource,
                Err(Problems { errors, .. }) => {
                    let target = format!("{} {}", composed.resource.kind, composed.resource.name);
                    let in_patch = |cause| {
                        problem(&Problem { resource: Some(target.clone()), ..cause }.to_string())
                    };
                    return refuse(errors.into_iter().map(in_patch).collect());
                }
            };
            let mut patched = Composed { resource, ..Composed::clone(&composed) };
            patched.patches.push((definition.clone(), index));
            self.resources.insert(patched.resource.reference(), Arc::new(patched));
        }
        Ok(())
    }

    fn add_team(&mut self, team: &Listed) -> Result<(), Problems> {
        for resource in &team.definition.resources {
            if resource.kind == Kind::Route {
                let teams =
                    Arc::make_mut(&mut self.hosts).entry(resource.name.clone()).or_default();
                teams.push((team.definition.clone(), resource.clone()));
            } else if let Some(taken) = self.resources.get(&resource.reference()) {
                let message = format!("this name is taken by {}", taken.owner.definition.label());
                return refuse(vec![team.definition.problem(resource, &message)]);
            } else {
                self.insert(resource, team);
            }
        }
        Ok(())
    }

    /// A team's assignment would otherwise replace the live endpoints of another's cluster.
    fn check_team_endpoints(&self) -> Result<(), Problems> {
        for user in self.resources.values() {
            let assignments =
                user.resource.references.iter().filter(|to| to.kind == Kind::Endpoints);
            let assignments = assignments.filter_map(|to| self.resources.get(to));
            for Composed { resource, owner, .. } in assignments.map(|assignment| &**assignment) {
                let user_owner = &user.owner.definition;
                let is_replacement = || {
                    owner
                        .definition
                        .resources
                        .iter()
                        .any(|own| own.reference() == user.resource.reference())
                };
                if owner.is_team && owner.definition.name != user_owner.name && !is_replacement() {
                    let message = format!(
                        "this name is taken by cluster {:?} of {}",
                        user.resource.name,
                        user_owner.label()
                    );
                    return refuse(vec![owner.definition.problem(resource, &message)]);
                }
            }
        }
        Ok(())
    }

    /// Gives each route table the teams' virtual hosts that it does not have yet.
    fn join_hosts(&mut self, schema: &Schema) -> Result<(), Problems> {
        for (name, teams) in self.hosts.clone().iter() {
            let key = Reference { kind: Kind::Route, name: name.clone() };
            let Some(table) =
                self.resources.get(&key).filter(|table| table.teams.len() < teams.len())
            else {
                continue;
            };
            let hosts_of = |table: &Resource| match schema
                .to_json(&Resource { ttl: None, ..table.clone() })?["virtual_hosts"]
                .take()
            {
                Value::Array(hosts) => Ok::<_, Problems>(hosts),
                _ => Ok(Vec::new()),
            };
            let mut team_hosts = Vec::new();
            for (team, resource) in teams {
                team_hosts
                    .extend(hosts_of(resource)?.into_iter().map(|host| (team, resource, host)));
            }
            let is_joined =
                |team: &Definition| table.teams.iter().any(|joined| joined.name == team.name);
            let (joined, new): (Vec<_>, Vec<_>) =
                team_hosts.into_iter().partition(|(team, ..)| is_joined(team));
            let joined: HashMap<_, _> =
                joined.iter().map(|(team, _, host)| (host["name"].as_str(), team)).collect();

            let (mut hosts, mut claims) = (hosts_of(&table.resource)?, Claims::default());
            for host in &hosts {
                let team = joined.get(&host["name"].as_str());
                let owner = team.map_or(&table.owner.definition, |team| team);
                // What is in the table has passed its own checks.
                _ = claims.claim(host, &owner.label(), team.is_some());
            }
            for (team, resource, host) in new {
                claims
                    .claim(&host, &team.label(), true)
                    .or_else(|why| refuse(vec![team.problem(resource, &why)]))?;
                hosts.push(host);
            }
            let resource = schema.with_field(&table.resource, "virtual_hosts", hosts.into())?;
            let teams = teams.iter().map(|(team, _)| team.clone()).collect();
            self.resources
                .insert(key, Arc::new(Composed { resource, teams, ..Composed::clone(table) }));
        }
        Ok(())
    }

    /// A document that places the chosen resources in their layers, so that a check can name the file and line.
    pub fn locate(&self, schema: &Schema, is_chosen: impl Fn(&Composed) -> bool) -> Document {
        let (mut document, mut places) = (Document::default(), HashMap::new());
        for composed in self.resources.values().filter(|composed| is_chosen(composed)) {
            let Composed { resource, owner, patches, teams } = &**composed;
            // Of those who had a hand in it, the one that is being written is the likeliest cause.
            let patchers = patches.iter().map(|(definition, index)| (definition, Some(*index)));
            let makers: Vec<_> = teams
                .iter()
                .chain([&owner.definition])
                .map(|maker| (maker, None))
                .chain(patchers)
                .collect();
            let written = makers.iter().rfind(|(maker, _)| maker.input.is_some());
            let Some(&(maker, patch)) = written.or(makers.last()) else { continue };
            let given = maker.input.as_deref();
            let source = match given
                .filter(|input| makers.len() == 1 && input.place(resource).is_some())
            {
                Some(input) => Written::In(input),
                None => {
                    let stored = places.entry(&maker.name).or_insert_with(|| maker.places());
                    let (given, stored) = match patch {
                        Some(index) => (
                            given.and_then(|input| {
                                input.layering_places.patches.get(index).cloned()
                            }),
                            stored.layering.patches.get(index),
                        ),
                        None => (
                            given.and_then(|input| input.place(resource)),
                            stored.resources.get(&layout::qualified_name(&resource.reference())),
                        ),
                    };
                    Written::At(given.unwrap_or_else(|| maker.stored_place(stored)))
                }
            };
            let whose = format!(
                "{} {}",
                if patch.is_some() { "as patched by" } else { "of" },
                maker.label()
            );
            schema.locate(&mut document, resource, source, &whose);
        }
        document
    }
}

/// Checks the teams' layers by themselves. Decoding them is slow, so `is_new` leaves out those that have passed before.
pub fn check_teams(
    schema: &Schema,
    layers: &[Listed],
    is_new: impl Fn(&str) -> bool,
) -> Result<(), Problems> {
    let teams = layers.iter().filter(|layer| layer.is_team && is_new(&layer.definition.name));
    let problems: Vec<_> =
        teams.flat_map(|layer| team::check(schema, &layer.definition)).take(100).collect();
    if problems.is_empty() { Ok(()) } else { refuse(problems) }
}
