pub mod attribution;
pub mod values;
