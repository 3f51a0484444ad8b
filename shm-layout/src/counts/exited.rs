//! The exited values: for each series, the counts of every process that has gone.
//!
//! ```text
//! in the series' row   sequence │ copy 0 │ copy 1       copy: series │ stamp │ extremes stamp │ fold
//! in each column       copy 0 │ copy 1                  a table, with a row for each series
//! a column             0-3 that table │ 4-7 an empty one │ 8-11 lists of pages │ 12-15 lists of exemplars
//! ```
//!
//! A *column* holds one field of every series. One sequence covers a series' row in all of the
//! columns, so a reader sees all that a fold adds to the series, or none of it.
//!
//! `fold` is the ticket of the last fold that added to the series. It tells a reader whether a dead
//! process's entries are in here yet. It also tells whoever takes over a fold which series are done.

use crate::counts::entry::{Copied, Stamps};
use crate::counts::exemplar::{self, ExemplarData};
use crate::counts::pages::{self, Pages};
use crate::counts::schema::Version;
use crate::memory::access::{Budget, View, Writer};
use crate::memory::word::{Words, store_all};
use crate::memory::{optimistic, two_copy};
use crate::model::exponential::PAGE_BUCKETS;
use crate::model::fault::Result;
use crate::model::merge::{LINK, Merge, PAGES, Valid};
use crate::model::shape::Shape;
use crate::model::value::Value;
use crate::sets::member::ROW_WORDS;
use crate::space::heap::Use;
use crate::space::list;
use crate::space::marks::Marks;
use crate::space::table::{self, Cursor, Table};

pub(crate) const COLUMN_WORDS: usize = 4 * table::ROOT_WORDS;

const COPY_WORDS: usize = 4;
pub(crate) const RECORD_WORDS: usize = two_copy::words(COPY_WORDS);

/// What a series' exited values are of.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mark {
    pub stamps: Stamps,
    pub fold: u64,
}

/// Where a field lies in a *total*: a series' values in every column, side by side.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    pub merge: Merge,
    pub at: usize,
}

/// The way from one version's entries into a total: each field's offset, and its part.
pub(crate) struct Plan(Vec<(usize, Part)>);

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds the fields of `entry` that are `valid` to `total`.
    #[inline(always)]
    pub fn add(&self, pages: &mut Pages, total: &mut [u64], entry: &[u64], valid: Valid) {
        for &(offset, Part { merge, at }) in &self.0 {
            if merge.survives(valid) {
                merge.add_entry(&mut total[at..], &entry[offset..]);
                if merge.paged().is_some() {
                    total[at + PAGES] = pages.sum(total[at + PAGES], entry[offset + LINK]);
                }
            }
        }
    }

    /// The values of `entry`, less those of the same entry at `baseline`.
    pub fn since(&self, pages: &mut Pages, entry: &Copied, baseline: &Copied) -> Vec<u64> {
        let mut values = entry.values.to_vec();
        let valid = baseline.stamps.valid_at(entry.stamps);
        for &(offset, Part { merge, .. }) in &self.0 {
            if valid.is_some_and(|valid| merge.survives(valid)) {
                merge.subtract(&mut values[offset..], &baseline.values[offset..]);
                if merge.paged().is_some() {
                    let link = offset + LINK;
                    values[link] = pages.since(values[link], baseline.values[link]);
                }
            }
        }
        values
    }
}

struct Column<'a> {
    address: usize,
    table: Table<'a>,
    rows: Cursor<'a>,
    pages: Table<'a>,
    exemplars: Table<'a>,
}

/// The two tables of lists of the column at `address`: of pages, and of exemplars.
pub(crate) fn lists(view: View, address: usize) -> Result<[Table; 2]> {
    let roots = view.span(address, COLUMN_WORDS)?;
    Ok([2, 3].map(|at| Table::new(roots.part(at * table::ROOT_WORDS, table::ROOT_WORDS), 1)))
}

impl<'a> Column<'a> {
    fn first_page(&self, view: View<'a>, id: usize) -> Result<u64> {
        Ok(self.pages.row(view, id)?.map_or(0, list::head))
    }
}

