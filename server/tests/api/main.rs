//! The admin API, driven in process over real stores. Every reply is also checked against the OpenAPI document.

mod access;
mod admission;
mod audit;
mod cluster;
mod concurrency;
mod console;
mod deleted;
mod descriptors;
mod endpoints;
mod files;
mod freeze;
mod harness;
mod manifests;
mod openapi;
mod origin;
mod protocol;
mod redaction;
mod rejections;
mod rollouts;
mod routes;
mod snapshots;
mod types;
