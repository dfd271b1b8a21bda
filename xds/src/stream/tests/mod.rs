//! The stream against scripted clients (`testdata/*.txt`) and against a model of Envoy under random changes.

mod client;
mod envoy;
mod fuzz;
mod history;
mod model;
mod regions;
mod replica;
mod transcript;
