//! What is kept of a process that has gone, and its bytes.
//!
//! A process may have many slots, and a departure shows one. We prefer a task that was running, then a
//! slot with an unfinished activity, then one that is waiting, and then the one whose activity began last.

use std::cmp::Reverse;

use crate::memory::access::View;
use crate::memory::header::DEPARTURE_CELL_WORDS as CELL_WORDS;
use crate::memory::identity::Identity;
use crate::model::codec::{Decoder, Encoder};
use crate::model::compat::cut;
use crate::model::exit_cause::ExitCause;
use crate::model::fault::Result;
use crate::sets::names::{self, NameId, TOOL_ROLE};
use crate::state::polling::{Phase, Polling};
use crate::state::progress::Progress;
use crate::state::slot::{Activity, SlotData, State, Tenant};

/// How much of an activity's text a cell has room for beside everything else.
const ACTIVITY_BYTES: usize = 1024;

/// A process that has gone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Departed {
    /// Its most telling slot. `orderly_at` is the process's.
    pub slot: SlotData,
    /// When a fold took it, on the wall clock; 0 if none has.
    pub noticed_at: u64,
    /// Its slots that had a request in flight, most telling first. A ring does not keep them.
    pub requests: Vec<SlotData>,
    /// How many of those there were beside `slot`.
    pub other_requests: usize,
    /// What the fold found noted as its cause.
    pub cause: ExitCause,
    /// Whether it was one of shmstat's own commands.
    pub(crate) is_tool: bool,
    /// How many of those its ring has counted so far.
    pub(crate) tools: u64,
}

impl Departed {
    /// `None` for a process that has no slot.
    pub(crate) fn of(view: View, mut slots: Vec<SlotData>) -> Result<Option<Self>> {
        let orderly_at = slots.iter().map(|slot| slot.orderly_at).max().unwrap_or(0);
        slots.sort_by_key(|slot| {
            let activity = slot.activity.as_ref().map(|activity| (!activity.ended, activity.since));
            Reverse((
                slot.polling.phase() == Some(Phase::Running),
                slot.has_request(),
                !slot.waits.is_empty(),
                activity,
                !slot.parked,
                !slot.tenant.taken_at,
                slot.index,
            ))
        });
        let Some(first) = slots.first() else { return Ok(None) };
        let role = first.tenant.role;
        let is_tool = role != 0
            && slots.iter().all(|slot| slot.tenant.role == role)
            && names::name(view, role)?.is_some_and(|role| role == TOOL_ROLE);
        let slot = SlotData { orderly_at, ..first.clone() };
        slots.retain(SlotData::has_request);
        let other_requests = slots.len() - usize::from(slot.has_request());
        Ok(Some(Self { slot, requests: slots, other_requests, is_tool, ..Self::default() }))
    }

    pub(super) fn ring(&self) -> usize {
        usize::from(self.slot.orderly_at == 0)
    }

    /// Whether [`tools`](Self::tools) was stored. Format 1 stores neither that nor a process's format.
    pub(super) fn counts_tools(&self) -> bool {
        self.tools > 0 || self.slot.identity.format > 0
    }

    /// Whether it may have crashed.
    pub(super) fn is_suspect(&self) -> bool {
        self.slot.orderly_at == 0 && self.cause != ExitCause::Exit && !self.is_tool
    }

    /// Each of [`requests`](Self::requests), as a departure of its own.
    pub(crate) fn encode_requests(&self) -> Vec<Vec<u8>> {
        let alone = |slot: &SlotData| encode(Self { slot: slot.clone(), ..Self::default() });
        self.requests.iter().map(alone).collect()
    }
}

/// It fits a cell.
pub(crate) fn encode(mut departed: Departed) -> Vec<u8> {
    if let Some(activity) =
        departed.slot.activity.as_mut().filter(|activity| activity.text.len() > ACTIVITY_BYTES)
    {
        activity.text.truncate(cut(&activity.text, ACTIVITY_BYTES).len());
        activity.truncated = true;
    }
    loop {
        let bytes = encode_whole(&departed);
        // A cell has room for a few of the longest attributes, and for all of the usual length.
        if bytes.len() <= (CELL_WORDS - 1) * 8 || departed.slot.attributes.pop().is_none() {
            return bytes;
        }
    }
}

