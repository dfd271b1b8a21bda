//! Works out what a write leaves each snapshot serving.
//!
//! A change to a base can reach thousands of snapshots. So its stack is composed once, and a snapshot is composed again
//! only if the change bears on what it adds.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chancery_proto::{Class, Problem, Problems};
use chancery_store::{Record, View};

use super::check::Checker;
use super::expand::{Changes, Library};
use super::stack::{Edit, Stack, User};
use crate::model::definition::Definition;
use crate::model::{Error, Intent, layout, snapshot};
use crate::versions::Planner;

/// The search for broken snapshots ends at this many.
const MAX_BROKEN: usize = 20;

/// The stored snapshots of each `layers` list.
pub fn users(view: &View) -> BTreeMap<Vec<String>, Vec<(&str, &Arc<Record>)>> {
    let mut users = BTreeMap::<_, Vec<_>>::new();
    for (name, record) in snapshot::all(view, None) {
        let meta = layout::meta(record);
        if !meta.is_layer && !meta.layers.is_empty() {
            users.entry(meta.layers).or_default().push((name, record));
        }
    }
    users
}

/// The stacks of the snapshots that are written, and those that have one of `layers`.
pub fn resolve(
    planner: &Planner<'_>,
    changes: &Changes,
    layers: &BTreeSet<&str>,
) -> Result<Vec<Stack>, Error> {
    let Planner { view, schema, options, .. } = *planner;
    let (library, stored) = (Library::new(view, changes), LazyCell::new(|| users(view)));
    let mut lists = BTreeMap::<_, Vec<Arc<Definition>>>::new();
    for written in changes.values().flatten().filter(|written| !written.layering().layer) {
        lists.entry(written.layering().layers.clone()).or_default().push(written.clone());
    }
    if !layers.is_empty() {
        stored.keys().for_each(|list| _ = lists.entry(list.clone()).or_default());
    }

    let (mut stacks, mut broken) = (Vec::new(), Broken::default());
    for (list, mut definitions) in lists {
        let others = || {
            stored.get(&list).into_iter().flatten().filter(|(name, _)| !changes.contains_key(*name))
        };
        let read =
            |(name, record): &(&str, &Arc<Record>)| Definition::of(name, record).map(Arc::new);
        let Some(first) =
            definitions.first().cloned().map(Ok).or_else(|| others().next().map(read))
        else {
            continue;
        };
        let mut stack = Stack::new(view, &list, library.expand(&*first?)?);
        let is_concerned = stack.has_any(layers);
        if !is_concerned && definitions.is_empty() {
            continue;
        }
        let composed = stack.compose(schema, changes);
        if is_concerned || (stack.is_changed && stack.record.is_some()) {
            stack.had_users = stored.contains_key(&list);
            definitions.extend(others().map(read).collect::<Result<Vec<_>, _>>()?);
        }

        let checker = composed.map(|()| Checker::new(planner, &stack));
        let mut users = Vec::new();
        for definition in definitions {
            let own = snapshot::existing(view, &definition.name).ok().cloned();
            let is_written = changes.contains_key(&definition.name);
            let checker = checker.as_ref().map_err(Problems::clone);
            match checker.and_then(|checker| checker.resolve(&definition, own.as_ref(), is_written))
            {
                Ok((edit, serves_change)) => {
                    users.push(User { definition, own, serves_change, edit })
                }
                Err(_) if matches!(options.intent, Intent::Undo(..)) => {
                    users.push(User { definition, own, serves_change: false, edit: Edit::Detach })
                }
                Err(problems) if changes.len() == 1 && is_written => return Err(problems.into()),
                Err(problems) => broken.add(&definition.name, problems)?,
            }
        }
        stack.users = users;
        stacks.push(stack);
    }
    broken.refuse("").map(|()| stacks)
}

/// The problems of a refused write, each with the snapshots that have it.
#[derive(Default)]
struct Broken {
    problems: Vec<(Problem, Vec<String>)>,
    snapshots: usize,
}

impl Broken {
    fn add(&mut self, snapshot: &str, problems: Problems) -> Result<(), Error> {
        for problem in problems.errors {
            let index = self.problems.iter().position(|(known, _)| *known == problem);
            let index = index.unwrap_or_else(|| {
                self.problems.push((problem, Vec::new()));
                self.problems.len() - 1
            });
            self.problems[index].1.push(format!("{snapshot:?}"));
        }
        self.snapshots += 1;
        if self.snapshots == MAX_BROKEN { self.refuse(", and perhaps more") } else { Ok(()) }
    }

    fn refuse(&self, more: &str) -> Result<(), Error> {
        let named = |(problem, snapshots): &(Problem, Vec<String>)| {
            let plural = if snapshots.len() == 1 { "" } else { "s" };
            let message =
                format!("{} (in snapshot{plural} {}{more})", problem.message, snapshots.join(", "));
            Problem { message, ..problem.clone() }
        };
        let errors: Vec<_> = self.problems.iter().take(100).map(named).collect();
        if errors.is_empty() {
            Ok(())
        } else {
            Err(Problems { class: Class::Invalid, errors }.into())
        }
    }
}
