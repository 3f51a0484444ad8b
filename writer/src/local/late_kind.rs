//! The part of a binding whose code is the same for every shape: registering, and the slow path.
//!
//! Switching a kind off changes a word that the hot path watches anyway. From then on the thread keeps the
//! kind's lines aside, where only the changes to gauges look for them.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use shmstat_layout::memory::shortage::Shortage;
use shmstat_layout::model::fault::Fault;
use shmstat_layout::model::shape::Shape;
use shmstat_layout::ops::exports::RegisterError;
use shmstat_layout::ops::registration::Overflow;
use shmstat_layout::sys;
use shmstat_reader::Definition;

use crate::error::Error;
use crate::local::handle_cache::{self, HandleId, LateId};
use crate::local::kind_cache::{Amounts, EntryRef, Found, Known};
use crate::local::late::{Late, Unbound};
use crate::local::opened::Opened;
use crate::local::thread_ref::ThreadRef;
use crate::local::update::{ExemplarLabels, Pending, target};
use crate::values::labels::Label;
use crate::values::outline::{Outline, is_short};

/// How often a kind may be removed under an update before the update gives up.
const REMOVALS: usize = 16;

pub(super) struct LateKind {
    /// That of the bound kind.
    pub id: LateId,
    bound: Late<BoundKind, fn() -> Result<BoundKind, Unbound>>,
}

#[derive(Clone)]
pub(super) struct BoundKind {
    pub id: HandleId,
    definition: Arc<Definition>,
    opened: Arc<Opened>,
}

/// What to look up.
pub(super) struct Request<'a, L> {
    pub labels: &'a [L],
    pub text: &'a str,
    /// The handle of the series, if it has one.
    pub held: Option<HandleId>,
    pub exemplar: ExemplarLabels<'a>,
}

impl LateKind {
    pub fn register(
        opened: &Arc<Opened>,
        definition: Arc<Definition>,
        id: HandleId,
    ) -> Result<Self, Error> {
        let kind = BoundKind { id, definition, opened: Arc::clone(opened) };
        kind.register().map(|()| Self::of(Late::Bound(kind)))
    }

    pub const fn declared(bind: fn() -> Result<BoundKind, Unbound>) -> Self {
        Self { id: LateId::unset(), bound: Late::declared(bind) }
    }

    fn of(bound: Late<BoundKind, fn() -> Result<BoundKind, Unbound>>) -> Self {
        Self { id: bound.get().map_or_else(LateId::unset, |kind| LateId::new(kind.id)), bound }
    }

    pub fn bind(&self) -> Result<&BoundKind, Unbound> {
        let kind = self.bound.get_or_bind(|bind| bind())?;
        if self.id.is_unset() {
            self.id.set(kind.id);
        }
        Ok(kind)
    }

    #[inline(always)]
    pub fn is_off(&self) -> bool {
        handle_cache::with(|handles| {
            handles.off.get(self.id.get()).is_some_and(|off| off.is_current())
        })
    }

    #[cold]
    #[inline(never)]
    pub fn count_refused(&self, values: u32) {
        if let Ok(kind) = self.bind() {
            (0..values).for_each(|_| kind.opened.count(Shortage::Values));
        }
    }

    #[inline(never)]
    pub fn look_up(&self, request: Request<impl Label>, shape: Shape, update: &mut dyn Pending) {
        let kind = match self.bind() {
            Ok(kind) => kind,
            Err(Unbound::NoSegment) => return,
            Err(Unbound::Failed(opened) | Unbound::Refused(opened)) => {
                return opened.count(Shortage::DroppedUpdates);
            }
        };
        let is_worth_trying =
            [request.held.is_some() && request.exemplar.is_none(), update.has_gauges()];
        for is_off in
            [false, true].into_iter().filter(|&is_off| is_worth_trying[usize::from(is_off)])
        {
            // Another handle may have taken the series' line. A hit shows that the thread has a cache.
            let retake = |found| {
                let set =
                    |id: HandleId| handle_cache::with(|it| it.series.set(id.aside(is_off), found));
                request.held.map(set);
                update.apply(target(found, shape, is_off))
            };
            if if_cached::<false>(kind.id.aside(is_off), request.labels, shape, retake) {
                return;
            }
        }
        if kind
            .overflow_for(request.labels)
            .is_some_and(|to| update.apply(target(to, shape, false)))
        {
            return kind.opened.count(Shortage::Series);
        }
        match kind.find(request, shape, update) {
            Some(Some(Overflow::SeriesLimit)) => kind.opened.count(Shortage::Series),
            Some(Some(Overflow::UnfitLabels)) => kind.opened.count(Shortage::Labels),
            Some(None) => {}
            None => kind.opened.count(Shortage::DroppedUpdates),
        }
    }
}

impl Clone for LateKind {
    fn clone(&self) -> Self {
        Self::of(self.bound.clone())
    }
}

#[inline(always)]
pub(super) fn if_cached<const SHORT: bool>(
    id: HandleId,
    labels: &[impl Label],
    shape: Shape,
    apply: impl FnOnce(EntryRef) -> bool,
) -> bool {
    handle_cache::with(
        #[inline(always)]
        |handles| {
            if let Some(cache) = handles.kinds.get(id)
                && (!SHORT || is_short(labels))
                // SAFETY: the reference is dropped before anything can borrow the cache again.
                && let Ok(cache) = unsafe { cache.try_borrow_unguarded() }
                && let Some(&Known { entry_ref, .. }) = if SHORT { cache.find(&Outline::of(labels)) } else { cache.find(labels) }
                && entry_ref.watch.is_current(shape)
            {
                return apply(entry_ref);
            }
            false
        },
    )
}

