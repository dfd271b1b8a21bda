//! The freeze, which stops changes of configuration.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FreezeParams {
    /// The reason, which is shown to writers who are refused.
    pub message: String,
    /// The author. With a token it is the token's name instead.
    pub author: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Freeze {
    pub author: String,
    pub message: String,
    #[schema(format = DateTime)]
    pub time: String,
    /// The revision that set it, which is its ETag.
    #[serde(default)]
    #[schema(required)]
    pub revision: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FreezeState {
    pub frozen: bool,
    /// Null unless frozen.
    pub freeze: Option<Freeze>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FreezeWritten {
    #[serde(flatten)]
    pub state: FreezeState,
    /// False if there was nothing to change.
    pub changed: bool,
    pub revision: u64,
}
