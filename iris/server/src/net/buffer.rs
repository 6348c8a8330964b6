//! Bytes in flight. Memory is borrowed from the thread only while there are any.

use std::cell::RefCell;
use std::mem;
use std::ops::Range;

/// Large enough that bulk transfers need few system calls.
pub const BUFFER_SIZE: usize = 64 * 1024;

/// Spare buffers kept per thread, and the size past which one is not worth keeping.
const MAX_SPARES: usize = 32;
const MAX_SPARE_SIZE: usize = 4 * BUFFER_SIZE;

/// Up to this many waiting bytes move to an allocation of their own, so that a stalled client
/// costs what it has sent and not a whole buffer.
const SMALL: usize = BUFFER_SIZE / 4;

thread_local! {
    static SPARES: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    start: usize,
}

impl Buffer {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    pub fn len(&self) -> usize {
        self.bytes.len() - self.start
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn consume(&mut self, size: usize) {
        self.start += size.min(self.len());
    }

    pub fn truncate(&mut self, len: usize) {
        self.bytes.truncate(self.start + len);
    }

    /// Consumes `size` bytes and returns `part` of them.
    pub fn take(&mut self, size: usize, part: Range<usize>) -> &[u8] {
        let start = self.start;
        self.consume(size);
        &self.bytes[start..self.start][part]
    }

    /// The storage, for appending only.
    #[inline]
    pub fn tail(&mut self) -> &mut Vec<u8> {
        if self.bytes.capacity() < BUFFER_SIZE {
            self.borrow();
        } else if self.start > 0 && self.start >= self.len() {
            self.bytes.drain(..mem::take(&mut self.start));
        }
        &mut self.bytes
    }

    /// Gives back what memory it can before a wait.
    #[inline]
    pub fn shrink(&mut self) {
        if self.bytes.capacity() >= BUFFER_SIZE && self.len() <= SMALL {
            self.give_back();
        } else if self.start > 0 && self.is_empty() {
            *self = Self::default();
        }
    }

    fn borrow(&mut self) {
        let spare = SPARES.with_borrow_mut(Vec::pop);
        let mut bytes = spare.unwrap_or_else(|| Vec::with_capacity(BUFFER_SIZE));
        if !self.is_empty() {
            bytes.extend_from_slice(self.bytes());
        }
        self.bytes = bytes;
        self.start = 0;
    }

    fn give_back(&mut self) {
        let kept = if self.is_empty() { Vec::new() } else { self.bytes().to_vec() };
        self.start = 0;
        recycle(mem::replace(&mut self.bytes, kept));
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if self.bytes.capacity() >= BUFFER_SIZE {
            recycle(mem::take(&mut self.bytes));
        }
    }
}

fn recycle(mut bytes: Vec<u8>) {
    bytes.clear();
    // The spares are gone while the thread ends.
    let _ = SPARES.try_with(|spares| {
        let mut spares = spares.borrow_mut();
        if spares.len() < MAX_SPARES && bytes.capacity() <= MAX_SPARE_SIZE {
            spares.push(bytes);
        }
    });
}
