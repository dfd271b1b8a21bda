//! Sending the files of `-f` as one request.

use chancery_api::client::{Client, Reply, Request};
use serde::de::DeserializeOwned;

use crate::failure::Failure;
use crate::input::Input;

/// Sends the files as one YAML stream. Line numbers in errors, and in the reply's `warnings`, are
/// turned back into positions in the user's files.
pub async fn upload<T: DeserializeOwned>(
    client: &Client,
    input: &Input,
    request: impl FnOnce(Vec<u8>) -> Request<T>,
    warnings: fn(&mut T) -> &mut Vec<String>,
) -> Result<Reply<T>, Failure> {
    let (body, lines) = input.join()?;
    let mut reply =
        client.send(&request(body)).await.map_err(|error| lines.restore(error.into()))?;
    let warnings = warnings(&mut reply.body);
    warnings.iter_mut().for_each(|warning| *warning = lines.restore_warning(warning));
    reply.json["warnings"] = warnings.clone().into();
    Ok(reply)
}
