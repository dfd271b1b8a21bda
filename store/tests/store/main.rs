//! Whole members in one process, talking over loopback with the default timing.

mod cluster;
mod folder;
mod formation;
mod leadership;
mod members;
mod network;
mod recovery;
mod relay;
mod writes;
