//! Which exponential bucket a value falls in.
//!
//! A *schema* cuts each power of two into 2^schema buckets. With `base` = 2^(2^-schema), bucket `i` is
//! (base^(i-1), base^i], as in Prometheus. OpenTelemetry calls the same bucket `i - 1`. Negative values
//! have buckets of their own, by magnitude, and one more bucket holds what is next to zero.

use crate::model::compat::cold_path;
use std::ops::RangeInclusive;

/// The schemas that Prometheus knows.
pub const SCHEMAS: RangeInclusive<i8> = -4..=8;
/// The coarsest in which the middle of a bucket is within 5% of all its values.
pub const DEFAULT_SCHEMA: i8 = 3;
/// A value of this magnitude or less counts as zero. It is 2⁻¹²⁸, as in Prometheus's own libraries.
pub const ZERO_THRESHOLD: f64 = f64::from_bits((1023 - 128) << 52);
/// How many neighbouring buckets are stored together.
pub const PAGE_BUCKETS: usize = 8;

const MANTISSA: u64 = (1 << 52) - 1;
/// Above every value that can be observed, and a boundary in every schema.
const CEILING: f64 = f64::from_bits((1023 + 112) << 52);

/// The mantissa of 2^(k/256), rounded down, for each `k` up to 256. Those between the ends are
/// irrational, so comparing a mantissa with one of these is exact.
const BOUNDS: [u64; 257] = {
    /// 2^(1/256), with 126 bits after the point.
    const ROOT: u128 = 0x402c_6be9_6af2_fb58_4a6a_c4fb_0477_2551;
    const fn times(a: u128, b: u128) -> u128 {
        let (a1, a0, b1, b0) = (a >> 64, a as u64 as u128, b >> 64, b as u64 as u128);
        (a1 * b1 + ((a1 * b0) >> 64) + ((a0 * b1) >> 64)) << 2
    }
    let (mut bounds, mut power, mut k) = ([1 << 52; 257], 1 << 126, 0);
    while k < 256 {
        bounds[k] = (power >> 74) as u64 & MANTISSA;
        (power, k) = (times(power, ROOT), k + 1);
    }
    bounds
};

/// For each value of a mantissa's top bits, what to add to the mantissa so that the bits above it
/// become its bucket within the power of two. `N / 2` is the number of those buckets, so that at most
/// one bound lies among the mantissas that share a cell.
const fn addends<const N: usize>() -> [u64; N] {
    let (mut addends, mut cell, mut bucket, step) = ([0; N], 0, 0, 512 / N);
    while cell < N {
        if BOUNDS[(bucket + 1) * step] <= cell as u64 * ((1 << 52) / N as u64) {
            bucket += 1;
        }
        addends[cell] = ((bucket as u64 + 1) << 52) - BOUNDS[(bucket + 1) * step];
        cell += 1;
    }
    addends
}

static SCHEMA_3: [u64; 16] = addends();
static SCHEMA_8: [u64; 512] = addends();

/// The index of the bucket of a positive, normal `magnitude`, less one.
#[inline(always)]
fn below(magnitude: f64, schema: i8) -> i32 {
    // Less one, since a bucket includes its upper bound.
    let bits = magnitude.to_bits() - 1;
    let (finest, addend) = match schema <= 3 {
        true => (3, SCHEMA_3[((bits & MANTISSA) >> 48) as usize]),
        false => (8, SCHEMA_8[((bits & MANTISSA) >> 43) as usize]),
    };
    // The exponent is still there, above the bucket within its power of two.
    let within = (bits.wrapping_add(addend) >> 52) - (bits >> 52);
    ((((bits >> 52) << finest) + within) as i32 - (1023 << finest)) >> (finest - schema)
}

/// The greatest float in bucket `index`.
pub fn upper_bound(index: i32, schema: i8) -> f64 {
    let finest = i64::from(index) << (8 - schema.clamp(*SCHEMAS.start(), *SCHEMAS.end()));
    let exponent = ((finest >> 8) + 1023).clamp(1, 2046) as u64;
    f64::from_bits(exponent << 52 | BOUNDS[(finest & 255) as usize])
}

/// The indexes of the buckets that a value can fall in.
pub fn indexes(schema: i8) -> RangeInclusive<i32> {
    below(ZERO_THRESHOLD.next_up(), schema) + 1..=below(CEILING, schema) + 1
}

/// Which side of zero a bucket is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs)]
pub enum Side {
    Positive,
    Negative,
    Zero,
}

/// One bucket: its side, the number of its page, and its position there, in one number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bucket(u32);

const SIDE_SHIFT: u32 = 20;
/// Added to an index less one, so that a page of the default schema is one power of two. That of the
/// negative side keeps the pages of `x` and `-x` apart in their low bits, which caches go by.
const BIASES: [i32; 3] = [1 << 18, (1 << 18) + (1 << 7), 0];

impl Bucket {
    /// The one for what is next to zero.
    pub const ZERO: Self = Self::new(Side::Zero, 0);