impl BoundKind {
    fn register(&self) -> Result<(), Error> {
        let registered = self.opened.with_thread(|mut thread| {
            let cache = thread.kind(&self.definition)?;
            if cache
                .try_borrow()
                .is_ok_and(|cache| cache.registration.kind().is_removed(*thread.writer()))
            {
                thread.close_removed();
                thread.kind(&self.definition)?;
            }
            Ok(())
        });
        match registered? {
            Err(RegisterError::Fault(fault @ Fault::OlderWriter)) => {
                let name = &self.definition.name;
                sys::warn(format_args!(
                    "kind {name:?} has an exponential histogram, and records nothing while {fault}"
                ));
                Ok(())
            }
            // A shortage is counted, not fatal: the first update that finds room registers the kind.
            Err(RegisterError::Fault(fault)) if fault.is_shortage() => Ok(()),
            result => {
                result.map_err(|error| Error::from_registration(&self.definition.name, error))
            }
        }
    }

    /// See [`KindCache::overflow_for`](super::kind_cache::KindCache::overflow_for).
    #[inline]
    fn overflow_for(&self, labels: &[impl Label]) -> Option<EntryRef> {
        let cache = handle_cache::with(|handles| handles.kinds.get(self.id))?;
        cache.try_borrow_mut().ok()?.overflow_for(self.opened.file.trusting_view(), labels)
    }

    /// Also puts what it finds in the handle cache: the kind, and the series if it is `held`.
    /// Says why the update went to the overflow series, if it did; `None` if it was dropped.
    pub fn find(
        &self,
        Request { labels, text, held, exemplar }: Request<impl Label>,
        shape: Shape,
        update: &mut dyn Pending,
    ) -> Option<Option<Overflow>> {
        let even_if_off = update.has_gauges();
        let mut find = |mut thread: ThreadRef| {
            let (handles, attachment) = (thread.cache, thread.attachment.lasting());
            let gauges = &attachment.gauges;
            for _ in 0..REMOVALS {
                let known = handles.and_then(|handles| handles.kinds.get_even_aside(self.id));
                let shared = known.or_else(|| thread.kind(&self.definition).ok())?;
                let mut cache = shared.try_borrow_mut().ok()?;
                cache.set_role(thread.state.role);
                let was_off = cache.is_off;
                handles.inspect(|handles| handles.kinds.set(self.id.aside(was_off), shared));
                if let Some(off) = cache.while_off(attachment.writer()).filter(|_| !even_if_off) {
                    handles.inspect(|handles| handles.off.set(self.id, off));
                    return Some(None);
                }
                let (has_pages, mut lacks_page) = (cache.has_pages, false);
                let mut find = |labels| {
                    let mut look_up = |amounts: Amounts| {
                        thread.claim(|writer| cache.look_up(writer, gauges, labels, text, amounts))
                    };
                    match look_up(&|each| update.amounts(each)) {
                        Err(fault) if fault.is_shortage() && has_pages => {
                            look_up(&|_| {}).inspect(|_| lacks_page = true)
                        }
                        found => found,
                    }
                };
                let found = match find(Some(labels)) {
                    // With no room for the series, the overflow series keeps the kind's total exact.
                    Err(fault) if fault.is_shortage() && !self.definition.is_fixed() => find(None),
                    found => found,
                };
                let (is_off, has_news) = (cache.is_off, std::mem::take(&mut cache.has_news));
                drop(cache);
                if has_news {
                    thread.catch_up();
                }
                // Other handles' lines lead to the same cache.
                handles.filter(|_| is_off != was_off).inspect(|handles| handles.clear());
                let (found, series, overflow) = match found.ok()? {
                    Found::Series(found, series) => {
                        let line = handles.zip(held.map(|id| id.aside(is_off)));
                        line.inspect(|&(handles, id)| handles.series.set(id, found));
                        (found, Some(series), None)
                    }
                    Found::Overflow(found, cause) => (found, None, cause),
                    Found::KindRemoved => {
                        thread.close_removed();
                        continue;
                    }
                };
                // Without its page the update is dropped, but a gauge that missed a change would stay wrong.
                (update.apply(target(found, shape, is_off || lacks_page)) && !lacks_page)
                    .then_some(())?;
                if let Some((labels, series)) = exemplar.zip(series).filter(|_| !is_off)
                    && let Ok(mut cache) = shared.try_borrow_mut()
                    && thread.claim(|writer| {
                        cache.add_exemplars(writer, series, labels, &|each| update.amounts(each))
                    }) == Ok(false)
                {
                    self.opened.count(Shortage::Values);
                }
                return Some(overflow);
            }
            None
        };
        self.opened.try_with_thread(|thread| match self.opened.shares_entries.load(Relaxed) {
            true => thread.share_unless_busy(&mut find),
            false => find(thread),
        })?
    }
}

impl fmt::Debug for LateKind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.bound.get().map_or("(unregistered)", |kind| &kind.definition.name).fmt(formatter)
    }
}
