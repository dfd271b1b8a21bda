//! The kinds of which only the labels are used.

use serde::Deserialize;

use crate::objects::kind::Kind;
use crate::objects::spec::Spec;

#[derive(Deserialize)]
pub struct Namespace {}

impl Spec for Namespace {
    const KIND: Kind = Kind::Namespace;
}

#[derive(Deserialize)]
pub struct Pod {}

impl Spec for Pod {
    const KIND: Kind = Kind::Pod;
}

pub const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";
