//! Input that the handler has not used yet. It takes no memory while there is none.

/// Smaller buffers are not worth trimming.
const SMALL: usize = 4096;

#[derive(Default)]
pub(super) struct Input(Option<Box<Kept>>);

#[derive(Default)]
struct Kept {
    bytes: Vec<u8>,
    used: usize,
}

impl Input {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], |kept| &kept.bytes[kept.used..])
    }

    #[inline]
    pub(super) fn append(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.0.get_or_insert_default().bytes.extend_from_slice(bytes);
        }
    }

    /// Drops `count` bytes. The rest is moved to the front only once it is the smaller part, so the
    /// total copying is linear.
    pub(super) fn consume(&mut self, count: usize) {
        let Some(kept) = &mut self.0 else { return };
        kept.used += count;
        let rest = kept.bytes.len() - kept.used;
        if rest == 0 {
            self.0 = None;
        } else if rest <= kept.used {
            kept.bytes.drain(..std::mem::take(&mut kept.used));
            kept.bytes.shrink_to(SMALL.max(2 * rest));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_acts_as_a_queue_and_holds_memory_in_proportion() {
        let mut rng = fastrand::Rng::with_seed(2);
        let (mut input, mut model) = (Input::default(), Vec::new());
        for _ in 0..2_000 {
            let most = 1 << rng.u32(..16);
            let bytes = vec![rng.u8(..); rng.usize(..most)];
            input.append(&bytes);
            model.extend(bytes);
            let count = rng.usize(..=model.len());
            input.consume(count);
            model.drain(..count);
            assert_eq!(input.bytes(), model);
            assert_eq!(input.is_empty(), model.is_empty());
            let held = input.0.as_ref().map_or(0, |kept| kept.bytes.capacity());
            assert!(held <= SMALL.max(4 * model.len()), "{held} bytes held for {}", model.len());
        }
    }
}
