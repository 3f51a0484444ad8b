//! Counts 20 in a kind that workers in C and Python count in too. Its argument is the segment.

use shmstat::{Definition, Error, Field, Segment};

fn main() -> Result<(), Error> {
    let segment = Segment::open_or_create(std::env::args_os().nth(1).unwrap_or_default())?;
    let total = Field::counter("total").float().help("Hits.").exported_name("hits");
    let hits = segment.register_definition(Definition::new("hits").label("route").field(total))?;
    hits.series(&["/"]).add(0, 20);
    Ok(())
}
