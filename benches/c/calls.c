// The loops that `benches/src/bin/c.rs` times. They call the shared library, as a server would.
#include <stdlib.h>

#include <shmstat.h>

static shmstat_kind *kinds[2];
static shmstat_series *series;

void set_up(const char *path) {
    const char *names[] = {"route", "status"};
    const shmstat_field count = {.name = "count"};
    const shmstat_definition lone = {.name = "held_in_c", .fields = &count, .field_count = 1};
    const shmstat_definition labelled = {
        .name = "labelled_in_c", .labels = names, .label_count = 2, .fields = &count, .field_count = 1};
    shmstat_segment *segment;
    if (shmstat_open(path, SHMSTAT_OPEN, NULL, 0, &segment) || shmstat_register(segment, &lone, kinds) ||
        shmstat_register(segment, &labelled, kinds + 1) || shmstat_series_new(*kinds, NULL, 0, &series)) {
        abort();
    }
}

void increment(size_t calls) {
    while (calls--) shmstat_inc(series, 0);
}

void look_up(size_t calls) {
    const shmstat_text labels[] = {SHMSTAT_TEXT("/api/items/7"), SHMSTAT_TEXT("200")};
    const shmstat_change change = {.integer = 1};
    while (calls--) shmstat_update(kinds[1], labels, 2, &change, 1);
}
