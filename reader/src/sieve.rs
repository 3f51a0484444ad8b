//! Reading a large kind in pieces, for a reader that wants few of its series.

use crate::KindSnapshot;

/// Each piece looks at one word of every entry, so there are never more than this.
pub(crate) const MOST_PIECES: usize = 16;
const LEAST_IDS: usize = 16_384;

/// Chooses what to keep of a kind.
pub trait Sieve {
    /// `kind` has what was kept so far, and then the series of one more piece. If the reading starts
    /// again, so does this, with another piece that `is_first`.
    ///
    /// A series that was removed and used again during the reading may come twice.
    fn sift(&self, kind: &mut KindSnapshot, is_first: bool);
}

pub(crate) fn piece_length(series: usize) -> usize {
    series.div_ceil(MOST_PIECES).max(LEAST_IDS)
}

/// The kind has so many `ids`, and `read` reads a range of them, or with none all.
pub(crate) fn read<E>(
    sieve: &dyn Sieve,
    ids: usize,
    mut read: impl FnMut(Option<(usize, usize)>) -> Result<Option<KindSnapshot>, E>,
) -> Result<Option<KindSnapshot>, E> {
    let length = piece_length(ids);
    let mut kept: Option<KindSnapshot> = None;
    for start in (0..ids).step_by(length).filter(|_| ids > length) {
        let Some(mut piece) = read(Some((start, start + length)))? else { return Ok(None) };
        let is_first = kept.is_none();
        if let Some(mut before) = kept.take() {
            // After a redeploy, the pieces' values would not mean the same.
            if before.definition != piece.definition {
                break;
            }
            before.series.append(&mut piece.series);
            piece.series = before.series;
        }
        sieve.sift(kept.insert(piece), is_first);
    }
    if kept.is_none() {
        kept = read(None)?;
        kept.iter_mut().for_each(|kind| sieve.sift(kind, true));
    }
    Ok(kept)
}
