//! One simulated proxy's side of the protocol. It does no IO: responses go in, requests come out.

use std::time::Instant;

use anyhow::Result;
use bytes::buf::Chain;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message;

use super::checker::{Checker, HeldResources};
use super::config::{FleetConfig, Mode, proxy_id};
use super::wire::{FRAME_HEADER, put_field, put_field_header, put_frame_header};
use crate::mesh::{Kind, SNAPSHOT};
use crate::messages::Extension;

/// A framed request: its own head, the shared extensions, the shared names, and its own tail.
pub type Request = Chain<Chain<Chain<Bytes, Bytes>, Bytes>, Bytes>;

/// The size of a real Envoy's `Node`, most of which is its list of extensions.
const FULL_NODE_BYTES: usize = 61_000;

/// The parts of requests that a whole fleet shares, encoded once.
pub struct RequestTemplate {
    pub config: FleetConfig,
    names: [Bytes; Kind::ALL.len()],
    extensions: Bytes,
}

impl RequestTemplate {
    pub fn new(config: FleetConfig) -> RequestTemplate {
        let names = Kind::ALL.map(|kind| {
            let mut names = Vec::new();
            for id in config.mesh.ids_of(kind).filter(|_| !kind.is_wildcard()) {
                put_field(&mut names, 3, id.name());
            }
            names.into()
        });
        let mut extensions = Vec::new();
        while config.full_node && extensions.len() < FULL_NODE_BYTES {
            let name = format!("extension_{}", extensions.len());
            let extension = Extension {
                name: format!("envoy.filters.http.{name}"),
                category: "envoy.filters.http".into(),
                type_urls: vec![format!("envoy.extensions.filters.http.{name}.v3.Config")],
            };
            put_field(&mut extensions, 9, extension.encode_to_vec());
        }
        RequestTemplate { config, names, extensions: extensions.into() }
    }
}

pub struct Proxy {
    pub id: String,
    resources: HeldResources,
    /// The encoded `Node`, without its extensions.
    node: Vec<u8>,
    versions: [Vec<u8>; Kind::ALL.len()],
    /// How many of [`Kind::ALL`] it has subscribed to.
    subscribed: usize,
    has_sent_node: bool,
}

impl Proxy {
    pub fn new(config: &FleetConfig, index: usize) -> Proxy {
        let id = proxy_id(config.name, index);
        let mut node = Vec::new();
        put_field(&mut node, 1, &id);
        put_field(&mut node, 2, SNAPSHOT);
        put_field(&mut node, 6, "envoy");
        let resources =
            HeldResources::new(config.mesh, if config.own_snapshots { &id } else { SNAPSHOT });
        Proxy {
            id,
            resources,
            node,
            versions: Default::default(),
            subscribed: 1,
            has_sent_node: false,
        }
    }

    /// Starts a stream: repeats every subscription so far, with the versions held.
    pub fn open(
        &mut self,
        template: &RequestTemplate,
        checker: &Checker,
        send: &mut impl FnMut(Request),
    ) {
        self.has_sent_node = false;
        for &kind in &Kind::ALL[..self.subscribed] {
            let mut versions = Vec::new();
            for id in
                template.config.mesh.ids_of(kind).filter(|_| template.config.mode == Mode::Delta)
            {
                if let Some(version) = checker.version(&self.resources, id) {
                    let mut entry = Vec::new();
                    put_field(&mut entry, 1, id.name());
                    put_field(&mut entry, 2, version);
                    put_field(&mut versions, 5, entry);
                }
            }
            send(self.request(template, kind, None, &versions));
        }
    }

    /// Checks and acknowledges a response. The first of a type leads to the next subscription, as in Envoy's start-up.
    pub fn receive(
        &mut self,
        template: &RequestTemplate,
        checker: &mut Checker,
        response: &[u8],
        send: &mut impl FnMut(Request),
    ) -> Result<()> {
        let ack = checker.receive(&mut self.resources, response, Instant::now())?;
        let kind = ack.kind;
        ack.version.clone_into(&mut self.versions[kind as usize]);
        if let Some(&next) = Kind::ALL.get(self.subscribed)
            && next as usize == kind as usize + 1
        {
            self.subscribed += 1;
            send(self.request(template, next, None, &[]));
        }
        send(self.request(template, kind, Some(ack.nonce), &[]));
        Ok(())
    }

    /// Builds an ACK if there is a nonce, and otherwise a subscription.
    fn request(
        &mut self,
        template: &RequestTemplate,
        kind: Kind,
        nonce: Option<&[u8]>,
        initial_versions: &[u8],
    ) -> Request {
        let is_sotw = template.config.mode == Mode::Sotw;
        let mut own = BytesMut::with_capacity(256);
        own.put_bytes(0, FRAME_HEADER);
        if is_sotw {
            put_field(&mut own, 1, &self.versions[kind as usize]);
        }
        let mut extensions = Bytes::new();
        if !std::mem::replace(&mut self.has_sent_node, true) || template.config.full_node {
            extensions = template.extensions.clone();
            let tag = if is_sotw { 2 } else { 1 };
            put_field_header(&mut own, tag, self.node.len() + extensions.len());
            own.put_slice(&self.node);
        }
        let head_length = own.len();

        let has_names = is_sotw || nonce.is_none();
        let names = if has_names { template.names[kind as usize].clone() } else { Bytes::new() };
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