fn encode_whole(departed: &Departed) -> Vec<u8> {
    let Departed { ref slot, noticed_at, .. } = *departed;
    let (identity, tenant, mut out) = (slot.identity, slot.tenant, Encoder::default());
    out.numbers([noticed_at, slot.index.into(), slot.process]);
    out.numbers([
        identity.pid.into(),
        identity.pid_namespace,
        identity.attached_wall,
        identity.attached,
    ]);
    out.numbers([
        tenant.thread_id.into(),
        tenant.taken_at,
        tenant.role.into(),
        slot.parked.into(),
        slot.orderly_at,
    ]);
    out.option(&slot.state, |out, state| {
        out.numbers([state.name.into(), state.idle.into(), state.since])
    });
    out.option(&slot.activity, |out, activity| {
        out.text(&activity.text);
        out.numbers([activity.truncated.into(), activity.since, activity.ended.into()]);
    });
    out.list(&slot.waits, |out, &wait| out.number(wait.into()));
    out.number(slot.last_wait.into());
    out.list(&slot.attributes, |out, (name, value)| {
        [name, value].into_iter().for_each(|text| out.text(text))
    });
    out.option(&slot.progress, |out, progress| {
        [&progress.name, &progress.phase].into_iter().for_each(|text| out.text(text));
        out.numbers([progress.done, progress.total, progress.since]);
    });
    let counters = slot.progress.as_ref().map_or(&[][..], |progress| &progress.counters);
    let cause = (departed.cause != ExitCause::Unknown).then(|| departed.cause as u64 + 1);
    let rest = [
        slot.route.into(),
        departed.other_requests as u64,
        cause.unwrap_or(0),
        departed.is_tool.into(),
        departed.tools,
        slot.identity.format.into(),
    ];
    // Format 1 ends here.
    if slot.polling != Polling::default() || !counters.is_empty() || rest != [0; 6] {
        out.number(slot.polling.0);
        out.list(counters, |out, (name, value)| {
            out.text(name);
            out.number(*value);
        });
        out.numbers(rest);
    }
    out.0
}

pub(crate) fn decode(bytes: &[u8]) -> Result<Departed> {
    let from = &mut Decoder(bytes);
    let name = |from: &mut Decoder| Ok(from.number()? as NameId);
    let noticed_at = from.number()?;
    let mut slot = SlotData {
        index: from.number()? as u32,
        process: from.number()?,
        identity: Identity {
            pid: from.number()? as u32,
            pid_namespace: from.number()?,
            attached_wall: from.number()?,
            attached: from.number()?,
            ..Identity::default()
        },
        tenant: Tenant {
            thread_id: from.number()? as u32,
            taken_at: from.number()?,
            role: name(from)?,
        },
        polling: Polling::default(),
        parked: from.flag()?,
        orderly_at: from.number()?,
        unsettled: false,
        state: from.option(|from| {
            Ok(State { name: name(from)?, idle: from.flag()?, since: from.number()? })
        })?,
        activity: from.option(|from| {
            Ok(Activity {
                text: from.text()?,
                truncated: from.flag()?,
                since: from.number()?,
                ended: from.flag()?,
            })
        })?,
        route: 0,
        waits: from.list(name)?,
        last_wait: name(from)?,
        attributes: from.list(|from| Ok((from.text()?, from.text()?)))?,
        progress: from.option(|from| {
            Ok(Progress {
                name: from.text()?,
                phase: from.text()?,
                done: from.number()?,
                total: from.number()?,
                since: from.number()?,
                counters: Vec::new(),
            })
        })?,
    };
    if !from.0.is_empty() {
        slot.polling = Polling::of(from.number()?);
        let counters = from.list(|from| Ok((from.text()?, from.number()?)))?;
        slot.progress = slot.progress.map(|progress| Progress { counters, ..progress });
    }
    let mut departed = Departed { slot, noticed_at, ..Departed::default() };
    if !from.0.is_empty() {
        departed.slot.route = name(from)?;
        departed.other_requests = from.number()? as u32 as usize;
        departed.cause = ExitCause::from_code(from.number()?.wrapping_sub(1));
        (departed.is_tool, departed.tools) = (from.flag()?, from.number()?);
        departed.slot.identity.format = from.number()? as u8;
    }
    Ok(departed)
}
