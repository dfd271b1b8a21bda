//! What was written for a snapshot or a layer, as opposed to what is served.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use chancery_proto::reading::Subject;
use chancery_proto::{
    Action, Change, Document, FieldChange, Layering, LayeringPlaces, Place, Problem, Reference,
    Resource, ResourcePatch, Schema, content_hash,
};
use chancery_store::{Put, Record};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::error::Error;
use super::layout::{self, SOURCE_GROUP, SnapshotMeta, WRITTEN_GROUP};

/// The items of [`SOURCE_GROUP`]. They are bodies because those are encrypted, and a patch may hold a secret.
const HEAD: &str = "head";
const PLACES: &str = "places";

#[derive(Clone, Default)]
pub struct Definition {
    pub name: String,
    pub head: Head,
    /// Sorted by kind and name.
    pub resources: Vec<Resource>,
    /// The request's document, while it is being written.
    pub input: Option<Arc<Document>>,
    /// [`Places`], which are decoded only for an error.
    places: Bytes,
}

/// All of a definition but its resources. Its JSON is a stored format.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    #[serde(flatten)]
    pub layering: Layering,
    pub external_clusters: Vec<String>,
}

/// The files and lines of a definition, as of its latest version. Its JSON is a stored format.
#[derive(Default, Serialize, Deserialize)]
pub struct Places {
    #[serde(flatten)]
    pub layering: LayeringPlaces,
    /// By [`layout::qualified_name`].
    pub resources: BTreeMap<String, Place>,
}

impl Definition {
    pub fn new(name: &str, head: Head, resources: Vec<Resource>) -> Definition {
        Definition { name: name.to_owned(), head, resources, ..Definition::default() }
    }

    pub fn empty_layer(name: &str) -> Definition {
        let layering = Layering { layer: true, ..Layering::default() };
        Definition::new(name, Head { layering, ..Head::default() }, Vec::new())
    }

    pub fn of(name: &str, record: &Record) -> Result<Definition, Error> {
        let Some(head) = record.item(SOURCE_GROUP, HEAD) else {
            let head =
                Head { external_clusters: layout::external_clusters(record), ..Head::default() };
            return Ok(Definition::new(name, head, layout::resources(record)));
        };
        let head: Head = serde_json::from_slice(&head.body)?;
        let mut resources = match head.layering.layer {
            true => layout::resources(record),
            false => layout::items(record, WRITTEN_GROUP)
                .filter_map(|(name, item)| {
                    let Reference { kind, name } = layout::reference(name)?;
                    Some(layout::resource(kind, &name, item))
                })
                .collect(),
        };
        resources.sort_by_key(|resource| resource.kind);
        let places = record.item(SOURCE_GROUP, PLACES).map(|item| item.body.clone());
        Ok(Definition {
            places: places.unwrap_or_default(),
            ..Definition::new(name, head, resources)
        })
    }

    /// Notes where `input` has its parts. `files` gives the first line of each file within the request's body.
    pub fn written_in(mut self, input: Arc<Document>, files: &[(u32, String)]) -> Definition {
        let in_file = |Place(file, line): &Place| match files
            .iter()
            .rfind(|(start, _)| start <= line)
        {
            Some((start, name)) if file.is_none() => Place(Some(name.clone()), line - start + 1),
            _ => Place(file.clone(), *line),
        };
        let mut earlier = self.places();
        if input.layering.is_used() {
            let LayeringPlaces { layers, patches } = &input.layering_places;
            earlier.layering.layers = layers.iter().map(in_file).collect();
            earlier.layering.patches = patches.iter().map(in_file).collect();
        }
        let place = |resource: &Resource| {
            let name = layout::qualified_name(&resource.reference());
            let given = input.place(resource).map(|place| in_file(&place));
            Some((name.clone(), given.or_else(|| earlier.resources.remove(&name))?))
        };
        let resources = self.resources.iter().filter_map(place).collect();
        let places = serde_json::to_vec(&Places { layering: earlier.layering, resources });
        (self.places, self.input) = (places.unwrap_or_default().into(), Some(input));
        self
    }

    pub fn layering(&self) -> &Layering {
        &self.head.layering
    }

    pub fn is_same(&self, other: &Definition) -> bool {
        self.head == other.head && self.resources == other.resources
    }

    /// Its layers and patches, for a reader.
    pub fn shown_layering(&self, schema: &Schema, reveal: bool) -> Layering {
        let show =
            |patch: &ResourcePatch| if reveal { patch.clone() } else { schema.redact_patch(patch) };
        Layering {
            patches: self.layering().patches.iter().map(show).collect(),
            ..self.layering().clone()
        }
    }

