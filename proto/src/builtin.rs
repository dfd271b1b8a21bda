//! The descriptors that are built in: Envoy's v3 API with its core extensions.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;

use crate::descriptor::{Pool, Rules};
use crate::message::decode_known_fields;
use crate::wire::Malformed;

static DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

pub(crate) fn pool() -> &'static Arc<Pool> {
    static POOL: LazyLock<Arc<Pool>> = LazyLock::new(|| {
        let pool = Pool::new(Bytes::from_static(DESCRIPTORS), decode_rules);
        Arc::new(pool.expect("the built-in descriptors are well formed"))
    });
    &POOL
}

/// The types of `validate.proto` have no rules of their own, so this does not recurse.
fn decode_rules(encoded: &[u8]) -> Result<Rules, Malformed> {
    let rules = decode_known_fields(pool(), pool().builtin_type("validate.FieldRules"), encoded)?;
    Ok(Rules::from_message(&rules))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_builtin_type_compiles_and_every_rule_is_implemented() {
        let pool = pool();
        let mut ruled = 0;
        for message in (0..pool.message_names().count()).map(|id| pool.message(id)) {
            for field in &message.fields {
                let Some(Rules { unsupported, .. }) = field.rules.as_deref() else { continue };
                ruled += 1;
                assert!(unsupported.is_empty(), "{}.{}: {unsupported:?}", message.name, field.name);
            }
        }
        assert!(ruled > 1000, "only {ruled} fields have rules");
        for id in 0..pool.enum_count() {
            assert!(!pool.enumeration(id).values.is_empty());
        }
    }
}