/// The columns of some versions of a kind.
pub(crate) struct Columns<'a> {
    view: View<'a>,
    columns: Vec<Column<'a>>,
    pub parts: Vec<Part>,
    /// The length of a total.
    pub width: usize,
    /// What the handles in totals stand for.
    pub pages: Pages,
}

impl<'a> Columns<'a> {
    pub fn of(view: View<'a>, versions: &[Version]) -> Result<Self> {
        let mut this = Self {
            view,
            columns: Vec::new(),
            parts: Vec::new(),
            width: 0,
            pages: Pages::default(),
        };
        for (field, &address) in
            versions.iter().flat_map(|v| v.definition.fields.iter().zip(&v.columns))
        {
            let merge = Merge::of(field);
            if this.part(address, merge).is_none() {
                let table =
                    Table::new(view.span(address, table::ROOT_WORDS)?, 2 * merge.column_width());
                let [pages, exemplars] = lists(view, address)?;
                this.columns.push(Column {
                    address,
                    table,
                    rows: table.cursor(),
                    pages,
                    exemplars,
                });
                this.parts.push(Part { merge, at: this.width });
                this.width += merge.total_width();
            }
        }
        Ok(this)
    }

    fn part(&self, address: usize, merge: Merge) -> Option<Part> {
        let mut columns = self.columns.iter().zip(&self.parts);
        columns
            .find(|(column, part)| column.address == address && part.merge == merge)
            .map(|(_, &part)| part)
    }

    /// The plan for the fields of `version` that have one of these columns.
    pub fn plan(&self, version: &Version) -> Plan {
        let fields = &version.definition.fields;
        let steps = Shape::offsets(fields).zip(fields.iter().zip(&version.columns));
        Plan(
            steps
                .filter_map(|(offset, (field, &column))| {
                    Some((offset, self.part(column, Merge::of(field))?))
                })
                .collect(),
        )
    }

    /// Makes the series' rows, so that no fold ever needs memory.
    pub fn reserve(&self, writer: Writer<'a>, id: usize) -> Result<()> {
        self.columns.iter().try_for_each(|column| column.table.make_row(writer, id).map(drop))
    }

    /// Copies the exited values of the series in `row` to `total`.
    #[inline]
    pub fn read(&mut self, id: usize, row: Words, total: &mut [u64]) -> Result<Mark> {
        let record = row.part(ROW_WORDS, RECORD_WORDS);
        let before = self.pages.len();
        optimistic::read(record, |sequence| {
            self.pages.truncate(before);
            let copy = two_copy::stable(record, COPY_WORDS, sequence);
            let stamps = Stamps { series: copy.get(0), counts: copy.get(1), extremes: copy.get(2) };
            for (column, part) in self.columns.iter_mut().zip(&self.parts).filter(|_| sequence != 0)
            {
                let width = part.merge.column_width();
                let out = &mut total[part.at..][..width];
                match column.rows.row(self.view, id)? {
                    Some(row) => {
                        let stable = row.part((sequence & 1) as usize * width, width);
                        out.iter_mut().zip(stable.values()).for_each(|(out, word)| *out = word);
                    }
                    None => out.fill(0),
                }
                if let Some(schema) = part.merge.paged() {
                    let (first, copy) =
                        (column.first_page(self.view, id)?, (sequence & 1) as usize);
                    total[part.at + PAGES] = self.pages.copy(self.view, first, schema, copy)?;
                }
            }
            Ok(Mark { stamps, fold: copy.get(3) })
        })?
    }