    #[inline(always)]
    const fn new(side: Side, below: i32) -> Self {
        Self(((side as u32) << SIDE_SHIFT).wrapping_add_signed(below + BIASES[side as usize]))
    }

    /// That of a finite `value`.
    #[inline(always)]
    pub fn of(value: f64, schema: i8) -> Self {
        if value > ZERO_THRESHOLD {
            return Self::new(Side::Positive, below(value, schema));
        }
        cold_path();
        match value < -ZERO_THRESHOLD {
            true => Self::new(Side::Negative, below(-value, schema)),
            false => Self::ZERO,
        }
    }

    /// The one with Prometheus's `index`, if a value can fall in it.
    pub fn at(side: Side, index: i32, schema: i8) -> Option<Self> {
        indexes(schema).contains(&index).then(|| Self::new(side, index - 1))
    }

    /// See [`Side`].
    pub fn side(self) -> Side {
        match self.0 >> SIDE_SHIFT {
            0 => Side::Positive,
            1 => Side::Negative,
            _ => Side::Zero,
        }
    }

    /// Prometheus's index.
    pub fn index(self) -> i32 {
        (self.0 % (1 << SIDE_SHIFT)) as i32 - BIASES[self.side() as usize] + 1
    }

    /// A value that falls in it.
    pub fn edge(self, schema: i8) -> f64 {
        match self.side() {
            Side::Positive => upper_bound(self.index(), schema),
            Side::Negative => -upper_bound(self.index(), schema),
            Side::Zero => 0.0,
        }
    }

    /// Its position in its page.
    #[inline(always)]
    pub fn within(self) -> usize {
        self.0 as usize % PAGE_BUCKETS
    }

    /// What a segment calls its page. On each side, it rises with the index.
    #[inline(always)]
    pub fn page_key(self) -> u32 {
        self.0 / PAGE_BUCKETS as u32
    }

    /// The bucket at `within` of the page with `key`, if there can be such a one.
    pub(crate) fn in_page(key: u32, within: usize, schema: i8) -> Option<Self> {
        let this = Self(key.checked_mul(PAGE_BUCKETS as u32)? + within as u32);
        let is_possible = this.side() != Side::Zero && indexes(schema).contains(&this.index());
        (is_possible || this == Self::ZERO).then_some(this)
    }
}

/// The most pages that one histogram can have.
pub(crate) fn most_pages(schema: i8) -> usize {
    let indexes = indexes(schema);
    2 * ((indexes.end() - indexes.start()) as usize / PAGE_BUCKETS + 2) + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `number` to the power of 256, in digits of base 2³², the lowest first.
    fn power_256(number: u64) -> Vec<u32> {
        (0..8).fold(vec![number as u32, (number >> 32) as u32], |digits, _| {
            let mut square = vec![0; 2 * digits.len()];
            for (at, &a) in digits.iter().enumerate() {
                let mut carry = 0;
                for (place, &b) in square[at..].iter_mut().zip(digits.iter().chain(&[0])) {
                    carry += u64::from(*place) + u64::from(a) * u64::from(b);
                    (*place, carry) = (carry as u32, carry >> 32);
                }
            }
            square
        })
    }

    fn log2_of_power_256(number: u64) -> usize {
        let digits = power_256(number);
        let top = digits.iter().rposition(|&digit| digit != 0).unwrap();
        32 * top + digits[top].ilog2() as usize
    }

    #[test]
    fn each_bound_is_the_last_float_that_is_not_above_the_true_one() {
        for (k, &bound) in BOUNDS.iter().enumerate().take(256).skip(1) {
            assert_eq!(log2_of_power_256((1 << 52) + bound), 52 * 256 + k - 1);
            assert_eq!(log2_of_power_256((1 << 52) + bound + 1), 52 * 256 + k);
        }
    }

    #[test]
    fn a_bound_belongs_to_its_own_bucket_and_the_next_float_to_the_next() {
        for schema in SCHEMAS {
            for index in indexes(schema) {
                let bound = upper_bound(index, schema);
                let exact = (f64::from(index) * f64::from(-schema).exp2()).exp2();
                assert!((bound / exact - 1.0).abs() < 1e-13, "{bound} {exact}");
                for (sign, side) in [(1.0, Side::Positive), (-1.0, Side::Negative)] {
                    let bucket = Bucket::of(sign * bound, schema);
                    assert_eq!(Some(bucket), Bucket::at(side, index, schema));
                    assert_eq!(Bucket::of(sign * bound.next_up(), schema).index(), index + 1);
                    let stored = Bucket::in_page(bucket.page_key(), bucket.within(), schema);
                    assert_eq!(stored, Some(bucket));
                }
            }
            for zero in [0.0, -0.0, 5e-324, ZERO_THRESHOLD, -ZERO_THRESHOLD] {
                assert_eq!(Bucket::of(zero, schema), Bucket::ZERO);
            }
            assert!(indexes(schema).contains(&Bucket::of(1e30, schema).index()));
        }
    }
}
