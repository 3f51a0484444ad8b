//! A set of keyed members that any process can insert into and remove from, with no lock.
//!
//! ```text
//! 0-3 rows (a table) │ 4-8 index │ 9 highest id │ 10 vacancies │ 11 members │ 12 where to search
//! ```
//!
//! Two processes may insert the same key at once. So each first places its member in a row as *pending*,
//! adds it to the index, and then searches for the key again. At least one of them finds the other. That
//! one removes all but one of the rivals and confirms the survivor, whoever placed it. So an inserter that
//! is stopped holds nobody up.
//!
//! Words 10 to 12 are only hints. A kill may leave them wrong, and they are corrected by whoever notices,
//! or by the next collection. Id 0 is outside the index and the limit, and is a kind's overflow series.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use crate::memory::access::{Budget, View, Writer};
use crate::memory::pace::{self, Pace};
use crate::memory::word::{Word, Words, fence};
use crate::model::fault::{Fault, Result, TRIES, Try, retry};
use crate::model::limits::MAX_MEMBERS;
use crate::sets::index::{self, Cell, Index};
use crate::sets::member::{
    self, Content, Draft, GENERATION, Generation, MemberId, Reset, Seen, State,
};
use crate::space::heap::{self, Claim, Use};
use crate::space::marks::Marks;
use crate::space::table::{self, Table};

const INDEX: usize = table::ROOT_WORDS;
const HIGHEST: usize = INDEX + index::HEADER_WORDS;
const VACANCIES: usize = HIGHEST + 1;
const MEMBERS: usize = HIGHEST + 2;
/// Where the next search for a vacancy begins, and in the high half how many rows were searched in vain.
const SEARCH: usize = HIGHEST + 3;
pub(crate) const HEADER_WORDS: usize = HIGHEST + 4;

/// Added to the vacancies while a removal is under way. If it is cut short, they are then too many,
/// which costs one search, and not too few, which would cost a full set that place.
const REMOVING: u64 = 1 << 32;
/// How many rows an insertion that could add one looks at for a vacancy. The next carries on from there.
const LONGEST_SEARCH: usize = 16_384;
/// The cost of removing a member.
pub(crate) const REMOVAL_COST: usize = 1_000;
/// The cost of looking at a row.
const ROW_COST: usize = 15;

#[derive(Clone, Copy)]
pub(crate) struct Set<'a> {
    view: View<'a>,
    header: Words<'a>,
    pub rows: Table<'a>,
}

impl<'a> Set<'a> {
    /// The set at `header`, whose rows have `extra` words after a member's own.
    pub fn new(view: View<'a>, header: Words<'a>, extra: usize) -> Self {
        let rows = Table::new(header, member::ROW_WORDS + extra);
        Self { view, header, rows }
    }

    /// The highest id that has been used.
    pub fn highest(&self) -> usize {
        // ORDERING(row-ready): pairs with `place_at_end`.
        // No model: a search starts on an older page, and acquires that link first.
        self.header.acquire(HIGHEST).min(MAX_MEMBERS.into()) as usize
    }

    /// About how many members there are.
    pub fn members_hint(&self) -> usize {
        self.header.get(MEMBERS) as usize
    }