    /// How its layers and patches differ from those of `old`, as an entry of a diff.
    pub fn head_change(&self, old: &Definition, schema: &Schema, reveal: bool) -> Option<Change> {
        let (before, after) =
            (old.shown_layering(schema, reveal), self.shown_layering(schema, reveal));
        let lists = [
            ("layers", &before.layers, &after.layers),
            ("shared_with", &before.shared_with, &after.shared_with),
        ];
        let lists = lists.into_iter().filter(|(_, old, new)| old != new);
        let lists = lists.map(|(path, old, new)| FieldChange {
            path: path.into(),
            old: Some(json!(old)),
            new: Some(json!(new)),
        });
        let differs = |index: &usize| {
            old.layering().patches.get(*index) != self.layering().patches.get(*index)
        };
        let patches =
            (0..before.patches.len().max(after.patches.len())).filter(differs).map(|index| {
                let [old, new] =
                    [&before, &after].map(|side| side.patches.get(index).map(|patch| json!(patch)));
                FieldChange { path: format!("patches[{index}]"), old, new }
            });
        let (fields, name): (Vec<_>, _) = (lists.chain(patches).collect(), self.name.clone());
        let kind = if self.layering().layer { "layer" } else { "snapshot" }.to_owned();
        (!fields.is_empty()).then_some(Change {
            kind,
            name,
            action: Action::Changed,
            fields,
            truncated: false,
        })
    }

    fn head_json(&self) -> String {
        serde_json::to_string(&self.head).unwrap_or_default()
    }

    pub fn hash(&self) -> String {
        content_hash(&self.resources, &[self.head_json()])
    }

    pub fn meta(&self) -> SnapshotMeta {
        let Head { layering, external_clusters } = self.head.clone();
        SnapshotMeta {
            external_clusters,
            is_layer: layering.layer,
            layers: layering.layers,
            link: None,
        }
    }

    /// The items that a record needs beside those that it serves.
    pub fn items(&self) -> Vec<Put> {
        if !self.layering().is_used() {
            return Vec::new();
        }
        let source = [(HEAD, self.head_json().into()), (PLACES, self.places.clone())];
        let source = source.map(|(name, body)| Put {
            group: SOURCE_GROUP.into(),
            name: name.into(),
            body,
            ..Put::default()
        });
        let written =
            self.resources.iter().filter(|_| !self.layering().layer).map(|resource| Put {
                group: WRITTEN_GROUP.into(),
                name: layout::qualified_name(&resource.reference()),
                ..layout::put(resource)
            });
        written.chain(source).collect()
    }

    /// How a message names it.
    pub fn label(&self) -> String {
        format!("{} {:?}", if self.layering().layer { "layer" } else { "snapshot" }, self.name)
    }

    pub fn places(&self) -> Places {
        serde_json::from_slice(&self.places).unwrap_or_default()
    }

    /// Keeps a stored place from being taken for a line of the request.
    pub fn stored_place(&self, place: Option<&Place>) -> Place {
        let Place(file, line) = place.cloned().unwrap_or_default();
        Place(file.or_else(|| Some(self.name.clone())), line)
    }

    /// A problem with the entry of `layers` or `patches` that `find` picks.
    pub fn layering_problem(
        &self,
        field: &str,
        find: impl Fn(&LayeringPlaces) -> Option<Place>,
        message: &str,
    ) -> Problem {
        let given = self.input.as_ref().and_then(|input| find(&input.layering_places));
        let Place(file, line) =
            given.unwrap_or_else(|| self.stored_place(find(&self.places().layering).as_ref()));
        Subject { file, resource: Some(self.label()) }.problem(field, line, message)
    }

    pub fn patch_problem(&self, index: usize, message: &str) -> Problem {
        self.layering_problem(
            &format!("patches[{index}]"),
            |places| places.patches.get(index).cloned(),
            message,
        )
    }

    /// A problem with one of its resources.
    pub fn problem(&self, resource: &Resource, message: &str) -> Problem {
        let stored = || {
            self.stored_place(
                self.places().resources.get(&layout::qualified_name(&resource.reference())),
            )
        };
        let Place(file, line) =
            self.input.as_ref().and_then(|input| input.place(resource)).unwrap_or_else(stored);
        let name = format!("{} of {}", resource.name, self.label());
        Subject { file, resource: None }.named(resource.kind, &name).problem("", line, message)
    }
}
