//! A `tracing` layer that shows chosen spans as activities and waits.

use std::cell::RefCell;
use std::fmt::{self, Write};

use tracing_core::field::{Field, Visit};
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use crate::local::task_slot::TaskWaitGuard;
use crate::local::thread_slot::WaitGuard;
use crate::segment::handle::Segment;
use crate::state::guards::ActivityGuard;
use crate::state::task::TaskSlot;
use crate::state::wait::WaitEvent;

type Chooser = Box<dyn Fn(&Metadata) -> bool + Send + Sync>;

/// Shows chosen spans as activities and waits, in the [default segment](Segment::set_default). Needs
/// the feature `tracing`.
///
/// In a task that [has a slot](crate::FutureExt::in_slot), a span shows from when it is first entered
/// until it closes, and so across `.await`. Elsewhere it shows on the thread's slot while it is entered.
///
/// ```
/// use shmstat::{SpanLayer, waits};
/// use tracing_subscriber::prelude::*;
///
/// let spans = SpanLayer::new()
///     .activity(|span| span.name() == "job")
///     .wait(|span| span.target().starts_with("shop::db"), &waits::DB_QUERY);
/// tracing_subscriber::registry().with(spans).init();
/// ```
#[derive(Default)]
pub struct SpanLayer {
    rules: Vec<(Chooser, Option<WaitEvent>)>,
}

impl SpanLayer {
    /// One that shows no span yet. Of the rules that are then added, the first that chooses a span counts.
    pub fn new() -> Self {
        Self::default()
    }

    /// Shows the spans that are `chosen` as activities. The text is the span's name and its fields, as
    /// in `job queue=mail`.
    #[must_use]
    pub fn activity(mut self, chosen: impl Fn(&Metadata) -> bool + Send + Sync + 'static) -> Self {
        self.rules.push((Box::new(chosen), None));
        self
    }

    /// Shows the spans that are `chosen` as waits for `event`.
    #[must_use]
    pub fn wait(
        mut self,
        chosen: impl Fn(&Metadata) -> bool + Send + Sync + 'static,
        event: &WaitEvent,
    ) -> Self {
        self.rules.push((Box::new(chosen), Some(event.clone())));
        self
    }
}

/// What is kept with a chosen span.
struct Chosen {
    /// Tells the layers of one subscriber apart: the address of the rules.
    layer: usize,
    rule: usize,
    text: String,
    in_task: Option<Guard<ActivityGuard<TaskSlot>, TaskWaitGuard>>,
}

enum Guard<A, W> {
    Activity(A),
    Wait(W),
}

thread_local! {
    /// The chosen spans that this thread is in, outside any task.
    static ENTERED: RefCell<Vec<(Id, Guard<ActivityGuard, WaitGuard>)>> =
        const { RefCell::new(Vec::new()) };
}

struct Fields<'a>(&'a mut String);

impl Visit for Fields<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let _ = write!(self.0, " {field}={value:?}");
    }
}

impl SpanLayer {
    /// Runs `work` on what this layer keeps with the span, if it chose it.
    fn with_chosen<S>(&self, id: &Id, context: &Context<S>, work: impl FnOnce(&mut Chosen))
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        if let Some(span) = context.span(id)
            && let Some(all) = span.extensions_mut().get_mut::<Vec<Chosen>>()
            && let Some(chosen) = all.iter_mut().find(|it| it.layer == self.rules.as_ptr().addr())
        {
            work(chosen);
        }
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for SpanLayer {
    fn on_new_span(&self, attributes: &Attributes, id: &Id, context: Context<S>) {
        let metadata = attributes.metadata();
        if Segment::get_default().is_some()
            && let Some(rule) = self.rules.iter().position(|(chosen, _)| chosen(metadata))
            && let Some(span) = context.span(id)
        {
            let mut text = String::new();
            if self.rules[rule].1.is_none() {
                text.push_str(metadata.name());
                attributes.record(&mut Fields(&mut text));
            }
            let mut extensions = span.extensions_mut();
            let mut all = extensions.remove::<Vec<Chosen>>().unwrap_or_default();
            all.push(Chosen { layer: self.rules.as_ptr().addr(), rule, text, in_task: None });
            extensions.insert(all);
        }
    }

    fn on_record(&self, id: &Id, values: &Record, context: Context<S>) {
        let mut is_activity = false;
        self.with_chosen(id, &context, |chosen| is_activity = !chosen.text.is_empty());
        if is_activity {
            // With the span unlocked, since formatting runs the application's code.
            let mut more = String::new();
            values.record(&mut Fields(&mut more));
            self.with_chosen(id, &context, |chosen| chosen.text += &more);
        }
    }

    fn on_enter(&self, id: &Id, context: Context<S>) {
        self.with_chosen(id, &context, |Chosen { rule, text, in_task, .. }| {
            let Some(segment) = Segment::get_default().filter(|_| in_task.is_none()) else {
                return;
            };
            let guard = match (TaskSlot::current(), &self.rules[*rule].1) {
                (Some(task), Some(event)) => return *in_task = Some(Guard::Wait(task.wait(event))),
                (Some(task), None) => return *in_task = Some(Guard::Activity(task.activity(text))),
                (None, Some(event)) => Guard::Wait(event.enter()),
                (None, None) => Guard::Activity(segment.activity(text)),
            };
            let _ = ENTERED.try_with(|entered| entered.borrow_mut().push((id.clone(), guard)));
        });
    }

    fn on_exit(&self, id: &Id, _: Context<S>) {
        let _ = ENTERED.try_with(|entered| {
            let at = entered.borrow().iter().rposition(|(entered, _)| entered == id);
            at.map(|at| entered.borrow_mut().remove(at))
        });
    }

    fn on_close(&self, id: Id, context: Context<S>) {
        self.with_chosen(&id, &context, |chosen| chosen.in_task = None);
    }
}

impl fmt::Debug for SpanLayer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("SpanLayer").finish_non_exhaustive()
    }
}
