//! The few places in which a large encoded resource differs from another.

use bytes::Bytes;
use prost::Message;

/// A splice counts from where the one before it has ended. The tags are a stored format.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Splice {
    /// So many bytes are copied, and then `removed` give way to `inserted`.
    #[prost(uint64, tag = "1")]
    pub kept: u64,
    #[prost(uint64, tag = "2")]
    pub removed: u64,
    #[prost(bytes = "vec", tag = "3")]
    pub inserted: Vec<u8>,
}

pub fn spliced(body: &Bytes, splices: &[Splice]) -> Bytes {
    if splices.is_empty() {
        return body.clone();
    }
    let added: usize = splices.iter().map(|splice| splice.inserted.len()).sum();
    let (mut out, mut rest) = (Vec::with_capacity(body.len() + added), &body[..]);
    let mut take = |count: u64| {
        let taken;
        (taken, rest) = rest.split_at(count.min(rest.len() as u64) as usize);
        taken
    };
    for Splice { kept, removed, inserted } in splices {
        out.extend_from_slice(take(*kept));
        take(*removed);
        out.extend_from_slice(inserted);
    }
    out.extend_from_slice(take(u64::MAX));
    out.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splices_count_from_each_other_and_stop_at_the_end() {
        let splice = |kept, removed, text: &str| Splice { kept, removed, inserted: text.into() };
        let body = Bytes::from("abcdef");
        assert_eq!(spliced(&body, &[splice(1, 2, "X"), splice(1, 0, "YZ")]), "aXdYZef");
        assert_eq!(spliced(&body, &[splice(5, 9, "X"), splice(9, 0, "Y")]), "abcdeXY");
    }
}