    fn index(&self) -> Index<'a> {
        Index(self.header.part(INDEX, index::HEADER_WORDS))
    }

    fn hint(&self, writer: Writer<'a>, index: usize) -> &'a Word {
        &writer.writable(self.header)[index]
    }

    /// Whoever has `id` now, pending or live, and what `take` makes of its record.
    pub fn read<T>(
        &self,
        id: usize,
        take: impl FnMut(Content<'a>) -> T,
    ) -> Result<Option<(Seen<'a>, T)>> {
        match self.rows.row(self.view, id)? {
            Some(row) => member::read(self.view, id, row, take),
            None => Ok(None),
        }
    }

    /// `member` as it is now, unless it has been removed.
    pub fn current(&self, member: MemberId) -> Result<Option<Seen<'a>>> {
        let seen = self.read(member.id(), drop)?.map(|(seen, ())| seen);
        Ok(seen.filter(|seen| seen.member == member && seen.is_live()))
    }

    /// Whether a member that was `seen` live has not been removed since.
    #[inline]
    pub fn still_has(&self, seen: &Seen) -> Result<bool> {
        Ok(seen.row.get(GENERATION) == seen.generation.0 || self.current(seen.member)?.is_some())
    }

    /// Each id that has been used, but for 0.
    pub fn ids(&self) -> Result<RangeInclusive<usize>> {
        let highest = self.highest();
        Budget::default().spend(self.view, highest * member::ROW_WORDS).map(|()| 1..=highest)
    }

    /// Calls `visit` with each id up to the highest, and its row.
    pub fn for_each_row(
        &self,
        budget: &mut Budget,
        mut visit: impl FnMut(&mut Budget, usize, Words<'a>) -> Result<()>,
    ) -> Result<()> {
        let (highest, mut rows) = (self.highest(), self.rows.cursor());
        budget.spend(self.view, highest * member::ROW_WORDS)?;
        for id in 0..=highest {
            if let Some(row) = rows.row(self.view, id)? {
                visit(budget, id, row)?;
            }
        }
        Ok(())
    }

    /// How often members have been inserted, reset or removed, and a count that only the last two raise.
    pub fn changes(&self) -> Result<[u64; 2]> {
        let (mut all, mut occupied) = (0u64, 0);
        self.for_each_row(&mut Budget::default(), |_, _, row| {
            let generation = Generation(row.get(GENERATION));
            all = all.wrapping_add(generation.version());
            occupied += u64::from(generation.state() != State::Vacant);
            Ok(())
        })?;
        Ok([all, all.wrapping_sub(occupied)])
    }

    /// Each live member with its key.
    pub fn members(&self) -> Result<Vec<(Seen<'a>, Vec<u8>)>> {
        let mut members = Vec::new();
        self.for_each_row(&mut Budget::default(), |budget, id, row| {
            if let Some((seen, key)) = member::read(self.view, id, row, Content::key)? {
                budget.spend(self.view, key.len() / 8)?;
                members.extend(seen.is_live().then_some((seen, key)));
            }
            Ok(())
        })?;
        Ok(members)
    }

    /// The live member with `key`.
    pub fn find(&self, key: &[u8]) -> Result<Option<Seen<'a>>> {
        self.index().search(self.view, self.view.geometry().hash(key), |cell, _| {
            Ok(self.matching(cell, key)?.filter(Seen::is_live))
        })
    }

    fn matching(&self, cell: Cell, key: &[u8]) -> Result<Option<Seen<'a>>> {
        let found = self.read(cell.id(), |content| content.has_key(key))?;
        Ok(found.and_then(|(seen, same)| (same && cell.is_for(seen.member)).then_some(seen)))
    }

    /// Whether an insertion could succeed, as far as a few loads can tell.
    pub fn has_room(&self, limit: usize) -> bool {
        let highest = self.highest();
        // ORDERING(member-counted): pairs with `settle`.
        let below_limit = (self.header.acquire(MEMBERS) as usize) < limit;
        below_limit || highest < limit || highest == limit && self.header.get(VACANCIES) > 0
    }

    /// Whether an insertion would make the set larger than it has ever been, and than `small`.
    pub fn would_outgrow(&self, small: usize) -> bool {
        self.highest() >= small && self.header.get(VACANCIES) == 0
    }

    /// The live member with the draft's key: a new one, unless another process was quicker.
    /// Each try has a draft of its own, since readers tell members apart by their time of creation.
    pub fn insert<'k>(
        &self,
        writer: Writer<'a>,
        draft: impl Fn() -> Draft<'k>,
        limit: usize,
    ) -> Result<Seen<'a>> {
        retry(TRIES, || self.try_insert(writer, draft(), limit).map(Try::done_if))
    }

    /// One try at that. After `None`, the draft may have been a live member, and been removed.
    pub fn try_insert(
        &self,
        writer: Writer<'a>,
        draft: Draft,
        limit: usize,
    ) -> Result<Option<Seen<'a>>> {
        if !self.has_room(limit) {
            return self.find(draft.key)?.map(Some).ok_or(Fault::Full);
        }
        let record = draft.write(writer)?;
        let Some(member) = self.place(writer, &record, limit)? else {
            return self.find(draft.key);
        };
        let settled = self.settle(writer, member, draft.key);
        // Only now may the collector take a member that is still pending for abandoned.
        record.linked();
        if settled.is_err()
            && let Some((seen, ())) = self.read(member.id(), drop)?
            && seen.member == member
            && !seen.is_live()
        {
            self.try_remove(writer, &seen, draft.key)?;
        }
        settled
    }

    /// The member with id 0, inserted if need be.
    pub fn reserved(&self, writer: Writer<'a>, draft: Draft) -> Result<Seen<'a>> {
        let row = Words::from(self.rows.make_row(writer, 0)?);
        retry(TRIES, || {
            if let Some((seen, ())) = member::read(self.view, 0, row, drop)? {
                return Ok(Try::Done(seen));
            }
            let record = draft.write(writer)?;
            if member::try_place(writer, 0, row, &record, State::Live).is_some() {
                record.linked();
            }
            Ok(Try::Again)
        })
    }

    /// Puts `record` in a row, as pending. `None` asks the caller to look again.
    fn place(&self, writer: Writer<'a>, record: &Claim, limit: usize) -> Result<Option<MemberId>> {
        // ORDERING(vacancy): pairs with `try_remove`.
        // No model: `highest` acquires too, before any row is read.
        let vacancies = self.header.acquire(VACANCIES);
        if vacancies > 0
            && let Some(member) = self.place_in_vacancy(writer, record, vacancies, limit)?
        {
            self.hint(writer, VACANCIES).decrement();
            return Ok(Some(member));
        }
        if let Some(member) = self.place_at_end(writer, record, limit)? {
            return Ok(Some(member));
        }
        // Every row is taken, yet the members seemed fewer. Finish the insertions in flight, since
        // one may be of our key.
        let settle = |seen: &Seen, key: &[u8]| match seen.member.id() <= self.highest() {
            true => self.settle(writer, seen.member, key).map(drop),
            false => Ok(()),
        };
        pace::at_once(async |pace| self.review(writer, pace, settle).await).map(|()| None)
    }

    /// Also corrects the count of `vacancies`, once every row has been searched in vain.
    fn place_in_vacancy(
        &self,
        writer: Writer<'a>,
        record: &Claim,
        vacancies: u64,
        limit: usize,
    ) -> Result<Option<MemberId>> {
        let (highest, mut rows) = (self.highest(), self.rows.cursor());
        let (search, before) = (self.hint(writer, SEARCH), self.header.get(SEARCH));
        let start = (before as u32 as usize).clamp(1, highest + 1);
        let count = if highest < limit { highest.min(LONGEST_SEARCH) } else { highest };
        for id in (start..=highest).chain(1..start).take(count) {
            let row = rows.row(self.view, id)?.ok_or(Fault::Damaged("a set has lost a page"))?;
            if let Some(member) = member::try_place(writer, id, row, record, State::Pending) {
                search.set(id as u64);
                return Ok(Some(member));
            }
        }
        let in_vain = (before >> 32) as usize + count;
        if in_vain >= highest {
            self.hint(writer, VACANCIES).cas(vacancies, 0, Relaxed);
        } else {
            search.cas(
                before,
                (in_vain as u64) << 32 | ((start + count) % highest) as u64,
                Relaxed,
            );
        }
        Ok(None)
    }

    fn place_at_end(
        &self,
        writer: Writer<'a>,
        record: &Claim,
        limit: usize,
    ) -> Result<Option<MemberId>> {
        for id in self.highest() + 1..=limit {
            let row = self.rows.make_row(writer, id)?;
            let placed = member::try_place(writer, id, row.into(), record, State::Pending);
            // ORDERING(row-ready): whoever counts up to this id finds its page.
            self.hint(writer, HIGHEST).raise(id as u64, Release);
            if placed.is_some() {
                return Ok(placed);
            }
        }
        Ok(None)
    }

    /// Indexes a pending member, then makes one member with `key` live and removes the other
    /// pending ones. `None` means that all of them were removed.
    fn settle(
        &self,
        writer: Writer<'a>,
        pending: MemberId,
        key: &[u8],
    ) -> Result<Option<Seen<'a>>> {
        let hash = self.view.geometry().hash(key);
        self.index().insert(writer, hash, pending, |cell| {
            Ok(self.read(cell.id(), drop)?.is_none_or(|(seen, ())| !cell.is_for(seen.member)))
        })?;
        let mut candidate = pending;
        retry(TRIES, || {
            // ORDERING(insert-race): of two members, each indexed before a search began, at least
            // one is found by the other's search. So only a candidate known by now may be confirmed.
            fence(SeqCst);
            let mut found = Vec::new();
            self.index().search(self.view, hash, |cell, _| {
                found.extend(self.matching(cell, key)?);
                Ok(None::<()>)
            })?;
            let Some(&best) = found.iter().min_by_key(|seen| (!seen.is_live(), seen.member.id()))
            else {
                return Ok(Try::Done(None));
            };
            let mut alone = true;
            for rival in found.iter().filter(|seen| !seen.is_live() && seen.member != best.member) {
                alone &= self.try_remove(writer, rival, key)?;
            }
            if best.is_live() {
                return Ok(Try::Done(Some(best)));
            }
            let (old, new) = (best.generation.0, best.generation.confirmed().0);
            // ORDERING(member-ready): whoever sees it live sees it indexed and counted among the ids.
            if alone
                && best.member == candidate
                // No model: the fence of `insert-race` has the same effect.
                && writer.writable(best.row)[GENERATION].cas(old, new, Release)
            {
                // ORDERING(member-counted): whoever finds the set full finds who filled it.
                self.hint(writer, MEMBERS).add(1, Release);
                return Ok(Try::Done(self.current(candidate)?));
            }
            candidate = best.member;
            Ok(Try::Again)
        })
    }

    /// Resets `member` as of time `at`, and says whether it was there.
    pub fn reset(
        &self,
        writer: Writer<'a>,
        member: MemberId,
        what: Reset,
        at: u64,
    ) -> Result<bool> {
        retry(TRIES, || match self.current(member)? {
            Some(seen) => Ok(Try::done_if(seen.try_reset(writer, what, at).then_some(true))),
            None => Ok(Try::Done(false)),
        })
    }

    /// Removes `member`, and says whether it was there.
    pub fn remove(&self, writer: Writer<'a>, member: MemberId) -> Result<bool> {
        retry(TRIES, || match self.read(member.id(), Content::key)? {
            Some((seen, key)) if seen.member == member => {
                Ok(Try::done_if(self.try_remove(writer, &seen, &key)?.then_some(true)))
            }
            _ => Ok(Try::Done(false)),
        })
    }

    fn try_remove(&self, writer: Writer<'a>, seen: &Seen<'a>, key: &[u8]) -> Result<bool> {
        let vacancies = self.hint(writer, VACANCIES);
        let had_vacancies = vacancies.add(REMOVING, Relaxed) as u32 > 0;
        let removed = seen.try_remove(writer);
        let vacated = removed && !seen.member.is_reserved();
        // ORDERING(vacancy): an inserter that is told of the vacancy finds it.
        vacancies.add(u64::from(vacated).wrapping_sub(REMOVING), Release);
        if !removed {
            return Ok(false);
        }
        let record = heap::block_starting_at(self.view, seen.generation.record());
        heap::note_loose(writer, record.map_or(0, |record| record.words));
        if !seen.member.is_reserved() {
            if seen.is_live() {
                self.hint(writer, MEMBERS).decrement();
            }
            // Searches go upwards, so one that began above a vacancy would go all the way round to it.
            let lowest = if had_vacancies { self.header.get(SEARCH) as u32 } else { u32::MAX };
            self.hint(writer, SEARCH).set((seen.member.id() as u64).min(lowest.into()));
            self.index().forget(writer, self.view.geometry().hash(key), seen.member)?;
        }
        Ok(true)
    }

    /// Calls `pending` with each pending member and its key, and then corrects the hints.
    async fn review(
        &self,
        writer: Writer<'a>,
        pace: &Pace,
        pending: impl Fn(&Seen<'a>, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (counted, highest) = (self.header.get(MEMBERS), *self.ids()?.end());
        let (mut members, mut vacancies, mut rows) = (0, 0, self.rows.cursor());
        // An inserter killed before it raised the highest id has left its member just beyond it.
        for id in 1..=highest + 1 {
            pace.spend(ROW_COST).await;
            let Some(row) = rows.row(self.view, id)? else { continue };
            let state = || Generation(row.get(GENERATION)).state();
            if state() == State::Pending
                && let Some((seen, key)) = self.read(id, Content::key)?
                && !seen.is_live()
            {
                pending(&seen, &key)?;
            }
            match state() {
                _ if id > highest => {}
                State::Live => members += 1,
                State::Vacant => vacancies += 1,
                _ => {}
            }
        }
        self.hint(writer, MEMBERS).cas(counted, members, Relaxed);
        self.hint(writer, VACANCIES).raise(vacancies, Relaxed);
        Ok(())
    }

    /// Removes the pending members that their inserters have left behind, and corrects the hints.
    pub async fn tidy(&self, writer: Writer<'a>, pace: &Pace) -> Result<()> {
        let remove = |seen: &Seen<'a>, key: &[u8]| {
            let record = heap::block_starting_at(self.view, seen.generation.record());
            match record.is_some_and(|record| record.process().is_none()) {
                true => self.try_remove(writer, seen, key).map(drop),
                false => Ok(()),
            }
        };
        self.review(writer, pace, remove).await
    }

    /// Visits the set's pages and records.
    pub async fn walk(&self, marks: &mut Marks<'_>) -> Result<()> {
        self.index().table().walk(self.view, marks, None).await?;
        self.rows
            .walk(
                self.view,
                marks,
                Some(&mut |marks, row| {
                    // ORDERING(member-ready): the record's block is seen as claimed.
                    let generation = Generation(row.acquire(GENERATION));
                    if generation.state() != State::Vacant {
                        marks.follow(
                            generation.record(),
                            member::RECORD_HEADER_WORDS,
                            Use::Member,
                        )?;
                    }
                    Ok(())
                }),
            )
            .await
    }
}
