//! Gateway API and Istio objects, through the real binary and real Envoys.

// Not every test uses every part of the harness.
#![allow(dead_code, unused_imports)]

mod client;
mod commands;
mod delivery;
mod echo;
mod explain;
mod gateway_http;
mod gateway_tls;
mod istio;
mod mesh;
mod objects;
mod pki;
mod public_files;
mod staged;
mod world;

use self::client::Call;
use self::echo::Echo;
use self::mesh::sidecar_ports;
use self::objects::*;
use self::pki::Authority;
use self::world::*;
