//! A replay of the made-up incident.

use std::time::Duration;

use super::assert_picture;
use super::shop::Shop;
use crate::incident::{Incident, run};
use crate::recording::Recording;
use crate::top::{Replay, replay_state};

struct Watched {
    shop: Shop,
    replay: Replay,
}

impl Watched {
    fn new(incident: &Incident, width: usize, height: usize) -> Self {
        let recording = Recording::open(&incident.file).unwrap();
        let period = recording.span().unwrap();
        let (mut replay, mut shop) =
            (Replay::new(recording, period).unwrap(), Shop::new(width, height));
        shop.state = replay_state(&mut replay, None, width).unwrap();
        Self { shop, replay }
    }

    fn press(&mut self, keys: &str) -> &mut Shop {
        for key in keys.chars() {
            let state = &mut self.shop.press(&key.to_string()).state;
            self.replay.answer(&state.request()).into_iter().for_each(|it| state.receive(it));
        }
        &mut self.shop
    }

    #[track_caller]
    fn shows(&mut self, keys: &str, part: &str) {
        let screen = self.press(keys).lines().join("\n");
        assert!(screen.contains(part), "no {part:?} in\n{screen}");
    }
}

#[test]
fn each_view_of_a_replay_looks_as_it_should() {
    let incident = Incident::new("");
    let mut watched = Watched::new(&incident, 110, 32);
    assert_picture("replay", watched.press("1"));
    assert_picture("replay-death", watched.press("4j\n"));
    watched.shop.screen.color = false;
    assert_picture("replay-routes", watched.press("3g"));
    for (width, height) in [(0, 0), (9, 7), (10, 19), (13, 40), (30, 24)] {
        (watched.shop.screen.width, watched.shop.screen.height) = (width, height);
        ["1", "2", "3", "4", "?"].into_iter().for_each(|keys| _ = watched.press(keys).render());
    }
}

#[test]
fn keys_move_through_time_within_the_period_and_a_gap_shows_nothing() {
    let incident = Incident::new("");
    let mut watched = Watched::new(&incident, 80, 24);
    watched.shows(".", "step 5s  2027-01-15 08:03:20 UTC");
    watched.shows(",,", "08:03:10 UTC");
    watched.shows("[.", "A gap in the recording");
    watched.shows("1", "Nothing was recorded at this moment.");
    watched.shows("1", "Exits 1 orderly, 0 unexplained");
    watched.shows("-----]]", "step 1s  2027-01-15 08:02:45 UTC");
    watched.shows("4/redis timeout\n", "4101");
    watched.shows("{,", "08:00:01 UTC");
    watched.shows("\x1b", "No process has left yet.");
    watched.shows("}p", "REPLAY, playing");
    watched.shows("?", "08:00:01 UTC");
    watched.press("++++++++++++");
    assert_eq!(watched.shop.state.interval, Duration::from_secs(300));
    assert!(!watched.press(".").state.playhead.as_ref().unwrap().is_playing);
}

#[test]
fn a_printed_frame_has_the_chart_and_the_rates_of_the_last_step() {
    let incident = Incident::new("");
    let frame = run(&["top", &incident.file, "--interval", "100s"]).unwrap();
    let line = frame.lines().find(|line| line.starts_with("shop_http_requests.total")).unwrap();
    let rate = crate::units::number(incident.truth.requests as f64 / 100.0);
    assert!(line.contains(&format!(" {rate}/s")), "{rate} in {frame}");
    assert!(frame.contains("REPLAY") && frame.contains("0└"), "{frame}");
    let refused = run(&["top", &incident.file, "--interval", "1500ms"]).unwrap_err();
    assert!(refused.contains("must be a multiple of 1s"), "{refused}");
    incident.age();
    let frame = run(&["top", &incident.file]).unwrap();
    assert!(
        frame.contains("step 1m00s") && frame.contains("db:select") && !frame.contains('╱'),
        "{frame}"
    );
}
