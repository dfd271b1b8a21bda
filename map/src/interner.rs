//! One copy of each value.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// Lets its users share one copy of equal values. It holds weak references, so a value is freed with its last user.
pub struct Interner<T>(Mutex<Interned<T>>);

struct Interned<T> {
    values: HashMap<u64, Weak<T>>,
    sweep_at: usize,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Interner(Mutex::new(Interned { values: HashMap::new(), sweep_at: 0 }))
    }
}

impl<T> Interner<T> {
    pub fn get(&self, id: u64) -> Option<Arc<T>> {
        self.0.lock().values.get(&id)?.upgrade()
    }

    pub fn intern(&self, id: u64, build: impl FnOnce() -> T) -> Arc<T> {
        if let Some(value) = self.get(id) {
            return value;
        }
        let value = Arc::new(build());
        let mut interned = self.0.lock();
        if interned.values.len() >= interned.sweep_at {
            interned.values.retain(|_, value| value.strong_count() > 0);
            interned.sweep_at = interned.values.len() * 2 + 64;
        }
        interned.values.insert(id, Arc::downgrade(&value));
        value
    }
}
