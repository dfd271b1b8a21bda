//! Descriptor sets for extensions beyond the built-in ones.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DescriptorsSummary {
    pub name: String,
    pub bytes: usize,
    pub revision: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DescriptorsList {
    pub descriptors: Vec<DescriptorsSummary>,
    /// The `after` of the next page, or null on the last page.
    pub next: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DescriptorsWritten {
    #[serde(flatten)]
    pub set: DescriptorsSummary,
    pub changed: bool,
}
