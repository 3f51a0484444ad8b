//! What the standard library has only in a later Rust than the oldest that shmstat supports.

/// Tells the compiler that the branch which calls it is seldom taken.
#[cold]
#[inline(always)]
pub fn cold_path() {}

/// At most `bytes` of `text`, cut between two characters.
#[inline]
pub fn cut(text: &str, bytes: usize) -> &str {
    if text.len() <= bytes {
        return text;
    }
    (0..=bytes).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

/// Adds `value` to `list`, and gives it back.
#[inline]
pub fn push_mut<T>(list: &mut Vec<T>, value: T) -> &mut T {
    let at = list.len();
    list.push(value);
    &mut list[at]
}

/// The position in `list` of an item that is borrowed from it.
pub fn element_offset<T>(list: &[T], item: &T) -> Option<usize> {
    let bytes = std::ptr::from_ref(item).addr().checked_sub(list.as_ptr().addr())?;
    bytes.checked_div(size_of::<T>()).filter(|&at| at < list.len())
}
