//! One simulated proxy's side of the protocol. It does no IO: responses go in, requests come out.

use std::time::Instant;

use anyhow::Result;
use bytes::buf::Chain;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message;

use super::ledger::{Holding, Ledger};
use super::wire::{FRAME_HEADER, put_field, put_field_header, put_frame_header};
use super::{Mode, Plan, proxy_id};
use crate::mesh::{Kind, SNAPSHOT};
use crate::messages::Extension;

/// A framed request: its own head, the shared extensions, the shared names, and its own tail.
pub type Request = Chain<Chain<Chain<Bytes, Bytes>, Bytes>, Bytes>;

/// What Envoy's list of its extensions makes a `Node` weigh.
const FULL_NODE_BYTES: usize = 61_000;

/// The parts of requests that a whole fleet shares, encoded once.
pub struct Script {
    pub plan: Plan,
    names: [Bytes; Kind::ALL.len()],
    extensions: Bytes,
}

impl Script {
    pub fn new(plan: Plan) -> Script {
        let names = Kind::ALL.map(|kind| {
            let mut names = Vec::new();
            for id in plan.mesh.ids_of(kind).filter(|_| !kind.is_wildcard()) {
                put_field(&mut names, 3, id.name());
            }
            names.into()
        });
        let mut extensions = Vec::new();
        while plan.full_node && extensions.len() < FULL_NODE_BYTES {
            let name = format!("extension_{}", extensions.len());
            let extension = Extension {
                name: format!("envoy.filters.http.{name}"),
                category: "envoy.filters.http".into(),
                type_urls: vec![format!("envoy.extensions.filters.http.{name}.v3.Config")],
            };
            put_field(&mut extensions, 9, extension.encode_to_vec());
        }
        Script { plan, names, extensions: extensions.into() }
    }
}

pub struct Proxy {
    pub id: String,
    holding: Holding,
    /// The encoded `Node`, but for its extensions.
    node: Vec<u8>,
    versions: [Vec<u8>; Kind::ALL.len()],
    /// How many of [`Kind::ALL`] it has subscribed to.
    subscribed: usize,
    introduced: bool,
}

impl Proxy {
    pub fn new(plan: &Plan, index: usize) -> Proxy {
        let id = proxy_id(plan.name, index);
        let mut node = Vec::new();
        put_field(&mut node, 1, &id);
        put_field(&mut node, 2, SNAPSHOT);
        put_field(&mut node, 6, "envoy");
        let holding = Holding::new(plan.mesh, if plan.own_snapshots { &id } else { SNAPSHOT });
        Proxy { id, holding, node, versions: Default::default(), subscribed: 1, introduced: false }
    }

    /// Starts a stream: repeats every subscription so far, with the versions held.
    pub fn open(&mut self, script: &Script, ledger: &Ledger, send: &mut impl FnMut(Request)) {
        self.introduced = false;
        for &kind in &Kind::ALL[..self.subscribed] {
            let mut versions = Vec::new();
            for id in script.plan.mesh.ids_of(kind).filter(|_| script.plan.mode == Mode::Delta) {
                if let Some(version) = ledger.version(&self.holding, id) {
                    let mut entry = Vec::new();
                    put_field(&mut entry, 1, id.name());
                    put_field(&mut entry, 2, version);
                    put_field(&mut versions, 5, entry);
                }
            }
            send(self.request(script, kind, None, &versions));
        }
    }

    /// Checks and acknowledges a response. The first of a type leads to the next subscription, as in Envoy's start-up.
    pub fn receive(
        &mut self,
        script: &Script,
        ledger: &mut Ledger,
        response: &[u8],
        send: &mut impl FnMut(Request),
    ) -> Result<()> {
        let receipt = ledger.receive(&mut self.holding, response, Instant::now())?;
        let kind = receipt.kind;
        receipt.version.clone_into(&mut self.versions[kind as usize]);
        if let Some(&next) = Kind::ALL.get(self.subscribed)
            && next as usize == kind as usize + 1
        {
            self.subscribed += 1;
            send(self.request(script, next, None, &[]));
        }
        send(self.request(script, kind, Some(receipt.nonce), &[]));
        Ok(())
    }

    /// An ACK if there is a nonce, else a subscription.
    fn request(
        &mut self,
        script: &Script,
        kind: Kind,
        nonce: Option<&[u8]>,
        initial_versions: &[u8],
    ) -> Request {
        let is_sotw = script.plan.mode == Mode::Sotw;
        let mut own = BytesMut::with_capacity(256);
        own.put_bytes(0, FRAME_HEADER);
        if is_sotw {
            put_field(&mut own, 1, &self.versions[kind as usize]);
        }
        let mut extensions = Bytes::new();
        if !std::mem::replace(&mut self.introduced, true) || script.plan.full_node {
            extensions = script.extensions.clone();
            let tag = if is_sotw { 2 } else { 1 };
            put_field_header(&mut own, tag, self.node.len() + extensions.len());
            own.put_slice(&self.node);
        }
        let head_length = own.len();

        let has_names = is_sotw || nonce.is_none();
        let names = if has_names { script.names[kind as usize].clone() } else { Bytes::new() };
        let (type_tag, nonce_tag) = if is_sotw { (4, 5) } else { (2, 6) };
        put_field(&mut own, type_tag, kind.type_url());
        own.put_slice(initial_versions);
        put_field(&mut own, nonce_tag, nonce.unwrap_or_default());

        let length = own.len() - FRAME_HEADER + extensions.len() + names.len();
        put_frame_header(&mut &mut own[..FRAME_HEADER], length);
        let mut tail = own.freeze();
        tail.split_to(head_length).chain(extensions).chain(names).chain(tail)
    }
}
