pub mod apply;
pub mod get;
pub mod undelete;
