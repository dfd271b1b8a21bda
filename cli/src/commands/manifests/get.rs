//! `get KIND [NAME]`.

use chancery_manifests::{Kind, ObjectId, Place, Status, Truth};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Namespace, find_kind, kind, path_of};
use crate::client::{Client, Request};
use crate::failure::{Exit, Failure, Outcome};
use crate::flags::values;
use crate::output::{Output, cell, items, table};
use crate::term::{self, Page};

/// Stands for every kind.
const EVERY_KIND: &str = "manifests";

#[derive(clap::Args)]
pub struct Which {
    /// With a kind of manifest as the first argument: the object, as NAME or NAMESPACE/NAME
    #[arg(value_name = "OBJECT", value_parser = values::name)]
    object: Option<String>,
    /// The namespace of the manifests [default: all for a list, else default]
    #[arg(short, long, value_name = "NAMESPACE", value_parser = values::name)]
    namespace: Option<String>,
    /// List manifests of all namespaces, even if a snapshot has the name of their kind
    #[arg(short = 'A', long, conflicts_with_all = ["namespace", "object"])]
    all_namespaces: bool,
    /// List only the manifests that have a fault
    #[arg(long, conflicts_with = "object")]
    faulty: bool,
}

pub fn could_be_kind(word: &str) -> bool {
    word == EVERY_KIND || find_kind(word).is_some()
}

impl Which {
    /// Whether the command line can only be about manifests.
    pub fn is_given(&self) -> bool {
        self.object.is_some() || self.namespace.is_some() || self.all_namespaces || self.faulty
    }

    /// `if_none` is how the command fails if it finds no object: its word may have been meant as a snapshot's name.
    pub async fn show(
        &self,
        client: &Client,
        word: Option<&str>,
        qualify: impl Fn(Request) -> Request,
        output: Output,
        if_none: Option<Failure>,
    ) -> Outcome {
        let kind =
            word.filter(|it| *it != EVERY_KIND || self.object.is_some()).map(kind).transpose()?;
        if let (Some(kind), Some(name)) = (kind, &self.object) {
            let id = Namespace { namespace: self.namespace.clone() }.id(kind, name)?;
            let object =
                client.send(&qualify(Request::get(&path_of(&id)))).await.map_err(|failure| {
                    let hint = format!("`chancery get {} -A` lists them", kind.label());
                    if failure.is("not-found") { failure.hint(hint) } else { failure }
                })?;
            output.report(&object, |page| show(page, &[(id, &object)]))?;
            return Ok(Exit::Done);
        }
        let namespace = self.namespace.as_ref().filter(|_| kind.is_none_or(Kind::is_namespaced));
        let request = Request::get(&["manifests"])
            .query("kind", kind.map(Kind::label))
            .query("namespace", namespace)
            .switch("faulty", self.faulty);
        let list = client.list(qualify(request), "manifests", None).await?;
        let listed = |it: &'_ Value| ObjectId::from_path(&cell(&it["id"]));
        let found: Vec<_> = items(&list["manifests"])
            .iter()
            .filter_map(|it| Some((listed(it)?, &it["object"])))
            .collect();
        let what = kind.map_or("manifest".to_owned(), |kind| kind.to_string());
        if let (Some(failure), []) = (if_none, &found[..]) {
            return Err(failure.hint(format!("there is no {what} either")));
        }
        for member in items(&list["unreachable"]) {
            term::warn(&format!(
                "rejections by the proxies of replica {} are not shown",
                cell(member)
            ));
        }
        let objects: Vec<_> = found.iter().map(|(_, object)| object).collect();
        output.report(&json!({"apiVersion": "v1", "kind": "List", "items": objects}), |page| {
            match &found[..] {
                [] => term::note(&format!("No {what} found")),
                found => show(page, found),
            }
        })?;
        Ok(Exit::Done)
    }
}

/// `False` if the object's own condition is; else for how many of its parents or listeners it holds.
fn truth(status: &Status, name: &str) -> String {
    let (mut own, mut good, mut all) = (None, 0, 0);
    for (place, conditions) in status.places() {
        let Some(condition) = conditions.iter().find(|it| it.r#type == name) else { continue };
        let holds = condition.status == Truth::True;
        match place {
            Place::Object => own = Some(holds),
            _ => (good, all) = (good + usize::from(holds), all + 1),
        }
    }
    match (own, good, all) {
        (None, _, 0) => String::new(),
        (Some(false), ..) | (_, 0, 1..) => "False".to_owned(),
        _ if good == all => "True".to_owned(),
        _ => format!("{good}/{all}"),
    }
}

/// A row for each object, and below the table each fault in full.
fn show(page: &mut Page, found: &[(ObjectId, &Value)]) {
    let statuses: Vec<_> = found
        .iter()
        .map(|(_, it)| Status::deserialize(&it["status"]).unwrap_or_default())
        .collect();
    let row = |((id, object), status): (&(ObjectId, &Value), &Status)| {
        let conditions = || status.places().flat_map(|(_, conditions)| conditions);
        let mut reasons: Vec<_> =
            conditions().filter(|it| it.is_fault()).map(|it| &*it.reason).collect();
        reasons.extend(status.idle.as_ref().map(|_| "ServesNothing"));
        reasons.sort_unstable();
        reasons.dedup();
        [
            id.kind.label().to_owned(),
            id.namespace.to_string(),
            id.name.to_string(),
            cell(&object["metadata"]["generation"]),
            truth(status, "Accepted"),
            truth(status, "ResolvedRefs"),
            truth(status, "Programmed"),
            reasons.join(","),
        ]
    };
    let header = [
        "KIND",
        "NAMESPACE",
        "NAME",
        "GENERATION",
        "ACCEPTED",
        "RESOLVEDREFS",
        "PROGRAMMED",
        "FAULTS",
    ];
    table(page, header, found.iter().zip(&statuses).map(row));
    let faults = found.iter().zip(&statuses).flat_map(|((id, _), status)| {
        status.faults().into_iter().map(move |fault| format!("{id}: {fault}"))
    });
    for (index, fault) in faults.enumerate() {
        if index == 0 {
            page.line("");
        }
        page.line(&fault);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gateways_own_condition_is_not_counted_as_a_listener() {
        let conditions = |holds: &bool| {
            let status = if *holds { "True" } else { "False" };
            json!([{"type": "Programmed", "status": status, "reason": "", "message": "", "observedGeneration": 1}])
        };
        let cases: [(bool, &[bool], &str); 5] = [
            (true, &[], "True"),
            (true, &[true, true], "True"),
            (true, &[true, false], "1/2"),
            (true, &[false], "False"),
            (false, &[true], "False"),
        ];
        for (own, listeners, expected) in cases {
            let listener = |holds| json!({"name": "", "supportedKinds": [], "attachedRoutes": 0, "conditions": conditions(holds)});
            let listeners: Vec<_> = listeners.iter().map(listener).collect();
            let status = json!({"conditions": conditions(&own), "listeners": listeners});
            let status = Status::deserialize(status).unwrap();
            assert_eq!(truth(&status, "Programmed"), expected, "{status:?}");
            assert_eq!(truth(&status, "Accepted"), "");
        }
    }
}
