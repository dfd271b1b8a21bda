//! The index at `/`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Index {
    pub name: String,
    pub version: String,
    pub replica: String,
    /// The paths of the main routes.
    pub links: Vec<String>,
}
