//! Values that translators derive from one object, kept for as long as the object is.

use std::any::Any;
use std::sync::OnceLock;

/// Holds one value of each type, as a linked list, so that `objects` need not know the translators' types.
#[derive(Default)]
pub struct Memo(OnceLock<(Box<dyn Any + Send + Sync>, Box<Memo>)>);

impl Memo {
    /// `make` must not call this method on the same memo, or it deadlocks.
    pub fn get_or_init<T: Any + Send + Sync>(&self, make: impl Fn() -> T) -> &T {
        let (value, next) = self.0.get_or_init(|| (Box::new(make()), Box::default()));
        value.downcast_ref().unwrap_or_else(|| next.get_or_init(make))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_value_of_each_type_is_kept() {
        let memo = Memo::default();
        assert_eq!((*memo.get_or_init(|| 1), *memo.get_or_init(|| "a")), (1, "a"));
        assert_eq!((*memo.get_or_init(|| 2), *memo.get_or_init(|| "b")), (1, "a"));
    }
}
