//! Turns a `layers` list into the layers that it stands for, as they are stored or as a write would leave them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use chancery_proto::{Class, Problems, matches_pattern};
use chancery_store::View;

use crate::model::definition::Definition;
use crate::model::token::Scope;
use crate::model::{Caller, Error, layout, snapshot};

const MAX_DEPTH: usize = 8;
const MAX_LAYERS: usize = 2000;

/// The new definition of each snapshot and layer that a write names, or `None` to delete it.
pub type Changes = BTreeMap<String, Option<Arc<Definition>>>;

#[derive(Clone)]
pub struct Listed {
    pub definition: Arc<Definition>,
    /// A pattern brought it in, so it can only add.
    pub is_team: bool,
}

/// The layers of a view, after some changes.
pub struct Library<'a> {
    view: &'a View,
    changes: &'a Changes,
    decoded: RefCell<HashMap<String, Arc<Definition>>>,
}

impl<'a> Library<'a> {
    pub fn new(view: &'a View, changes: &'a Changes) -> Library<'a> {
        Library { view, changes, decoded: RefCell::default() }
    }

    fn layer(&self, name: &str) -> Result<Option<Arc<Definition>>, Error> {
        if let Some(changed) = self.changes.get(name) {
            return Ok(changed.clone().filter(|definition| definition.layering().layer));
        }
        if !self.decoded.borrow().contains_key(name) && snapshot::is_layer(self.view, name) {
            let definition = Definition::of(name, snapshot::existing(self.view, name)?)?;
            self.decoded.borrow_mut().insert(name.to_owned(), Arc::new(definition));
        }
        Ok(self.decoded.borrow().get(name).cloned())
    }

    /// The names that fit a pattern, sorted. Not all are layers.
    fn matching<'p>(&'p self, pattern: &'p str) -> BTreeSet<&'p str> {
        let prefix = pattern.split('*').next().unwrap_or_default();
        let stored = self.view.records.range(layout::snapshot_key(prefix)..);
        let stored = stored
            .take_while(|(key, _)| key.kind == layout::SNAPSHOT && key.name.starts_with(prefix));
        let names = stored.map(|(key, _)| &key.name).chain(self.changes.keys());
        names.map(String::as_str).filter(|name| matches_pattern(pattern, name)).collect()
    }

    /// The layers that `user` builds on, in the order in which they apply, and each once.
    pub fn expand(&self, user: &Definition) -> Result<Vec<Listed>, Error> {
        let mut all = Vec::new();
        self.visit(user, &mut vec![user.name.clone()], &mut all)?;
        Ok(all)
    }

    fn visit(
        &self,
        user: &Definition,
        path: &mut Vec<String>,
        all: &mut Vec<Listed>,
    ) -> Result<(), Error> {
        let entries = &user.layering().layers;
        for (index, entry) in entries.iter().enumerate() {
            let refuse = |message: String| {
                let problem = user.layering_problem(
                    "layers",
                    |places| places.layers.get(index).cloned(),
                    &message,
                );
                Err(Problems { class: Class::Invalid, errors: vec![problem] }.into())
            };
            let is_team = entry.contains('*');
            let mut names =
                if is_team { self.matching(entry) } else { BTreeSet::from([entry.as_str()]) };
            names.retain(|name| !is_team || !entries.iter().any(|listed| listed == name));
            for name in names {
                let definition = match self.layer(name)? {
                    Some(definition) => definition,
                    None if is_team => continue,
                    None if !self.changes.contains_key(name)
                        && snapshot::existing(self.view, name).is_ok() =>
                    {
                        return refuse(format!(
                            "{name:?} is a snapshot; a layer's file says `layer: true`"
                        ));
                    }
                    None => return refuse(format!("there is no layer {name:?}; write it first")),
                };
                if path.iter().any(|above| above == name) {
                    return refuse(format!("layers form a cycle: {} > {name}", path.join(" > ")));
                }
                if all.iter().any(|listed| listed.definition.name == name) {
                    continue;
                }
                if path.len() > MAX_DEPTH || all.len() == MAX_LAYERS {
                    return refuse(format!(
                        "a snapshot can have {MAX_LAYERS} layers, nested {MAX_DEPTH} deep"
                    ));
                }
                if !is_team {
                    path.push(name.to_owned());
                    self.visit(&definition, path, all)?;
                    path.pop();
                }
                all.push(Listed { definition, is_team });
            }
        }
        Ok(())
    }

    /// A limited token must not get at a layer's secrets by listing it.
    pub fn check_access(&self, caller: &Caller, user: &Definition) -> Result<(), Error> {
        let scope = caller.scope();
        // Any text in place of a star must be covered, and a letter is the hardest case.
        for entry in
            user.layering().layers.iter().filter(|entry| !scope.covers(&entry.replace('*', "x")))
        {
            let shared =
                self.layer(entry)?.map(|layer| Scope(layer.layering().shared_with.clone()));
            if !shared.is_some_and(|shared| {
                shared.is_limited() && scope.0.iter().any(|prefix| shared.covers(prefix))
            }) {
                let (name, limits) = (caller.name().unwrap_or_default(), caller.limits());
                return Err(Error::Forbidden(format!(
                    "the token {name:?} {limits}, and may not list {entry:?} under `layers`; a layer's `shared_with` can allow that"
                )));
            }
        }
        Ok(())
    }
}
