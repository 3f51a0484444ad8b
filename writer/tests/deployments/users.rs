//! A master that is root, workers and monitoring that are not, and strangers.

use std::os::unix::fs::{MetadataExt, symlink};

use crate::sandbox::{as_user, become_user, close_descriptors};
use crate::*;

const WWW: u32 = 61_001;
const EXPORTER: u32 = 61_002;
const STRANGER: u32 = 61_003;
const MONITORING: u32 = 61_010;
const PATH: &str = "/dev/shm/shop";

fn options() -> shmstat::SegmentOptions {
    Segment::options().owner(WWW).group(MONITORING).mode(0o640)
}

#[test]
fn a_root_masters_workers_record_as_another_user_and_a_group_may_only_read() {
    as_root(|| {
        nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_retain(0o077));
        let shop = Shop::of(options().open_or_create("shop").unwrap());
        let file = std::fs::metadata(PATH).unwrap();
        assert_eq!((file.uid(), file.gid(), file.mode() & 0o777), (WWW, MONITORING, 0o640));

        as_user(WWW, &[], || shop.spread(0..3000));
        let _worker = linger(|| {
            become_user(WWW, &[]);
            drop(Segment::open("shop").unwrap());
            shop.count(5);
        });
        as_user(EXPORTER, &[MONITORING], || {
            let reader = Reader::open("shop").unwrap();
            assert_eq!(live_and_exited(&reader.snapshot().unwrap()), (5, 3000));
            reader.check().unwrap();
            assert_eq!(shmstat::reader::list().unwrap(), ["shop"]);
            assert_refused(options().open("shop"), "permission denied");
            assert_refused(Segment::unlink("shop"), "permission denied");
            assert_refused(Segment::create_afresh("shop"), "permission denied");
        });
        as_user(STRANGER, &[], || {
            assert_refused(Reader::open("shop"), "permission denied");
            assert_refused(Segment::open_or_create("shop"), "permission denied");
            assert!(shmstat::reader::list().unwrap().is_empty());
        });
        shop.fold();
        assert_eq!(shop.snapshot().shortages, Default::default());

        // The master restarts.
        in_child(|| drop(options().open_or_create("shop").unwrap()));
    });
}

#[test]
fn private_texts_are_for_the_owner_and_root_and_the_group_sees_the_rest() {
    use shmstat::reader::Texts;

    as_root(|| {
        let shop = Shop::of(options().private_texts().open_or_create("shop").unwrap());
        // One inherits the key, and one has to read it.
        let _workers = [false, true].map(|opens| {
            linger(|| {
                become_user(WWW, &[]);
                let segment =
                    if opens { Segment::open("shop").unwrap() } else { shop.segment.clone() };
                shop.count(1);
                std::mem::forget(segment.activity("hunter2"));
                std::mem::forget(segment);
            })
        });
        let sees = |texts, text: &str| {
            let snapshot = Reader::open("shop").unwrap().snapshot().unwrap();
            let activities = snapshot.slots.iter().filter_map(|slot| slot.current_activity());
            assert_eq!(Vec::from_iter(activities.map(|activity| &activity.text)), [text; 2]);
            assert_eq!((snapshot.segment.texts, live_and_exited(&snapshot)), (texts, (2, 0)));
            assert_eq!(shmstat::reader::list().unwrap(), ["shop"]);
        };
        sees(Texts::Shown, "hunter2");
        as_user(WWW, &[], || sees(Texts::Shown, "hunter2"));
        as_user(EXPORTER, &[MONITORING], || sees(Texts::Withheld, ""));
        as_user(WWW, &[], || Segment::unlink("shop").unwrap());
        assert_eq!(std::fs::read_dir("/dev/shm").unwrap().count(), 0);
    });
}

#[test]
fn workers_that_were_not_given_the_segment_count_through_the_descriptor_that_they_inherit() {
    as_root(|| {
        let shop = Shop::at("shop");
        as_user(WWW, &[], || shop.spread(0..3000));
        assert_eq!((shop.fold(), shop.live_and_exited()), (1, (0, 3000)));

        as_user(WWW, &[], || {
            close_descriptors(3);
            shop.count(1);
            assert_refused(shop.segment.set_role("worker"), "set the segment's owner or group");
        });
        let shortages = shop.snapshot().shortages;
        assert_eq!((shortages.dropped_updates, shortages.attach), (1, 2));
    });
}

