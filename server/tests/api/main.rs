//! The admin API, driven in process over real stores. Every reply is also checked against the OpenAPI document.

mod admission;
mod concurrency;
mod description;
mod descriptors;
mod endpoints;
mod files;
mod harness;
mod protocol;
mod snapshots;
