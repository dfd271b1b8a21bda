//! Encryption at rest: AES-256-GCM under named keys, with a random nonce in front of every message.

use std::{fmt, fs::File, io::Read, path::Path, sync::Arc};

use bytes::Bytes;
use data_encoding::HEXLOWER_PERMISSIVE;
use ring::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    rand::{SecureRandom, SystemRandom},
};

use crate::{BodyHash, OpenError, format as pb};

const MAX_FILE_BYTES: u64 = 64 << 10;
const TAG_LEN: usize = 16;

/// The keys of a key file. The first encrypts, and all decrypt. The default has none, and encrypts nothing.
#[derive(Clone, Default)]
pub struct Keys(Arc<[(pb::KeyId, LessSafeKey)]>);

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(id, _)| &id.name)).finish()
    }
}

impl Keys {
    /// Each line is a name, a space and 64 hexadecimal digits. Empty lines and those that begin with `#` are skipped.
    pub fn load(path: &Path) -> Result<Keys, OpenError> {
        let mut content = Vec::new();
        let read = File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut content));
        read.map_err(OpenError::io(path))?;
        Keys::parse(&content).map_err(|problem| {
            OpenError::Config(format!(
                "the key file {path:?} {problem}; add a key with: echo \"NAME $(openssl rand -hex 32)\" >> FILE"
            ))
        })
    }

    /// Errors never quote the file: any part of a bad line may be a key.
    pub(crate) fn parse(content: &[u8]) -> Result<Keys, String> {
        if content.len() as u64 > MAX_FILE_BYTES {
            return Err("is over 64 KiB".into());
        }
        let mut keys: Vec<(pb::KeyId, LessSafeKey)> = Vec::new();
        for (number, line) in (1..).zip(String::from_utf8_lossy(content).lines().map(str::trim)) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let (id, key) = parse_line(line).ok_or_else(|| {
                format!("must have in line {number} a name of up to 32 letters, digits and -_. and 64 hexadecimal digits")
            })?;
            if keys.iter().any(|(known, _)| known.name == id.name) {
                return Err(format!("repeats in line {number} the name of an earlier key"));
            }
            keys.push((id, key));
        }
        if keys.is_empty() { Err("has no key".into()) } else { Ok(Keys(keys.into())) }
    }

    /// The name of the key that encrypts. Empty if nothing is encrypted.
    pub(crate) fn current(&self) -> &str {
        self.0.first().map_or("", |(id, _)| &id.name)
    }

    pub(crate) fn list(&self) -> pb::KeyList {
        pb::KeyList { keys: self.0.iter().map(|(id, _)| id.clone()).collect() }
    }

    /// Why this member, named `ours`, and one with `theirs` cannot read each other's checkpoints. `None` if they can.
    pub(crate) fn conflict(&self, ours: &str, theirs: &pb::KeyList) -> Option<String> {
        let (own, theirs) = (self.list().keys, &theirs.keys);
        Some(match (own.first(), theirs.first()) {
            (None, None) => return None,
            (Some(_), None) => format!("it has no --key-file, and member {ours:?} has one"),
            (None, Some(_)) => format!("it has a --key-file, and member {ours:?} has none"),
            (Some(key), _) if !theirs.contains(key) => {
                format!("its --key-file lacks the key {:?} as member {ours:?} has it", key.name)
            }
            (_, Some(key)) if !own.contains(key) => {
                format!("it encrypts with a key {:?} that member {ours:?} lacks", key.name)
            }
            _ => return None,
        })
    }

    /// The bytes that encryption adds to a message.
    pub(crate) fn overhead(&self) -> u64 {
        if self.0.is_empty() { 0 } else { (NONCE_LEN + TAG_LEN) as u64 }
    }

    /// `context` is authenticated with the message, so that the message cannot be moved elsewhere.
    pub(crate) fn seal(&self, context: &[u8], plain: Bytes) -> Bytes {
        let Some((_, key)) = self.0.first() else { return plain };
        let mut nonce = [0; NONCE_LEN];
        SystemRandom::new().fill(&mut nonce).expect("the operating system has random numbers");
        let mut sealed = Vec::with_capacity(NONCE_LEN + plain.len() + TAG_LEN);
        sealed.extend_from_slice(&nonce);
        sealed.extend_from_slice(&plain);
        let nonce = Nonce::assume_unique_for_key(nonce);
        let tag =
            key.seal_in_place_separate_tag(nonce, Aad::from(context), &mut sealed[NONCE_LEN..]);
        sealed.extend_from_slice(tag.expect("no message is near 64 GiB").as_ref());
        sealed.into()
    }

    /// `path` is the file that the message is from. Damage looks like a wrong key, unless a checksum has ruled it out.
    pub(crate) fn open(
        &self,
        path: &Path,
        name: &str,
        context: &[u8],
        sealed: Bytes,
    ) -> Result<Bytes, OpenError> {
        if name.is_empty() {
            return Ok(sealed);
        }
        let error = |problem| OpenError::Key {
            path: path.into(),
            key: name.chars().take(64).collect(),
            problem,
        };
        let missing =
            || error("and no --key-file has a key of that name: give the key file that does");
        let wrong =
            || error("but the key of that name in --key-file is another: give the right key file");
        let (_, key) = self.0.iter().find(|(known, _)| known.name == name).ok_or_else(missing)?;
        let (nonce, rest) = sealed.split_first_chunk().ok_or_else(wrong)?;
        let (nonce, mut plain) = (Nonce::assume_unique_for_key(*nonce), rest.to_vec());
        let length =
            key.open_in_place(nonce, Aad::from(context), &mut plain).map_err(|_| wrong())?.len();
        plain.truncate(length);
        Ok(plain.into())
    }

    pub(crate) fn seal_body(&self, hash: BodyHash, plain: Bytes) -> pb::Row {
        let body = pb::Body {
            key_id: self.current().into(),
            ..pb::Body::plain(hash, self.seal(&hash.0, plain))
        };
        pb::Content::Body(body).into()
    }

    pub(crate) fn open_body(&self, path: &Path, body: &pb::Body) -> Result<Bytes, OpenError> {
        if body.codec != 0 {
            return Err(OpenError::corrupt(path, "a body in an unknown envelope"));
        }
        self.open(path, &body.key_id, &body.hash, body.data.clone())
    }
}

fn parse_line(line: &str) -> Option<(pb::KeyId, LessSafeKey)> {
    let (name, digits) = line.split_once(char::is_whitespace)?;
    let is_name = name.len() <= 32
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    let bytes = HEXLOWER_PERMISSIVE.decode(digits.trim().as_bytes()).ok()?;
    let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &bytes).ok()?);
    let fingerprint = BodyHash::of(&[b"chancery key", &bytes[..]].concat()).0[..8].to_vec();
    is_name.then(|| (pb::KeyId { name: name.into(), fingerprint }, key))
}
