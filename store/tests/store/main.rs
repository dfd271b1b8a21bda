//! Whole members in one process, talking over loopback with the default timing.

mod backup;
mod cluster;
mod encryption;
mod folder;
mod formation;
mod full_disk;
mod leadership;
mod members;
mod mounts;
mod network;
mod port;
mod recovery;
mod relay;
mod writes;
