//! The standard wait events, of the [default segment](crate::Segment::set_default).
//!
//! Python has the same names, so profiles and dashboards mean the same in every program. For anything
//! else, declare a [`WaitEvent`] of your own, in one of these classes if it fits: `cache`, `client`, `db`,
//! `disk`, `http` or `lock`.

use crate::state::wait::WaitEvent;

macro_rules! standard {
    ($($name:ident = $text:literal,)*) => {
        $(
            #[doc = concat!("`", $text, "`")]
            // Readers know its help.
            pub static $name: WaitEvent = WaitEvent::new($text, "");
        )*

        #[test]
        fn each_standard_wait_has_a_static_of_its_name() {
            let standard = shmstat_layout::model::vocabulary::STANDARD_WAITS.iter();
            let expected = standard.map(|&(name, _)| (name.to_uppercase().replace(':', "_"), name));
            assert_eq!([$((stringify!($name).to_owned(), $text)),*][..], Vec::from_iter(expected));
        }
    };
}

standard! {
    CACHE_REQUEST = "cache:request",
    CLIENT_READ = "client:read",
    CLIENT_WRITE = "client:write",
    DB_CONNECT = "db:connect",
    DB_QUERY = "db:query",
    DISK_READ = "disk:read",
    DISK_WRITE = "disk:write",
    HTTP_REQUEST = "http:request",
    LOCK_ACQUIRE = "lock:acquire",
}