    /// Replaces them. The caller holds the fold lock, and has every column of the kind.
    pub fn write(
        &mut self,
        writer: Writer<'a>,
        id: usize,
        row: Words<'a>,
        mark: Mark,
        total: &[u64],
    ) -> Result<()> {
        let rows = self.columns.iter_mut().map(|column| column.rows.row(*writer, id));
        let rows: Vec<Option<Words>> = rows.collect::<Result<_>>()?;
        // Each page of the series, and its new counts. Whoever counted in one made it first.
        let mut paged = Vec::new();
        for (column, part) in self.columns.iter().zip(&self.parts) {
            let Some(schema) = part.merge.paged() else { continue };
            let new = self.pages.total(total[part.at + PAGES]);
            for page in pages::items(schema).each(*writer, column.first_page(*writer, id)?) {
                let (key, page) = page?;
                let at = new.binary_search_by_key(&key, |page| page.0);
                paged.push((writer.writable(page), at.map_or([0; PAGE_BUCKETS], |at| new[at].1)));
            }
        }
        let record = writer.writable(row.part(ROW_WORDS, RECORD_WORDS));
        two_copy::switch(&record[0], |copy| {
            let Mark { stamps, fold } = mark;
            store_all(
                &record[1 + copy * COPY_WORDS..],
                [stamps.series, stamps.counts, stamps.extremes, fold],
            );
            for (row, part) in
                rows.iter().zip(&self.parts).filter_map(|(row, part)| Some(((*row)?, part)))
            {
                let width = part.merge.column_width();
                store_all(
                    writer.writable(row.part(copy * width, width)),
                    total[part.at..].iter().copied(),
                );
            }
            paged
                .iter()
                .for_each(|&(page, counts)| store_all(&page[copy * PAGE_BUCKETS..], counts));
        });
        Ok(())
    }

    /// Empties the parts of `total`, stamped `stamps`, that no longer count `now`.
    pub fn expire(&self, total: &mut [u64], stamps: Stamps, now: Stamps) {
        let valid = stamps.valid_at(now);
        for part in
            self.parts.iter().filter(|part| !valid.is_some_and(|valid| part.merge.survives(valid)))
        {
            total[part.at..][..part.merge.total_width()].fill(0);
        }
    }

    /// Adds another process's total, without what goes with it if it is not `alive`.
    pub fn add(&mut self, total: &mut [u64], other: &[u64], alive: bool) {
        for &Part { merge, at } in self.parts.iter().filter(|part| alive || part.merge.outlives()) {
            merge.add_total(&mut total[at..], &other[at..]);
            if merge.paged().is_some() {
                total[at + PAGES] = self.pages.sum(total[at + PAGES], other[at + PAGES]);
            }
        }
    }

    /// The value of each field of `total`.
    pub fn values(&self, total: &[u64]) -> Vec<Value> {
        let value = |part: &Part| match part.merge.value(&total[part.at..]) {
            Value::Exponential(mut buckets) => {
                *buckets = self.pages.buckets(total[part.at + PAGES], buckets.schema, buckets.sum);
                Value::Exponential(buckets)
            }
            value => value,
        };
        self.parts.iter().map(value).collect()
    }

    /// Whether any series has ever been given an exemplar.
    pub fn has_exemplars(&self) -> bool {
        self.columns.iter().any(|column| !column.exemplars.is_empty())
    }

    /// The exemplars of the series that have had `id`.
    pub fn exemplars(&self, id: usize, budget: &mut Budget) -> Result<Vec<ExemplarData>> {
        let mut found = Vec::new();
        for (field, column) in self.columns.iter().enumerate() {
            if let Some(link) = column.exemplars.row(self.view, id)? {
                budget.spend(self.view, exemplar::read(self.view, link, field, &mut found)?)?;
            }
        }
        Ok(found)
    }

    pub async fn walk(&self, marks: &mut Marks<'_>) -> Result<()> {
        let view = self.view;
        for (column, part) in self.columns.iter().zip(&self.parts) {
            if marks.follow(column.address, COLUMN_WORDS, Use::Column)? {
                column.table.walk(view, marks, None).await?;
                let paged = part.merge.paged().map(|schema| (column.pages, pages::items(schema)));
                for (table, items) in paged.into_iter().chain([(column.exemplars, exemplar::ITEMS)])
                {
                    table
                        .walk(view, marks, Some(&mut |marks, link| items.walk(view, link, marks)))
                        .await?;
                }
            }
        }
        Ok(())
    }
}
