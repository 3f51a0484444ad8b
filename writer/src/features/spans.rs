//! A `tracing` layer that shows chosen spans as activities and waits.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::{self, Write};
use std::sync::{Arc, Weak};

use tracing_core::field::{Field, Visit};
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use crate::debug::opaque_debug;
use crate::local::task_slot::{OwnedSlot, WeakWaitGuard};
use crate::local::thread_slot::WaitGuard;
use crate::segment::handle::Segment;
use crate::state::guards::ActivityGuard;
use crate::state::task::TaskSlot;
use crate::state::wait::WaitEvent;

type Chooser = Box<dyn Fn(&Metadata) -> bool + Send + Sync>;

/// Shows chosen spans as activities and waits, in the [default segment](Segment::set_default). Needs
/// the feature `tracing`.
///
/// In a task that [has a slot](crate::FutureExt::in_slot), a span shows from when that task first enters it
/// until the span closes or the task ends, and so across `.await`. Elsewhere it shows on the thread's slot
/// while it is entered.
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
    name: &'static str,
    fields: Fields,
    /// By the address of each task's slot.
    in_tasks: HashMap<usize, (Weak<OwnedSlot>, InTask)>,
}

type InTask = Guard<ActivityGuard<Weak<OwnedSlot>>, WeakWaitGuard>;

enum Guard<A, W> {
    Activity(A),
    Wait(W),
}

thread_local! {
    /// The chosen spans that this thread is in, outside any task.
    static ENTERED: RefCell<Vec<(Id, Guard<ActivityGuard, WaitGuard>)>> =
        const { RefCell::new(Vec::new()) };
}

/// The latest value of each.
#[derive(Default)]
struct Fields(Vec<(&'static str, String)>);

impl Fields {
    fn set(&mut self, name: &'static str, value: String) {
        match self.0.iter_mut().find(|field| field.0 == name) {
            Some(field) => field.1 = value,
            None => self.0.push((name, value)),
        }
    }

    fn after(&self, span: &str) -> String {
        self.0.iter().fold(span.into(), |text, (name, value)| text + " " + name + "=" + value)
    }
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let mut text = String::new();
        let _ = write!(text, "{value:?}");
        self.set(field.name(), text);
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
            let mut fields = Fields::default();
            if self.rules[rule].1.is_none() {
                attributes.record(&mut fields);
            }
            let mut extensions = span.extensions_mut();
            let mut all = extensions.remove::<Vec<Chosen>>().unwrap_or_default();
            let (layer, name) = (self.rules.as_ptr().addr(), metadata.name());
            all.push(Chosen { layer, rule, name, fields, in_tasks: HashMap::new() });
            extensions.insert(all);
        }
    }

    fn on_record(&self, id: &Id, values: &Record, context: Context<S>) {
        let mut is_activity = false;
        self.with_chosen(id, &context, |chosen| is_activity = self.rules[chosen.rule].1.is_none());
        if is_activity {
            // With the span unlocked, since formatting runs the application's code.
            let mut more = Fields::default();
            values.record(&mut more);
            self.with_chosen(id, &context, |chosen| {
                more.0.into_iter().for_each(|(name, value)| chosen.fields.set(name, value));
            });
        }
    }

    fn on_enter(&self, id: &Id, context: Context<S>) {
        self.with_chosen(id, &context, |Chosen { rule, name, fields, in_tasks, .. }| {
            let Some(segment) = Segment::get_default() else { return };
            let event = &self.rules[*rule].1;
            let Some(task) = TaskSlot::current() else {
                let guard = match event {
                    Some(event) => Guard::Wait(event.enter()),
                    None => Guard::Activity(segment.activity(&fields.after(name))),
                };
                let _ = ENTERED.try_with(|entered| entered.borrow_mut().push((id.clone(), guard)));
                return;
            };
            let address = Arc::as_ptr(&task.0).addr();
            if in_tasks.contains_key(&address) {
                return;
            }
            // A span that is kept in a pool is entered by task after task.
            if in_tasks.len() == in_tasks.capacity() {
                in_tasks.retain(|_, (slot, _)| slot.strong_count() > 0);
                in_tasks.reserve(in_tasks.len());
            }
            let slot = Arc::downgrade(&task.0);
            let guard = match event {
                Some(event) => Guard::Wait(task.wait(event).into()),
                None => Guard::Activity(ActivityGuard::begin(
                    slot.clone(),
                    &task.0.opened,
                    &fields.after(name),
                )),
            };
            in_tasks.insert(address, (slot, guard));
        });
    }

    fn on_exit(&self, id: &Id, _: Context<S>) {
        let _ = ENTERED.try_with(|entered| {
            let at = entered.borrow().iter().rposition(|(entered, _)| entered == id);
            at.map(|at| entered.borrow_mut().remove(at))
        });
    }

    fn on_close(&self, id: Id, context: Context<S>) {
        self.with_chosen(&id, &context, |chosen| chosen.in_tasks.clear());
    }
}

opaque_debug!(SpanLayer);