#[test]
fn a_user_is_told_why_it_cannot_give_the_segment_away() {
    as_root(|| {
        as_user(WWW, &[], || {
            assert_refused(Segment::options().owner(STRANGER).create("shop"), "only root");
            assert_refused(options().create("shop"), "must be in that group");
        });
        as_user(WWW, &[MONITORING], || drop(options().create("shop").unwrap()));
        assert_eq!(std::fs::read_dir("/dev/shm").unwrap().count(), 1);
    });
}

#[test]
fn an_unnamed_or_deleted_segment_serves_workers_that_drop_privileges() {
    as_root(|| {
        let shops = [Shop::unnamed(), Shop::of(options().create("shop").unwrap())];
        Segment::unlink("shop").unwrap();
        for shop in shops {
            as_user(WWW, &[], || shop.spread(0..3000));
            assert_eq!(shop.live_and_exited(), (0, 3000));
        }
    });
}

#[test]
fn a_segment_that_another_user_planted_is_not_trusted() {
    as_root(|| {
        as_user(STRANGER, &[], || drop(Segment::options().mode(0o666).create("shop").unwrap()));
        let planted = std::fs::read(PATH).unwrap();
        let refuse = || {
            let cause = format!("it belongs to user {STRANGER}, who may have planted it");
            assert_refused(Segment::open_or_create("shop"), &cause);
            assert_refused(options().open(PATH), &cause);
        };
        refuse();
        as_user(WWW, &[], || {
            refuse();
            assert_refused(Segment::create_afresh("shop"), "permission denied");
        });
        assert!(std::fs::read(PATH).unwrap() == planted);

        in_child(|| drop(Segment::options().owner(STRANGER).open("shop").unwrap()));
        in_child(|| drop(Segment::options().trust_any_owner().open("shop").unwrap()));
        let _fresh = Segment::create_afresh("shop").unwrap();
        assert_eq!(std::fs::metadata(PATH).unwrap().uid(), 0);
    });
}

#[test]
fn a_symbolic_link_that_another_user_planted_is_not_followed() {
    as_root(|| {
        drop(Shop::at("./private"));
        let private = std::fs::read("private").unwrap();
        for target in ["private", "missing"] {
            let target = std::path::absolute(target).unwrap();
            as_user(STRANGER, &[], || symlink(&target, PATH).unwrap());
            assert_refused(Segment::open_or_create("shop"), "symbolic link");
            assert_refused(Segment::create_afresh("shop"), "symbolic link");
            assert_refused(Segment::create("shop"), "exists already");
            assert_refused(Segment::unlink("shop"), "symbolic link");
            assert_refused(Reader::open("shop"), "symbolic link");
            std::fs::remove_file(PATH).unwrap();
        }
        assert!(std::fs::read("private").unwrap() == private);
        assert!(!std::fs::exists("missing").unwrap());
    });
}

#[test]
fn a_file_that_is_planted_after_the_name_was_deleted_gets_nothing_from_new_workers() {
    as_root(|| {
        let shop = Shop::of(options().create("shop").unwrap());
        Segment::unlink("shop").unwrap();
        as_user(STRANGER, &[], || drop(Segment::options().mode(0o666).create("shop").unwrap()));
        let planted = std::fs::read(PATH).unwrap();
        as_user(WWW, &[], || shop.spread(0..3000));
        assert_eq!(shop.live_and_exited(), (0, 3000));
        assert!(std::fs::read(PATH).unwrap() == planted);
    });
}

#[test]
fn a_pipe_socket_or_directory_under_the_name_is_refused_without_a_wait() {
    isolated(|| {
        nix::unistd::mkfifo("pipe", nix::sys::stat::Mode::S_IRWXU).unwrap();
        let _socket = std::os::unix::net::UnixListener::bind("socket").unwrap();
        std::fs::create_dir("directory").unwrap();
        for path in ["./pipe", "./socket", "./directory"] {
            assert_refused(Segment::open_or_create(path), "not a shmstat segment");
            assert_refused(Segment::create_afresh(path), "not a shmstat segment");
            assert_refused(Reader::open(path), "not a shmstat segment");
        }
    });
}
