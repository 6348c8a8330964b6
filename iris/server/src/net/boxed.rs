//! Large futures on the heap.

use std::pin::Pin;

/// Like `Box::pin(make())`, which would build the future on the stack and copy all its kilobytes.
#[inline(always)]
pub fn boxed<F: Future>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::into_pin(Box::write(Box::new_uninit(), make()))
}
