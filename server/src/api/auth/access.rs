//! The replica's own access settings.

use std::path::Path;

use chancery_api::auth::{check_token, read_token};
use chancery_catalog::{is_protected, tokens};
use chancery_store::View;

const MIN_ROOT_BYTES: usize = 16;

/// Who may use the API, besides the holders of stored tokens. An API that needs no token is called open.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub root_token: Option<RootToken>,
    /// Require a token whatever the store says. A joining member's store is still empty.
    pub required: bool,
    /// An open API answers under any host name, including those that allow DNS rebinding.
    pub any_host: bool,
}

impl Access {
    /// Whether requests need a token.
    pub fn protects(&self, view: &View) -> bool {
        self.required || self.root_token.is_some() || is_protected(view)
    }
}

/// An admin token that this replica knows without the store. It holds only the hash.
#[derive(Clone, Debug)]
pub struct RootToken(pub(super) String);

impl RootToken {
    pub fn new(secret: &str) -> Result<RootToken, String> {
        let secret = check_token(secret)?;
        if secret.len() < MIN_ROOT_BYTES {
            let advice = "`openssl rand -hex 32` makes one";
            return Err(format!(
                "a root token needs at least {MIN_ROOT_BYTES} characters; {advice}"
            ));
        }
        Ok(RootToken(tokens::hash_secret(secret)))
    }

    pub fn read(file: &Path) -> Result<RootToken, String> {
        RootToken::new(&read_token(file)?).map_err(|why| format!("{}: {why}", file.display()))
    }
}
