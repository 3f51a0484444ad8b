// Counts 1,000 in the kind that Python's Counter("hits", "Hits.", ["route"]) is, and is killed.
#include <signal.h>

#include <shmstat.h>

int main(int argc, char **argv) {
    const char *names[] = {"route"};
    const shmstat_field total = {.name = "total", .is_float = true, .help = "Hits.", .exported_name = "hits"};
    const shmstat_definition hits = {
        .name = "hits", .labels = names, .label_count = 1, .fields = &total, .field_count = 1};
    const shmstat_text route = SHMSTAT_TEXT("/");
    shmstat_segment *segment;
    shmstat_kind *kind;
    shmstat_series *series;

    if (argc != 2 || shmstat_open(argv[1], SHMSTAT_OPEN_OR_CREATE, NULL, 0, &segment) ||
        shmstat_register(segment, &hits, &kind) || shmstat_series_new(kind, &route, 1, &series)) {
        return 1;
    }
    for (int count = 0; count < 1000; count++) shmstat_inc(series, 0);
    return raise(9);
}
